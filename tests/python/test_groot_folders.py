"""GR00T's folders and observations, from Python and the command line: what loads, and what is refused."""

import json
import re

import numpy as np
import pytest
from groot_checkpoints import CASES, RECORDINGS, TASK_KEY, nested_observation, observe
from pi_checkpoints import edit_tensors
from PIL import Image
from ratoon import InputError, Policy
from safetensors.numpy import load_file
from servers import DEVICE

pytest_plugins = ["groot_fixtures"]

KNOWN = "arm, poser, single, humanoid"
SETTINGS = "processor_config.json/processor_kwargs/"
ARM = SETTINGS + "modality_configs/arm/"


def load(folder, **options):
    usual = {
        "embodiment": "arm",
        "device": DEVICE,
        "dtype": "float32",
        "threads": 1,
        "local_files_only": True,
        "letterbox": json.loads(next(folder.rglob("processor_config.json")).read_text())["processor_kwargs"][
            "letter_box_transform"
        ],
    }
    return Policy.from_pretrained(folder, **usual | options)


def assert_recorded(actions, name):
    np.testing.assert_allclose(actions, load_file(RECORDINGS / f"{name}.safetensors")["actions"], atol=1e-4)


def assert_runs(folder, name, **options):
    actions = load(folder, **options).infer(nested_observation(name), noise=observe(name)[2])["actions"]
    assert_recorded(actions, name)


def edit(folder, place, value):
    """`place` is a file and the keys within it. Ellipsis takes the last away."""
    file, *keys, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    node = whole = json.loads((folder / file).read_text())
    for key in keys:
        node = node[key]
    node[last] = value
    if value is ...:
        del node[last]
    (folder / file).write_text(json.dumps(whole))


@pytest.fixture(scope="module")
def poser(groot_folder):
    return load(groot_folder(), embodiment="poser", flow_steps=CASES["n17_poses"].steps)


def test_a_policy_follows_changes_of_size_and_task(poser):
    assert list(poser.cameras) == ["video/left@-15", "video/hand@-15", "video/left", "video/hand"]
    assert poser.state_parts == {"state/joints": 3, "state/pose": 9}
    assert poser.action_parts == {"grip": 1, "pose_target": 9, "joints": 3}
    assert (poser.chunk_length, poser.action_size, poser.noise_size) == (12, 13, 20)
    seen, noise = nested_observation("n17_poses"), observe("n17_poses")[2]
    narrower = {camera: frames[:, :, :, :200] for camera, frames in seen["video"].items()}
    other = poser.infer(seen | {"video": narrower, "prompt": "open the bowl " * 6}, noise=noise)["actions"]
    actions = poser.infer(seen, noise=noise)["actions"]
    assert_recorded(actions, "n17_poses")
    assert np.abs(actions - other).max() > 0.01


def changed(part, **changes):
    seen = nested_observation("n17_poses")
    return seen | {part: seen[part] | changes}


