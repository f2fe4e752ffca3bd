"""Pi0-FAST against LeRobot, as fast_record.py recorded it, and what it does with a bad reply."""

import contextlib
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
from fast_cases import CAMERAS, LOGIT_STRIDE, PROMPT, RECORDINGS, SHAPE, STEPS, observe
from fast_checkpoints import SCALE, SIZES, SKIPPED, fill, openpi_fast_checkpoint, smooth_chunk
from mock_hub import MODEL, MockHub
from pi_checkpoints import (
    EMBEDDING,
    TIED_HEAD,
    draw,
    edit_tensors,
    openpi_checkpoint,
    seeded_frame,
    write_json,
)
from pi_probe import relative_error, trace
from pi_reference import Reference
from ratoon import Error, InputError, Policy
from reference import require_device
from safetensors.numpy import load_file, save_file
from scipy.fft import dct, idct

TOLERANCE = 1e-4
NO_NOISE = np.zeros(0)
ON_EACH_DEVICE = pytest.mark.parametrize("device", ["cpu", "cuda"])


@pytest.fixture(scope="module")
def recorded():
    return load_file(RECORDINGS / "results.safetensors")


def edit_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def lerobot_folder(tmp_path, recite=None, **config):
    folder = shutil.copytree(RECORDINGS / "lerobot", tmp_path / "model")
    edit_json(folder / "config.json", **config)
    return fill(folder, SHAPE, recite, prefix="model.")


def quantiles(folder, name):
    (path,) = folder.glob("assets/**/norm_stats.json")
    statistics = json.loads(path.read_text())["norm_stats"][name]
    return np.array(statistics["q01"]), np.array(statistics["q99"])


def largest_error(logits, theirs):
    return max(map(relative_error, logits.reshape(-1, SIZES.vocab)[:STEPS, ::LOGIT_STRIDE], theirs))


def infer(folder, request=None, **options):
    policy = Policy.from_pretrained(folder, device="cpu", threads=1, **options)
    observation = dict.fromkeys(policy.cameras, np.full((8, 8, 3), 9, np.uint8)) | {"prompt": "up"}
    observation |= {key: np.ones(size) for key, size in policy.state_parts.items()}
    return policy.infer(observation | (request or {}))["actions"]


@ON_EACH_DEVICE
@pytest.mark.parametrize("views", ["both", "wrist"])
def test_each_steps_features_and_logits_match(
    ratoon, build, recorded, tmp_path, record_property, views, device
):
    require_device(ratoon, device)
    folder = lerobot_folder(tmp_path, max_decoding_steps=STEPS)
    seen = observe(CAMERAS if views == "both" else list(CAMERAS)[1:])
    ours = trace(build, tmp_path / "job", folder, *seen, PROMPT, NO_NOISE, device, optional_cameras=["top"])
    # LeRobot's model adds the second BOS.
    assert ours["tokens"] == [*recorded[f"{views}_tokens"], ours["tokens"][0]]
    assert ours["logits"].size == STEPS * SIZES.vocab
    error = largest_error(ours["logits"], recorded[f"{views}_logits"])
    record_property("largest_error", error)
    assert error < TOLERANCE
    features = ours["features"].reshape(STEPS, -1)
    assert max(map(relative_error, features, recorded[f"{views}_features"])) < TOLERANCE
    assert 'do not start with "Action: "' in ours["error"]

    reply = ours["logits"].reshape(STEPS, -1).argmax(1)[:-1].tolist()
    plain = Reference(safetensors.torch.load_file(folder / "model.safetensors"))
    logits = plain.logits(ours["pixels"], ours["tokens"], reply)
    assert largest_error(logits, recorded[f"{views}_logits"]) < TOLERANCE


@ON_EACH_DEVICE
def test_openpi_sees_a_black_view_and_skips_a_position(ratoon, build, recorded, tmp_path, device):
    require_device(ratoon, device)
    folder = openpi_fast_checkpoint(tmp_path / "model", "droid")
    frames = {"exterior_image_1_left": seeded_frame("base", 224, 224)}
    frames["wrist_image_left"] = seeded_frame("wrist", 224, 224)
    low, high = quantiles(folder, "state")
    state = low + 0.501 * (high - low)
    ours = trace(
        build, tmp_path / "job", folder, frames, state, PROMPT, NO_NOISE, device, preset="pi0_fast_droid"
    )
    assert ours["tokens"] == recorded["openpi_tokens"].tolist()
    assert largest_error(ours["logits"], recorded["openpi_logits"]) < TOLERANCE
    features = ours["features"].reshape(-1, SIZES.width)
    assert max(map(relative_error, features, recorded["openpi_features"])) < TOLERANCE


@ON_EACH_DEVICE
def test_a_reply_becomes_lerobots_actions(ratoon, build, recorded, tmp_path, device):
    require_device(ratoon, device)
    ours = trace(
        build, tmp_path / "job", lerobot_folder(tmp_path, list), *observe(), PROMPT, NO_NOISE, device
    )
    assert relative_error(ours["actions"], recorded["actions"]) < 1e-6


