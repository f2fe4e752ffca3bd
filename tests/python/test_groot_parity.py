"""GR00T against its references, from raw frames to the robot's actions, as groot_record.py recorded it."""

import zlib

import numpy as np
import pytest
import torch
from groot_checkpoints import (
    ACTION_WIDTH,
    ALL_ROBOTS,
    CASES,
    FEATURE_STRIDE,
    HORIZON,
    RECORDINGS,
    draw,
    observe,
)
from groot_reference import TINY, Groot
from pi_probe import relative_error, trace
from reference import require_device
from safetensors.numpy import load_file

pytest_plugins = ["groot_fixtures"]

TOLERANCE = 1e-4


def traced(build, groot_folder, scratch, name, device="cpu", **options):
    case, (video, state, noise) = CASES[name], observe(name)
    frames = {
        camera + (f"@{step}" if step else ""): frame
        for camera, stack in video.items()
        for step, frame in zip(ALL_ROBOTS[case.robot].frames, stack, strict=True)
    }
    model, state = groot_folder(case.version, case.settings), np.concatenate([*state.values()])
    options |= {"embodiment": case.robot, "steps": case.steps}
    return trace(build, scratch, model, frames, state, case.task, noise, device, **options)


def errors_of(ours, name):
    """In the order of computing, so that the first large one shows where a fault is."""
    case, theirs = CASES[name], load_file(RECORDINGS / f"{name}.safetensors")
    assert ours["tokens"] == theirs["tokens"].tolist()
    assert zlib.crc32((ours["pixels"] * 127.5 + 127.5).round().astype(np.uint8)) == theirs["pixels"]
    pairs = {"state": (ours["state"], theirs["state"])}
    pairs |= {key: (ours[key][::FEATURE_STRIDE], theirs[key]) for key in ("image_features", "text_features")}
    for step, velocity in enumerate(ours["velocities"].reshape(case.steps, HORIZON, -1)):
        pairs[f"velocity {step}"] = velocity[:, :ACTION_WIDTH], theirs["velocities"][step]
    pairs["chunk"] = ours["chunk"].reshape(HORIZON, -1)[:, :ACTION_WIDTH], theirs["chunk"]
    pairs["actions"] = ours["actions"], theirs["actions"]
    return {stage: relative_error(*pair) for stage, pair in pairs.items()}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", CASES)
def test_each_stage_matches(ratoon, build, groot_folder, tmp_path, record_property, name, device):
    require_device(ratoon, device)
    errors = errors_of(traced(build, groot_folder, tmp_path, name, device), name)
    record_property("largest_error", max(errors.values()))
    assert {stage: error for stage, error in errors.items() if not error < TOLERANCE} == {}


@pytest.mark.parametrize(("name", "grid"), [("n17_two_views", (8, 11)), ("n16_small", (4, 5))])
def test_the_plain_reference_matches_too(build, groot_folder, tmp_path, name, grid):
    case, ours = CASES[name], traced(build, groot_folder, tmp_path, name)
    reference = Groot(*TINY[case.version])
    for tensor, values in reference.state_dict().items():
        values.copy_(torch.from_numpy(draw(tensor, values.shape)))
    plain = reference.trace(ours, observe(name)[2], grid, ALL_ROBOTS[case.robot].slot)
    assert max(errors_of(ours | plain, name).values()) < TOLERANCE


# A row in the wrong place would be off by about 1. bfloat16 has 8 bits and FP8 4, through some 30 layers.
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("bits", "bound"), [({"bfloat16": 1}, 2**-5), ({"bfloat16": 1, "fp8": 1}, 2**-2)], ids=["bf16", "fp8"]
)
@pytest.mark.parametrize("name", ["n17_other_settings", "n16_small"])
def test_fewer_bits_stay_near(
    ratoon, build, groot_folder, tmp_path, record_property, name, bits, bound, device
):
    require_device(ratoon, device)
    largest = max(errors_of(traced(build, groot_folder, tmp_path, name, device, **bits), name).values())
    record_property("largest_error", largest)
    assert TOLERANCE < largest < bound