READS = "; poser reads video/left@-15, video/hand@-15, video/left, video/hand, "
READS += f"state/joints (3), state/pose (9), language/{TASK_KEY}"


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        (changed("video", hand=None), "video/hand@-15: this camera is missing.*" + re.escape(READS)),
        (changed("state", pose=None), "state/pose: this part of the state is missing.*" + re.escape(READS)),
        (changed("language", **{TASK_KEY: None}), "the task is missing.*" + re.escape(READS)),
        (
            changed("video", hand=np.zeros((1, 1, 9, 9, 3), np.uint8)),
            "video/hand@-15: this camera is missing",
        ),
        (
            changed("video", hand=np.zeros((1, 3, 9, 9, 3), np.uint8)),
            "reads 2 frames of this camera at a time, not 3",
        ),
        (changed("video", hand=np.zeros((2, 9, 40, 3), np.uint8)), "40 by 9 is too thin"),
        (changed("state", pose=np.zeros(9)), "pose_target counts from must end in two rows of a rotation"),
        (
            changed("state", pose=np.array([0, 0, 0, 90, 0, 45, 0, 30, 0])),
            "must end in two rows of a rotation",
        ),
        (changed("state", pose=np.array([0, 0, 0, 1, 1, 1, 1, 1, 1])), "must end in two rows of a rotation"),
        (changed("state", pose=np.array([0.1, 0.2, 0.3] * 3)), "must end in two rows of a rotation"),
        (changed("state", joints=np.zeros((1, 2, 3))), "state/joints: must have 3 numbers"),
        (changed("language", **{TASK_KEY: "?!"}), "formalize_language drops punctuation"),
        (changed("language", **{TASK_KEY: "x" * 200}), "takes at most 160; shorten it"),
        (changed("language", **{TASK_KEY: None, "order": "up"}), "language/order: is not where this policy"),
        (changed("state") | {"previous_actions": np.zeros((2, 13))}, "chunking is not supported for GR00T"),
        (changed("state") | {"noise": np.zeros((8, 20))}, r"must be \[12, 20\]"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_observation_is_refused(poser, seen, message):
    with pytest.raises(InputError, match=message):
        poser.infer(seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embodiment": None}, f"must name the robot; .* has {KNOWN}$"),
        ({"embodiment": "ARM"}, f'no modalities for "ARM"; it has {KNOWN}$'),
        ({"embodiment": "untrained"}, f'no statistics for "untrained"; it has {KNOWN}$'),
        ({"preset": "pi05_libero"}, "preset: does not apply to GR00T"),
        ({"optional_cameras": ["wrist"]}, "optional_cameras: does not apply"),
        ({"chunk_length": 4}, "chunk_length: does not apply"),
        ({"lerobot_0_4": False}, "lerobot_0_4: does not apply"),
        ({"tokenizer": "paligemma_tokenizer.model"}, "not a SentencePiece model"),
        ({"default_prompt": "x" * 200}, "default_prompt: makes"),
    ],
)
def test_a_bad_option_is_refused(groot_folder, options, message):
    with pytest.raises(InputError, match=message):
        load(groot_folder(), **options)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("config.json/model_type", "gr00t_n1_5", "must be Gr00tN1d6 or Gr00tN1d7"),
        ("config.json/type", "groot", "not from LeRobot's"),
        ("config.json/action_horizon", ..., "action_horizon is missing"),
        ("config.json/action_horizon", 7, "8 actions of 6, but the weights take at most 28, and 7 of 20"),
        (
            "config.json/max_action_dim",
            19,
            r"has shape \[32, 32, 20\], but config.json implies \[32, 32, 19\]",
        ),
        ("config.json/state_history_length", 2, "must be 1"),
        ("config.json/use_alternate_vl_dit", False, "must be true"),
        ("config.json/vl_self_attention_cfg", ..., "vl_self_attention.* would be lost"),
        ("config.json/diffusion_model_cfg/num_layers", 6, "transformer_blocks.6.* would be lost"),
        ("config.json/diffusion_model_cfg/positional_embeddings", ..., "it must be null"),
        ("config.json/diffusion_model_cfg/activation_fn", "geglu", "must be gelu-approximate"),
        ("embodiment_id.json/arm", ..., "arm is missing"),
        ("embodiment_id.json/arm", 32, "has no slot 32"),
        ("statistics.json/arm/relative_action", ..., "relative_action.arm is missing"),
        ("statistics.json/arm/relative_action/arm/min", [[0] * 5] * 3, "one row, or 8 or more"),
        ("statistics.json/arm/state/arm/q99", [1, 2], "must have the shape of q01"),
        ("statistics.json/arm/state/arm/q01", [], "must be a list of numbers"),
        ("statistics.json/arm/state/arm/q01/4", np.nan, r'arm\.q01\[4\] must be a finite number, not "NaN"'),
        ("statistics.json/arm/relative_action/arm/min/7/1", -np.inf, r'min\[7\]\[1\] .* not "-Infinity"'),
        (SETTINGS + "crop_fraction", np.inf, "must be a positive number"),
        (SETTINGS + "use_albumentations", False, "must be true"),
        (SETTINGS + "crop_fraction", 1.5, "must be at most 1"),
        (ARM + "touch", {"modality_keys": ["a"]}, "only video, state, action and language"),
        (ARM + "state/delta_indices", [-1, 0], "must have one step"),
        (ARM + "video/modality_keys", ["a", "a"], "different names"),
        (ARM + "action/action_configs/0/type", "EEF", "must be XYZ_ROT6D"),
        (ARM + "action/action_configs/0/state_key", "grip", "a group of the state with 5 numbers"),
        ("tokenizer.json/added_tokens", [], r"has no token <\|im_start\|>"),
    ],
    ids=lambda value: value.rsplit("/")[-1][:24] if isinstance(value, str) else "",
)
def test_a_bad_folder_is_refused(groot_folder, place, value, message):
    folder = groot_folder()
    edit(folder, place, value)
    with pytest.raises(InputError, match=message):
        load(folder)


def test_a_folder_as_training_leaves_it(groot_folder):
    """With its processor apart, the head in place of the embedding, and tensors that nothing reads."""
    folder = groot_folder("n16", CASES["n16_small"].settings)
    (folder / "processor").mkdir()
    for name in ("processor_config.json", "statistics.json", "embodiment_id.json"):
        (folder / name).rename(folder / "processor" / name)

    def change(tensors):
        language = "backbone.model.language_model."
        tensors[language + "lm_head.weight"] = tensors.pop(language + "model.embed_tokens.weight")
        for name in ("action_head.mask_token", language + "model.layers.4.input_layernorm.weight"):
            tensors[name] = np.ones(64, np.float32)

    edit_tensors(folder / "model.safetensors", change)
    assert_runs(folder, "n16_small")
    edit_tensors(
        folder / "model.safetensors",
        lambda tensors: tensors.update({"action_head.touch.weight": np.ones(1, np.float32)}),
    )
    with pytest.raises(InputError, match=r"action_head\.touch\.weight.* would be lost"):
        load(folder)