@pytest.fixture
def logits_with(build, tmp_path):
    """Of the random model after `changes` to its weights. None takes a tensor away."""

    def run(changes, **options):
        def change(tensors):
            for name, values in changes.items():
                del tensors[f"model.{name}"]
                if values is not None:
                    tensors[f"model.{name}"] = values

        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        folder = lerobot_folder(tmp_path, max_decoding_steps=2)
        edit_tensors(folder / "model.safetensors", change)
        return trace(build, tmp_path / "job", folder, *observe(), PROMPT, NO_NOISE, **options)["logits"]

    return run


TABLE, OTHER_TABLE = (draw(name, (SIZES.vocab, SIZES.width)) for name in ("table", "other"))


@pytest.mark.parametrize("absent", [EMBEDDING, TIED_HEAD])
def test_one_table_serves_as_embedding_and_head(logits_with, absent):
    both = dict.fromkeys([EMBEDDING, TIED_HEAD], TABLE)
    assert np.array_equal(logits_with(both | {absent: None}), logits_with(both))


@pytest.mark.parametrize("change", ["head", "embedding", "lora"])
def test_an_adapter_changes_the_head_or_the_embedding_alone(logits_with, tmp_path, change):
    a, b = draw("a", (2, SIZES.width)), draw("b", (SIZES.vocab, 2))
    module = TIED_HEAD.removesuffix("weight")
    stored, merged = {
        "head": ({TIED_HEAD: OTHER_TABLE}, {TIED_HEAD: OTHER_TABLE}),
        "embedding": ({EMBEDDING: OTHER_TABLE}, {EMBEDDING: OTHER_TABLE}),
        "lora": ({module + "lora_A.weight": a, module + "lora_B.weight": b}, {TIED_HEAD: TABLE + 3 * b @ a}),
    }[change]
    adapter = tmp_path / "adapter"
    write_json(adapter / "adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 6})
    stored = {f"base_model.model.model.{name}": values for name, values in stored.items()}
    save_file(stored, adapter / "adapter_model.safetensors")
    adapted = logits_with({TIED_HEAD: TABLE, EMBEDDING: None}, adapter=adapter)
    assert relative_error(adapted, logits_with({TIED_HEAD: TABLE, EMBEDDING: TABLE} | merged)) < 1e-6


def test_a_reply_becomes_openpis_actions(tmp_path):
    folder = openpi_fast_checkpoint(tmp_path, "libero", list)
    rounded = np.around(SCALE * dct(smooth_chunk(10, 7), axis=0, norm="ortho")) / SCALE
    low, high = quantiles(folder, "actions")
    wanted = (idct(rounded, axis=0, norm="ortho") + 1) / 2 * (high - low + 1e-6) + low + [1, 1, 1, 1, 1, 1, 0]
    assert relative_error(infer(folder, preset="pi0_fast_libero"), wanted) < 1e-6


def test_an_absent_camera_is_masked_and_a_filler_is_black(build, tmp_path):
    folder = openpi_fast_checkpoint(tmp_path / "model", "libero", list)
    frames = {"wrist_image": np.full((224, 224, 3), 255, np.uint8)}
    options = {"preset": "pi0_fast_libero", "optional_cameras": ["image"]}
    ours = trace(build, tmp_path / "job", folder, frames, np.zeros(8), "up", NO_NOISE, **options)
    assert ours["pixels"].reshape(2, -1).mean(axis=1).tolist() == [1, -1]


def test_a_preset_places_its_black_views(tmp_path):
    folder, file = openpi_fast_checkpoint(tmp_path, "libero", list), tmp_path / "arm.json"
    arm = {"version": 1, "model": "pi0_fast", "state": [{"key": "joints", "size": 8}], "action_size": 7}
    arm |= {"chunk_length": 10, "asset_id": "physical-intelligence/libero"}
    write_json(file, arm | {"cameras": [None, "top", None]})
    wanted = infer(folder, preset=file)
    edit_json(file, cameras=["top"])
    with pytest.warns(match="need a null in its place"):
        assert np.array_equal(infer(folder, preset=file), wanted)
    edit_json(file, cameras=["top", None], model="pi0")
    with pytest.raises(InputError, match="cameras may have a null only for pi0_fast"):
        infer(folder, preset=file)


# The codec's first 256 tokens are its bytes, by their spelling: this one starts a character.
LONE_LEAD_BYTE = SIZES.vocab - 1 - SKIPPED - 127


@pytest.mark.parametrize(
    ("recite", "cause"),
    [
        (lambda reply: reply[1:], 'do not start with "Action: "'),
        (lambda reply: reply[-1:], 'do not start with "Action: "'),
        (lambda reply: reply[:-1], 'do not end with "|" within 256 tokens'),
        (
            lambda reply: [*reply[:3], reply[-1]],
            "hold 0 coefficients, where a chunk of 10 actions of 7 numbers",
        ),
        (lambda reply: [*reply[:-1], SIZES.vocab - 1 - SKIPPED, reply[-1]], "hold 71 coefficients"),
        (lambda reply: [*reply[:-1], LONE_LEAD_BYTE, reply[-1]], "break off within a coefficient"),
        (lambda reply: [*reply[:-1], SIZES.vocab - 1, reply[-1]], "is no action token"),
        (lambda reply: [*reply[:-1], 300, reply[-1]], "is no action token"),
    ],
)
def test_malformed_tokens_are_never_an_action(tmp_path, recite, cause):
    with pytest.raises(Error, match="action tokens are malformed") as caught:
        infer(lerobot_folder(tmp_path, recite))
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("sent", "options", "cause"),
    [
        ({"noise": np.zeros((10, 32))}, {}, "noise: this policy starts from no noise"),
        ({"previous_actions": np.zeros((3, 7))}, {}, "has no real-time chunking"),
        ({}, {"flow_steps": 3}, "flow_steps: does not apply to Pi0-FAST"),
        ({}, {"action_tokenizer": "lab/codec"}, "lab/codec is no folder; download"),
    ],
)
def test_what_does_not_apply_is_refused(tmp_path, sent, options, cause):
    with pytest.raises(InputError, match=cause):
        infer(lerobot_folder(tmp_path, list), sent, **options)


