"""Pi0 and Pi0.5 against LeRobot, from raw frames to the robot's actions, as pi_record.py recorded it."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
from pi_cases import CASES, CHECKPOINTS, KV_STRIDE, PIXEL_STRIDE, RECORDINGS, VERSION, observe, seeded_noise
from pi_checkpoints import PADDED, TINY, draw, lerobot_checkpoint
from pi_probe import relative_error, trace
from pi_reference import Reference
from pi_tokenizer import write_tokenizer
from reference import require_device
from safetensors.numpy import load_file, save_file

TOLERANCE = 1e-4


def read_shapes(path):
    return {name: tuple(map(int, shape)) for name, *shape in map(str.split, path.read_text().splitlines())}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The folders that LeRobot saved, with their weights drawn again."""
    assert json.loads((RECORDINGS / "index.json").read_text())["version"] == VERSION
    root = tmp_path_factory.mktemp("lerobot")
    for name in CHECKPOINTS:
        folder = shutil.copytree(RECORDINGS / name, root / name)
        (listing,) = folder.glob("*.shapes")
        tensors = {tensor: draw(tensor, shape) for tensor, shape in read_shapes(listing).items()}
        save_file(tensors, listing.with_suffix(".safetensors"))
        write_tokenizer(folder)
    return root


def errors_of(ours, theirs):
    """In the order of computing, so that the first large one shows where a fault is."""
    state = np.pad(theirs["state"], (0, PADDED - len(theirs["state"])))
    pairs = {"pixels": (ours["pixels"][::PIXEL_STRIDE], theirs["pixels"]), "state": (ours["state"], state)}
    for layer in range(TINY.layers):
        for part in ("keys", "values"):
            sample = ours[part].reshape(TINY.layers, -1)[layer, ::KV_STRIDE]
            pairs[f"{part} {layer}"] = sample, theirs[part][layer]
    for step, velocity in enumerate(ours["velocities"].reshape(theirs["velocities"].shape)):
        pairs[f"velocity {step}"] = velocity, theirs["velocities"][step]
    pairs["chunk"] = ours["chunk"].reshape(-1, PADDED)[:, : theirs["chunk"].shape[1]], theirs["chunk"]
    pairs["actions"] = ours["actions"], theirs["actions"]
    return {name: relative_error(*pair) for name, pair in pairs.items()}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_each_stage_matches(ratoon, build, folders, tmp_path, record_property, name, device):
    require_device(ratoon, device)
    case, theirs = CASES[name], load_file(RECORDINGS / f"{name}.safetensors")
    model, options = folders / case.checkpoint, {"chunk_length": case.chunk_length, "steps": case.steps}
    checkpoint = CHECKPOINTS[case.checkpoint]
    if len(case.frames) < len(checkpoint.cameras):
        options["optional_cameras"] = sorted(set(checkpoint.cameras) - set(case.frames))
    if base := checkpoint.base:
        model, options["adapter"] = folders / base, model
    if case.continuation:
        options["continuation"] = case.continuation | {
            "previous_actions": theirs["previous_actions"].tolist()
        }
    noise = seeded_noise(name, len(theirs["actions"]))
    ours = trace(build, tmp_path, model, *observe(name), case.prompt, noise, device, **options)

    assert ours["tokens"] == theirs["tokens"].tolist()
    errors = errors_of(ours, theirs)
    record_property("largest_error", max(errors.values()))
    assert {stage: error for stage, error in errors.items() if not error < TOLERANCE} == {}


@pytest.mark.parametrize("name", ["pi0_three_views", "pi05_two_views"])
def test_the_plain_reference_matches_too(build, folders, tmp_path, name):
    case, theirs = CASES[name], load_file(RECORDINGS / f"{name}.safetensors")
    model, noise = folders / case.checkpoint, seeded_noise(name, len(theirs["actions"]))
    ours = trace(build, tmp_path, model, *observe(name), case.prompt, noise)
    reference = Reference(safetensors.torch.load_file(model / "model.safetensors"))
    plain = reference.trace(ours["pixels"], ours["tokens"], ours["state"], noise)
    assert max(errors_of(ours | plain, theirs).values()) < TOLERANCE


@pytest.mark.parametrize("kind", ["pi0", "pi05"])
def test_the_other_tests_have_folders_like_lerobots(tmp_path, kind):
    ours, theirs = lerobot_checkpoint(tmp_path, kind), RECORDINGS / kind
    tensors = load_file(ours / "model.safetensors")
    assert {name: values.shape for name, values in tensors.items()} == read_shapes(theirs / "model.shapes")

    def steps(path):
        entries = json.loads(path.read_text())["steps"]
        return [entry | {"config": sorted(entry["config"])} for entry in entries]

    for file in ("policy_preprocessor.json", "policy_postprocessor.json"):
        assert steps(ours / file) == steps(theirs / file)