def test_an_adapter_beside_the_weights_is_refused(groot_folder):
    folder = groot_folder()
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (folder / name).touch()
    with pytest.raises(InputError, match="has both whole weights and an adapter"):
        load(folder)


def test_deepstack_adds_nothing_after_the_last_layer(groot_folder):
    folder = groot_folder("n17", CASES["n17_other_settings"].settings)
    edit(folder, "config.json/select_layer", 3)

    def after_doubling(merger):
        part = f"deepstack_merger_list.{merger}."
        edit_tensors(
            folder / "model.safetensors",
            lambda t: t.update({name: 2 * t[name] for name in t if part in name}),
        )
        return load(folder).infer(nested_observation("n17_other_settings"), seed=1)["actions"]

    first = after_doubling(0)
    assert np.array_equal(after_doubling(2), first)
    assert not np.array_equal(after_doubling(1), first)


def test_padding_may_be_set_against_the_checkpoint(groot_folder, recwarn):
    folder = groot_folder("n17", CASES["n17_other_settings"].settings)
    assert_runs(folder, "n17_other_settings", letterbox=None)
    edit(folder, SETTINGS + "letter_box_transform", False)
    assert_runs(folder, "n17_other_settings", letterbox=True)
    assert not recwarn
    with pytest.warns(match=r"set letterbox \(--letterbox\) if yours did"):
        load(folder, letterbox=None)


def test_what_only_training_reads_is_passed_over(groot_folder):
    folder = groot_folder("n16", CASES["n16_small"].settings)
    for name in ("mask", "rl_info"):
        edit(folder, ARM + name, {"modality_keys": ["a"], "delta_indices": [0]})
    assert_runs(folder, "n16_small")


def test_statistics_that_are_not_read_need_not_be_finite(groot_folder):
    folder = groot_folder("n16", CASES["n16_small"].settings)
    edit(folder, "statistics.json/note", 'a "NaN" within a string, and Infinity \\')
    edit(folder, "statistics.json/poser/state/joints/q01", [np.nan, np.inf, -np.inf])
    assert_runs(folder, "n16_small")


def test_the_embodiments_key_outranks_another_task(groot_folder):
    policy = load(groot_folder("n16", CASES["n16_small"].settings))
    noise = observe("n16_small")[2]
    assert (policy.chunk_length, policy.noise_length, policy.noise_size) == (8, *noise.shape)
    actions = policy.infer(nested_observation("n16_small") | {"task": "sim_17"}, noise=noise)["actions"]
    assert_recorded(actions, "n16_small")


def test_the_tokenizer_may_be_the_backbones(groot_folder, tmp_path):
    folder = groot_folder("n17", CASES["n17_other_settings"].settings)
    edit(folder, "config.json/model_name", str(tmp_path / "backbone"))
    (folder / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    with pytest.raises(InputError, match="the tokenizer option must name"):
        load(folder)
    assert load(folder, tokenizer=tmp_path / "tokenizer.json").action_size == 6
    edit(folder, "config.json/model_name", str(tmp_path))
    assert_runs(folder, "n17_other_settings")


def test_an_excluded_state_only_anchors_the_actions(groot_folder):
    policy = load(groot_folder("n16", CASES["n16_small"].settings | {"exclude_state": True}))
    seen = nested_observation("n16_small")
    moved = seen | {"state": {group: values + 0.5 for group, values in seen["state"].items()}}
    change = policy.infer(moved, seed=1)["actions"] - policy.infer(seen, seed=1)["actions"]
    np.testing.assert_allclose(change, [[0.5] * 5 + [0]] * 8, atol=1e-6)


def test_act_and_its_comparison(ratoon, groot_folder, tmp_path):
    case, (video, state, noise) = CASES["n16_small"], observe("n16_small")
    folder = groot_folder("n16", case.settings)
    command = ["act", "--model", folder, "--embodiment", "arm", "--device", DEVICE, "--dtype", "float32"]
    np.save(tmp_path / "noise.npy", noise)
    flags = ["--noise", "noise.npy", "--prompt", case.task]
    flags += ["--state", ",".join(map(str, np.concatenate([*state.values()])))]
    for camera, frames in video.items():
        Image.fromarray(frames[0]).save(tmp_path / f"{camera}.png")
        flags += ["--image", f"{camera}={camera}.png"]
    run = ratoon(*command, *flags, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    actions = json.loads(run.stdout)["actions"]
    assert_recorded(actions, "n16_small")

    run = ratoon(*command, *flags[:-2], cwd=tmp_path)
    assert run.returncode == 2
    assert (
        "video/wrist: this camera is missing; arm reads video/front, video/wrist, state/grip (2)"
        in run.stderr
    )

    arrays = {
        f"{part}/{key}": values
        for part, group in nested_observation("n16_small").items()
        for key, values in group.items()
    }
    np.savez(tmp_path / "recorded.npz", **arrays, noise=noise, actions=actions)
    run = ratoon(*command, "--compare", "recorded.npz", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert "is a robot policy" in ratoon("generate", "--model", folder, "--prompt", "a").stderr