def test_the_codec_is_never_guessed(tmp_path):
    folder = lerobot_folder(tmp_path, list)
    wanted, codec = infer(folder), tmp_path / "codec"
    (folder / "action_tokenizer").rename(codec)
    with pytest.raises(InputError, match=r"tokenizer.json of lerobot/fast-action-tokenizer"):
        infer(folder)
    (codec / "bpe_tokenizer").mkdir()
    (codec / "tokenizer.json").rename(codec / "bpe_tokenizer/tokenizer.json")
    assert np.array_equal(infer(folder, action_tokenizer=codec), wanted)
    edit_json(codec / "processor_config.json", min_token=None)
    with pytest.raises(InputError, match="min_token"):
        infer(folder, action_tokenizer=codec)


@pytest.mark.parametrize("as_option", [False, True])
def test_an_adapters_codec_comes_before_its_bases(tmp_path, as_option):
    base = lerobot_folder(tmp_path, list)
    tuned = shutil.copytree(RECORDINGS / "lerobot", tmp_path / "tuned")
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "base_model_name_or_path": str(base)}
    write_json(tuned / "adapter_config.json", settings)
    head = load_file(base / "model.safetensors")[f"model.{TIED_HEAD}"]
    save_file({f"model.{TIED_HEAD}": 2 * head}, tuned / "adapter_model.safetensors")

    def adapted():
        return infer(base, adapter=tuned) if as_option else infer(tuned)

    assert np.array_equal(adapted(), infer(base))
    edit_json(tuned / "config.json", action_tokenizer_name="lab/codec")
    with pytest.warns(match="the fine-tune was trained with lab/codec"):
        adapted()
    codec = shutil.copytree(base / "action_tokenizer", tuned / "action_tokenizer")
    edit_json(codec / "processor_config.json", scale=2 * SCALE)
    assert np.array_equal(adapted(), infer(base, action_tokenizer=codec))
    assert not np.array_equal(adapted(), infer(base))


def test_a_chunk_is_decoded_whole_however_few_steps_are_run(tmp_path):
    folder = lerobot_folder(tmp_path, list)
    wanted = infer(folder)
    edit_json(folder / "config.json", n_action_steps=5)
    with pytest.warns(match="LeRobot 0.6 gives other actions"):
        assert np.array_equal(infer(folder), wanted)


def test_the_codec_is_fetched_with_its_policy(tmp_path, monkeypatch):
    folder = lerobot_folder(tmp_path, list)
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}
    with contextlib.closing(MockHub()) as hub:
        hub.use(monkeypatch, tmp_path, tmp_path / "hub")
        hub.publish({name: data for name, data in files.items() if "action_tokenizer" not in name})
        with pytest.raises(InputError, match="has no folder action_tokenizer"):
            infer(MODEL)
        hub.publish(files)
        assert np.array_equal(infer(MODEL), infer(folder))
        assert np.array_equal(infer(MODEL, local_files_only=True), infer(folder))


def test_weights_of_another_model_are_refused(tmp_path):
    fast = openpi_fast_checkpoint(tmp_path / "fast", "droid")
    with pytest.raises(InputError, match=r"is for Pi0, but the weights of .* are Pi0-FAST's"):
        infer(fast, preset="pi0_droid")
    flow = openpi_checkpoint(tmp_path / "flow", "pi0", "droid")
    with pytest.raises(InputError, match=r"is for Pi0-FAST, but the weights of .* are Pi0's"):
        infer(flow, preset="pi0_fast_droid", action_tokenizer=fast / "action_tokenizer")


def test_a_recording_needs_no_noise(ratoon, recorded, tmp_path):
    frames, state = observe()
    arrays = frames | {"observation.state": state, "prompt": PROMPT, "actions": recorded["actions"]}
    np.savez(tmp_path / "recording.npz", **arrays)
    run = ratoon("act", "--model", lerobot_folder(tmp_path, list), "--compare", tmp_path / "recording.npz")
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["relative_error"] < 1e-5
