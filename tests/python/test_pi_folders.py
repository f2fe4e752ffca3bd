"""Which policy folders load, and what is said of the others."""

import json
import shutil

import numpy as np
import pytest
from mock_hub import MODEL, MockHub
from pi_checkpoints import EXPERT, draw, edit_tensors, lerobot_checkpoint, openpi_checkpoint, write_json
from ratoon import InputError, Policy
from safetensors.numpy import load_file, save_file

QUERY = f"model.{EXPERT}layers.1.self_attn.q_proj"
WRAPPED = f"base_model.model.{QUERY}"
FACTORS = {f"{WRAPPED}.lora_A.weight": draw("a", (2, 48)), f"{WRAPPED}.lora_B.weight": draw("b", (128, 2))}
ARM = {
    "version": 1,
    "model": "pi0",
    "cameras": ["top"],
    "state": [{"key": "joints", "size": 8}],
    "action_size": 7,
}
ARM |= {"chunk_length": 50, "asset_id": "physical-intelligence/libero"}


@pytest.fixture
def lerobot(tmp_path):
    return lerobot_checkpoint(tmp_path / "lerobot", "pi05", ["observation.images.top"], steps=2)


@pytest.fixture
def openpi(tmp_path):
    return openpi_checkpoint(tmp_path / "openpi", "pi0", "libero")


def actions(model, **options):
    policy = Policy.from_pretrained(model, device="cpu", threads=1, **options)
    observation = dict.fromkeys(policy.cameras, np.full((8, 8, 3), 9, np.uint8)) | {"prompt": "up"}
    observation |= {key: np.zeros(size) for key, size in policy.state_parts.items()}
    return policy.infer(observation, seed=1)["actions"]


def refusal(model, **options):
    with pytest.raises(InputError) as caught:
        actions(model, **options)
    return str(caught.value)


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    write_json(path, value)


def write_adapter(folder, tensors=FACTORS, **config):
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 6} | config)
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder


def test_a_preset_and_statistics_are_never_guessed(openpi, lerobot):
    assert "needs a preset: pi05_aloha, " in refusal(openpi)
    assert '"libero" is none of them' in refusal(openpi, preset="libero")
    assert "was trained on chunks of 50, but pi05_libero has 10" in refusal(openpi, preset="pi05_libero")
    assert "is for Pi0.5, but the weights" in refusal(openpi, preset="pi05_libero", chunk_length=10)
    assert "preset: is for an openpi folder" in refusal(lerobot, preset="pi0_libero")
    assert "lerobot_0_4: is for a LeRobot" in refusal(openpi, preset="pi0_libero", lerobot_0_4=True)

    wanted = actions(openpi, preset="pi0_libero")
    moved = (openpi / "assets/physical-intelligence").rename(openpi / "assets/lab") / "libero/norm_stats.json"
    assert refusal(openpi, preset="pi0_libero").endswith(f"it has {moved}")
    (openpi / "config.json").unlink()  # as openpi's PyTorch trainer leaves it
    edit_json(moved, lambda file: file["norm_stats"]["state"]["mean"].extend([0] * 24))
    np.testing.assert_array_equal(actions(openpi, preset="pi0_libero", norm_stats=moved), wanted)
    edit_json(moved, lambda file: file["norm_stats"]["actions"]["std"].pop())
    assert "actions.std must have the preset's 7 numbers" in refusal(
        openpi, preset="pi0_libero", norm_stats=moved
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version must be 1"),
        ({"deltas": [0]}, 'has the key "deltas"'),
        ({"cameras": ["top", "top"]}, "different keys"),
        ({"optional_cameras": ["side"]}, "must be among the cameras"),
        ({"state": []}, "state must list"),
        ({"delta_columns": [1, 1, 0]}, "is no mask"),
        ({"action_size": 6}, "must have the preset's 6 numbers"),
        ({"delta_columns": [7]}, "delta_columns must be columns"),
        ({"adapt_aloha": True}, "14 numbers"),
        ({"normalization": "min_max"}, "must be quantiles or mean_std"),
        ({"asset_id": None}, "the preset has no asset_id"),
        ({"asset_id": "../.."}, "is not a file within it"),
    ],
)
def test_a_wrong_preset_file(openpi, tmp_path, change, message):
    write_json(tmp_path / "arm.json", ARM | change)
    assert message in refusal(openpi, preset=tmp_path / "arm.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda steps: steps.append({"class": "lab.Crop"}), 'the step "lab.Crop", which is not supported'),
        (lambda steps: steps.insert(0, steps.pop(4)), "out of its usual order"),
        (lambda steps: steps.pop(3), "lacks the step normalizer_processor"),
        (lambda steps: steps[3].pop("state_file"), "has no statistic observation.state.q01"),
        (lambda steps: steps[3].update(state_file="gone"), "names gone, which is missing"),
        (lambda steps: steps[3]["config"]["norm_map"].update(VISUAL="MEAN_STD"), "VISUAL must be IDENTITY"),
        (lambda steps: steps[2]["config"].update(enabled=True), "only one of its two pipelines"),
    ],
)
def test_a_pipeline_that_cannot_be_followed(lerobot, change, message):
    edit_json(lerobot / "policy_preprocessor.json", lambda file: change(file["steps"]))
    assert message in refusal(lerobot)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{QUERY}.lora_A.default.weight", "is part of a LoRA"),
        (f"{QUERY}.bias", "is no part of Pi0.5, and would be lost"),
        ("model.value_head.weight", "is no part of Pi0.5"),
        ("time_mlp_in.bias", "is a second"),
        (f"{QUERY}.weight", "has shape [3], but its first layers imply [128, 48]"),
    ],
)
def test_no_tensor_is_dropped(lerobot, name, message):
    edit_tensors(lerobot / "model.safetensors", lambda tensors: tensors.update({name: draw(name, (3,))}))
    assert message in refusal(lerobot)


