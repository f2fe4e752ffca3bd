"""What surrounds the model in an openpi folder, against the same steps in NumPy."""

import json

import numpy as np
import pytest
import sentencepiece
from openpi_client.image_tools import resize_with_pad
from pi_checkpoints import (
    PADDED,
    ROBOTS,
    generator,
    lerobot_checkpoint,
    openpi_checkpoint,
    seeded_frame,
    write_json,
)
from pi_probe import trace

CAMERAS = {
    "libero": ["image", "wrist_image"],
    "droid": ["exterior_image_1_left", "wrist_image_left"],
    "aloha": ["cam_high", "cam_right_wrist"],
}
ARMS = [*range(6), *range(7, 13)]
# The length of a chunk, the columns that are deltas, and whether the prompt has the state.
PRESETS = {
    "pi0_libero": (50, list(range(6)), False),
    "pi05_libero": (10, [], False),
    "pi0_droid": (10, [], False),
    "pi05_droid": (15, [], True),
    "pi0_aloha": (50, ARMS, False),
    "pi05_aloha": (50, ARMS, True),
}
FLIPS = np.array([1, -1, -1, 1, 1, 1, 1] * 2)


def scaling(folder, name, quantiles):
    """What is subtracted, what is divided by, and what is then added."""
    (path,) = folder.glob("assets/**/norm_stats.json")
    s = {key: np.array(values) for key, values in json.loads(path.read_text())["norm_stats"][name].items()}
    return (s["q01"], (s["q99"] - s["q01"] + 1e-6) / 2, -1) if quantiles else (s["mean"], s["std"] + 1e-6, 0)


def encode(folder, *texts):
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    return [pieces.bos_id()] + [token for text in texts for token in pieces.encode(text)]


def with_state(task, state):
    bins = np.digitize(state, np.linspace(-1, 1, 257)[:-1]) - 1
    return f"Task: {task}, State: {' '.join(map(str, bins))};\nAction: "


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_from_frames_to_actions(build, tmp_path, preset):
    kind, robot = preset.split("_")
    (length, deltas, state_in_prompt), (_, state_size, action_size) = PRESETS[preset], ROBOTS[robot]
    folder = openpi_checkpoint(tmp_path / "model", kind, robot)
    frames = {camera: seeded_frame(camera, 120, 161) for camera in CAMERAS[robot]}
    state = generator(preset).uniform(-1.6, 1.6, state_size)
    noise = generator("noise").standard_normal((length, PADDED))
    if robot == "aloha":
        state[[6, 13]] = 0.3, 0.8
    # The order in which frames are given means nothing.
    given = dict(reversed(frames.items()))
    ours = trace(build, tmp_path, folder, given, state, " open_the\ndrawer ", noise, preset=preset, steps=2)

    pixels = np.stack([resize_with_pad(frame, 224, 224) for frame in frames.values()]) / 255 * 2 - 1
    np.testing.assert_allclose(ours["pixels"], pixels.ravel(), atol=1e-6)
    if robot == "aloha":
        state *= FLIPS
        slide = 0.01844 + state[[6, 13]] * (0.058 - 0.01844)
        angle = np.arcsin(np.clip((0.022**2 + slide**2 - 0.036**2) / (0.044 * slide), -1, 1))
        state[[6, 13]] = (angle - 0.5476) / (1.6296 - 0.5476)
    origin, spread, shift = scaling(folder, "state", kind == "pi05")
    normalised = (state - origin) / spread + shift
    np.testing.assert_allclose(ours["state"], np.pad(normalised, (0, PADDED - state_size)), rtol=1e-6)
    texts = [with_state("open the drawer", normalised)] if state_in_prompt else ["open the drawer", "\n"]
    assert ours["tokens"] == encode(folder, *texts)

    origin, spread, shift = scaling(folder, "actions", kind == "pi05")
    actions = (ours["chunk"].reshape(length, PADDED)[:, :action_size].astype(float) - shift) * spread + origin
    actions[:, deltas] += state[deltas]
    if robot == "aloha":
        actions *= FLIPS
        actions[:, [6, 13]] = (actions[:, [6, 13]] + 0.5476 + 0.6213) / (1.491 + 0.6213)
    np.testing.assert_allclose(ours["actions"], actions, atol=1e-9)


def test_previous_actions_go_back_through_the_robots_adapter(build, tmp_path):
    """One step with a pull of 1 lands on the target, so the way in must undo the way out."""
    folder = openpi_checkpoint(tmp_path / "model", "pi05", "aloha")
    previous, state = generator("previous").uniform(-1, 1, (4, 14)), generator("state").uniform(0, 1, 14)
    pull = {"inference_delay": 4, "execution_horizon": 4, "max_guidance_weight": 1, "schedule": "ones"}
    options = {
        "preset": "pi05_aloha",
        "steps": 1,
        "continuation": pull | {"previous_actions": previous.tolist()},
    }
    frames = {"cam_high": seeded_frame("", 30, 40), "cam_low": seeded_frame("", 5, 5)}
    ours = trace(build, tmp_path, folder, frames, state, "fold", np.ones((50, PADDED)), **options)
    np.testing.assert_allclose(ours["actions"][:4], previous, atol=1e-5)


def test_another_robot_has_a_file(build, tmp_path):
    folder = openpi_checkpoint(tmp_path / "model", "pi05", ("lab/arm", 5, 3), chunk_length=4)
    preset = {
        "version": 1,
        "model": "pi05",
        "cameras": list("abcde"),
        "state": [{"key": "joints", "size": 5}],
    }
    preset |= {"action_size": 3, "chunk_length": 4, "asset_id": "lab/arm", "delta_columns": [1]}
    write_json(path := tmp_path / "arm.json", preset | {"normalization": "mean_std"})
    frames, state = {name: seeded_frame(name, 20, 20) for name in "abcde"}, np.linspace(0, 1, 5)
    ours = trace(build, tmp_path, folder, frames, state, "up", np.ones((4, PADDED)), preset=path)
    mean, spread, _ = scaling(folder, "actions", quantiles=False)
    wanted = ours["chunk"].reshape(4, PADDED)[:, :3] * spread + mean + [0, state[1], 0]
    np.testing.assert_allclose(ours["actions"], wanted, atol=1e-9)
    assert len(ours["pixels"]) == 5 * 224 * 224 * 3


def test_lerobot_0_4_pads_the_state_in_the_prompt_and_has_a_darker_border(build, tmp_path):
    folder = lerobot_checkpoint(tmp_path / "model", "pi05", ["observation.images.top"], steps=1)
    arguments = folder, {"top": seeded_frame("", 30, 40)}, np.linspace(-1, 1, 6), "up", np.ones((10, PADDED))
    new, old = (trace(build, tmp_path, *arguments, lerobot_0_4=switch) for switch in (False, True))
    assert (new["pixels"][0], old["pixels"][0]) == (-1, -3)
    assert new["tokens"] == encode(folder, with_state("up", new["state"][:6]))
    assert old["tokens"] == encode(folder, with_state("up", new["state"]))
