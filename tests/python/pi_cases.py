"""What pi_record.py asks of LeRobot, and test_pi_parity.py of Ratoon."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pi_checkpoints import PADDED, generator, seeded_frame

RECORDINGS = Path(__file__).with_name("pi_recordings")
VERSION = 1
# Only every so many numbers are recorded. The strides are prime, and the second reaches each row of K and V.
PIXEL_STRIDE, KV_STRIDE = 211, 29
IMAGES = "observation.images."


@dataclass(frozen=True)
class Checkpoint:
    kind: str
    cameras: tuple[str, ...]
    state_size: int
    action_size: int
    config: dict = field(default_factory=dict)  # where it differs from LeRobot's default
    modes: tuple[str, str] | None = None  # of normalising the state and the action
    renamed: dict = field(default_factory=dict)  # from a robot's name for a camera to the model's
    still_column: int | None = None  # of the state, which never changed in the data set
    lora: dict | None = None  # settings of a PEFT adapter, which goes on the checkpoint named `base`
    base: str | None = None


def short(chunk_length, steps, **config):
    return {"chunk_size": chunk_length, "n_action_steps": chunk_length, "num_inference_steps": steps} | config


PI0 = ("pi0", ("top", "left", "right"), 14, 14)
PI05 = ("pi05", ("scene", "wrist"), 8, 7)
CHECKPOINTS = {
    "pi0": Checkpoint(*PI0),
    "pi05": Checkpoint(*PI05, {"empty_cameras": 1}),
    "pi0_relative": Checkpoint(
        "pi0", ("top",), 9, 6, short(12, 4, use_relative_actions=True), ("QUANTILES", "MIN_MAX")
    ),
    "pi05_relative": Checkpoint(
        "pi05",
        ("camera1",),
        6,
        6,
        short(17, 7, use_relative_actions=True, min_period=0.01, max_period=2.0),
        ("MEAN_STD", "QUANTILE10"),
        renamed={"front": "camera1"},
    ),
    "pi05_min_max": Checkpoint(
        "pi05", ("top",), 32, 32, short(15, 5), ("MIN_MAX", "MIN_MAX"), still_column=3
    ),
    "pi0_lora": Checkpoint(*PI0, base="pi0", lora={"r": 4}),
    "pi05_lora": Checkpoint(
        *PI05,
        {"empty_cameras": 1},
        base="pi05",
        lora={
            "r": 3,
            "lora_alpha": 2,
            "use_rslora": True,
            "target_modules": ["q_proj", "o_proj", "up_proj", "fc1", "time_mlp_in"],
            "modules_to_save": ["action_out_proj"],
        },
    ),
}


@dataclass(frozen=True)
class Case:
    checkpoint: str
    frames: dict  # height and width by camera
    prompt: str = "pick up the red block"
    reach: float = 1.0  # of the state's numbers
    chunk_length: int = 0  # these two replace the checkpoint's
    steps: int = 0
    continuation: dict | None = None  # as Ratoon's, with the count of `executed` actions of the last chunk


def continued(checkpoint, schedule, executed, delay, horizon, weight=10.0):
    camera = "front" if checkpoint == "pi05_relative" else "top"
    continuation = {
        "executed": executed,
        "inference_delay": delay,
        "execution_horizon": horizon,
        "max_guidance_weight": weight,
        "schedule": schedule,
    }
    return Case(checkpoint, {camera: (90, 121)}, continuation=continuation)


CASES = {
    "pi0_three_views": Case("pi0", {"top": (481, 643), "left": (301, 199), "right": (57, 101)}),
    "pi0_absent_view": Case(
        "pi0", {"right": (224, 224), "top": (225, 223)}, " Fold_the  towel, é\n", chunk_length=7, steps=3
    ),
    "pi05_two_views": Case("pi05", {"scene": (359, 641), "wrist": (127, 127)}),
    "pi05_absent_view": Case(
        "pi05", {"wrist": (333, 97)}, " Open_the\ndrawer, é ", reach=2.5, chunk_length=1, steps=1
    ),
    "pi0_relative": Case("pi0_relative", {"top": (240, 319)}),
    "pi05_relative": Case("pi05_relative", {"front": (199, 257)}),
    "pi05_min_max": Case("pi05_min_max", {"top": (721, 1279)}),
    "pi0_linear": continued("pi0_relative", "linear", 2, 2, 8),
    "pi0_short_rest": continued("pi0_relative", "exponential", 7, 1, 10),
    "pi05_exponential": continued("pi05_relative", "exponential", 3, 4, 12, weight=5.0),
    "pi05_ones": continued("pi05_relative", "ones", 5, 2, 6, weight=2.5),
    "pi05_zeros": continued("pi05_min_max", "zeros", 1, 3, 10),
    "pi05_no_delay": continued("pi05_min_max", "linear", 0, 0, 15),
    "pi05_late": continued("pi05_min_max", "linear", 4, 9, 5),
    "pi0_lora": Case("pi0_lora", {"left": (100, 150)}, chunk_length=8, steps=3),
    "pi05_lora": Case("pi05_lora", {"scene": (100, 150)}, chunk_length=8, steps=3),
}


def observe(name, seed=0):
    """A case's frames by their full keys, and its state."""
    case = CASES[name]
    checkpoint = CHECKPOINTS[case.checkpoint]
    frames = {IMAGES + key: seeded_frame(name + key, *size, seed) for key, size in case.frames.items()}
    state = generator(name, seed).uniform(-case.reach, case.reach, checkpoint.state_size)
    if checkpoint.still_column is not None:
        state[checkpoint.still_column] = 0
    return frames, state.astype(np.float32)


def seeded_noise(name, chunk_length, seed=0):
    return generator(f"{name} noise", seed).standard_normal((chunk_length, PADDED)).astype(np.float32)