def test_a_fine_tune_whose_config_kept_its_bases_state(lerobot):
    wanted = actions(lerobot)
    edit_json(lerobot / "config.json", lambda c: c["input_features"]["observation.state"].update(shape=[32]))
    np.testing.assert_array_equal(actions(lerobot), wanted)


def test_a_state_in_the_prompt_may_be_wider_than_the_actions(tmp_path):
    folder = lerobot_checkpoint(tmp_path / "wide", "pi05", ["observation.images.top"], state_size=34, steps=1)
    assert np.isfinite(actions(folder)).all()


def test_lerobot_0_4_pads_the_state_to_the_configs_width(lerobot):
    wanted = actions(lerobot, lerobot_0_4=True)
    edit_json(lerobot / "config.json", lambda c: c.update(max_state_dim=8))
    assert not np.array_equal(actions(lerobot, lerobot_0_4=True), wanted)


def test_doubtful_folders(lerobot):
    edit_json(lerobot / "config.json", lambda config: config.pop("use_relative_actions"))
    with pytest.warns(UserWarning, match="before LeRobot 0.5.1"):
        actions(lerobot)
    before, after = sorted(lerobot.glob("policy_*.safetensors"), reverse=True)
    edit_tensors(after, lambda t: t.update({"action.q99": t["action.q01"]}))
    assert "different statistics for actions" in refusal(lerobot)
    shutil.copy(after, before)
    with pytest.warns(UserWarning) as caught:
        actions(lerobot, lerobot_0_4=False)
    assert [str(one.message).split(": ")[-1] for one in caught] == ["0, 1, 2, 3, 4, 5"]


def test_other_names_for_the_same_tensors(lerobot):
    wanted, path = actions(lerobot), lerobot / "model.safetensors"
    renamed = {
        name.removeprefix("model.")
        .replace("time_mlp", "action_time_mlp")
        .replace("vision_model.", ""): values
        for name, values in load_file(path).items()
        if "embed_tokens" not in name
    }
    save_file(renamed, path)
    np.testing.assert_array_equal(actions(lerobot), wanted)


