"""One tiny ALOHA policy, and an observation for it."""

import numpy as np
import pytest
from pi_checkpoints import generator, openpi_checkpoint, seeded_frame
from servers import DEVICE

FLAGS = ("--preset", "pi05_aloha", "--flow-steps", 2, "--threads", 1)


def observation(**changes):
    """As openpi's ALOHA client sends it. None takes a key away."""
    images = {name: seeded_frame(name, 48, 64).transpose(2, 0, 1) for name in ("cam_high", "cam_left_wrist")}
    whole = {"images": images, "state": generator("state").uniform(0, 1, 14), "prompt": "fold the towel"}
    return {key: value for key, value in (whole | changes).items() if value is not None}


FRAME = np.zeros((3, 8, 8), np.uint8)
# What a robot may get wrong, and part of what it is told.
MISTAKES = {
    "missing camera": (
        observation(images={"cam_left_wrist": FRAME}),
        "images/cam_high: this camera is missing",
    ),
    "misspelt camera": (observation(images={"cam_high": FRAME, "cam_lft": FRAME}), "cam_lft: names none of"),
    "camera outside its map": (observation(cam_right_wrist=FRAME), "cam_right_wrist: "),
    "delay in ms": (observation(previous_actions=np.zeros((5, 14)), inference_delay=120), "control steps"),
    "grey image": (observation(images={"cam_high": FRAME[0]}), "an image's shape must be"),
    "short state": (observation(state=np.zeros(13)), "state: must have 14 numbers"),
    "NaN": (observation(state=np.full(14, np.nan)), "state: must be finite"),
    "long prompt": (observation(prompt="fold " * 200), "takes at most 200; shorten it"),
    "huge prompt": (observation(prompt="x" * 100_000), "has 100000 bytes"),
    "blank prompt": (observation(prompt=" "), "prompt: must name the task"),
    "prompt in a map": (observation(prompt={"text": "fold"}), "prompt: must be text, not a map"),
    "noise": (observation(noise=np.zeros((50, 14))), "must be [50, 32]"),
    "narrow actions": (observation(previous_actions=np.zeros((5, 7))), "must have 14 numbers, got 7"),
}


@pytest.fixture(scope="session")
def aloha(tmp_path_factory):
    return openpi_checkpoint(tmp_path_factory.mktemp("aloha"), "pi05", "aloha")


@pytest.fixture(scope="session")
def policy(aloha):
    package = pytest.importorskip("ratoon", reason="a sanitized build has no Python module")
    return package.Policy.from_pretrained(aloha, preset="pi05_aloha", flow_steps=2, threads=1, device=DEVICE)