def test_an_adapter_is_merged_however_it_is_named(lerobot, tmp_path):
    plain = actions(lerobot)
    tuned = shutil.copytree(lerobot, tmp_path / "tuned", ignore=shutil.ignore_patterns("model.*", "token*"))
    write_adapter(tuned, base_model_name_or_path=str(lerobot))
    adapted = actions(lerobot, adapter=write_adapter(tmp_path / "adapter"))
    np.testing.assert_array_equal(actions(tuned), adapted)
    assert np.abs(adapted - plain).max() > 1e-3

    a, b = FACTORS.values()
    weight = f"{QUERY}.weight"
    edit_tensors(lerobot / "model.safetensors", lambda t: t.update({weight: t[weight] + 3 * b @ a}))
    np.testing.assert_allclose(actions(lerobot), adapted, atol=1e-5)
    assert "has both whole weights and an adapter" in refusal(write_adapter(lerobot))
    (tuned / "policy_preprocessor.json").rename(tmp_path / "moved")
    for file in lerobot.glob("adapter_*"):
        file.unlink()
    assert "has no policy_preprocessor.json" in refusal(lerobot, adapter=tuned)
    (tmp_path / "moved").rename(tuned / "policy_preprocessor.json")
    shutil.rmtree(lerobot)
    assert "whose base was not found" in refusal(tuned)


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        (FACTORS, {"peft_type": "IA3"}, "must be LORA"),
        (FACTORS, {"r": 16}, "r and the base model imply [16, 48]"),
        (FACTORS, {"use_dora": True}, "use_dora must be unset"),
        (FACTORS, {"alpha_pattern": {"q_proj": 1}}, "alpha_pattern must be unset"),
        (FACTORS, {"init_lora_weights": "pissa"}, "must leave the base weights alone"),
        (dict([*FACTORS.items()][:1]), {}, 'lora_B.weight" is missing'),
        (FACTORS | {f"{WRAPPED}.lora_B.weight": draw("", (64, 2))}, {}, "the base model implies [128, 2]"),
        (FACTORS | {f"{WRAPPED}.lora_magnitude_vector": draw("", (128,))}, {}, "would be lost"),
    ],
)
def test_an_adapter_that_cannot_be_merged(lerobot, tmp_path, tensors, config, message):
    assert message in refusal(lerobot, adapter=write_adapter(tmp_path / "adapter", tensors, **config))


def test_what_is_missing_gets_directions(lerobot, tmp_path):
    wanted = actions(lerobot)
    moved = (lerobot / "tokenizer.model").rename(tmp_path / "anything")
    assert "paligemma_tokenizer.model" in refusal(lerobot)
    np.testing.assert_array_equal(actions(lerobot, tokenizer=moved), wanted)
    (lerobot / "policy_preprocessor.json").unlink()
    assert "has no policy_preprocessor.json" in refusal(lerobot)
    edit_json(lerobot / "config.json", lambda config: config.update(type="act"))
    assert 'type must be pi0, pi05 or pi0_fast, not "act"' in refusal(lerobot)
    for inner, message in [("params", "export_orbax.py"), ("pretrained_model", "name that")]:
        (tmp_path / inner / inner).mkdir(parents=True)
        assert message in refusal(tmp_path / inner)


@pytest.mark.parametrize("kind", ["lerobot", "openpi"])
def test_from_the_hub_and_then_offline(request, tmp_path, monkeypatch, kind):
    folder, options = request.getfixturevalue(kind), {"preset": "pi0_libero"} if kind == "openpi" else {}
    hub = MockHub()
    try:
        hub.publish({str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")})
        hub.use(monkeypatch, tmp_path, tmp_path / "hub")
        assert "flow_steps: must be from 1 to 100" in refusal(MODEL, flow_steps=101, **options)
        assert "model.safetensors" not in {asked.name for asked in hub.requests}
        wanted = actions(folder, **options)
        np.testing.assert_array_equal(actions(MODEL, **options), wanted)

        # The branch moves, and then the hub is gone.
        edit_tensors(folder / "model.safetensors", lambda t: t.update({k: 1.1 * v for k, v in t.items()}))
        hub.publish({str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")})
        wanted = actions(folder, **options)
        np.testing.assert_array_equal(actions(MODEL, **options), wanted)
        shutil.rmtree(next(tmp_path.glob("hub/*/.no_exist")))
        hub.outage = 503
        np.testing.assert_array_equal(actions(MODEL, **options), wanted)
        hub.requests.clear()
        np.testing.assert_array_equal(actions(MODEL, local_files_only=True, **options), wanted)
        assert hub.requests == []
    finally:
        hub.close()
