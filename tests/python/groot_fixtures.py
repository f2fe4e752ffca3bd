"""Tiny GR00T folders, and an observation as GR00T's clients send it."""

import numpy as np
import pytest
from groot_checkpoints import CASES, TASK_KEY, observe, write_small_files, write_weights


@pytest.fixture(scope="session")
def groot_folder(tmp_path_factory):
    """Makes a folder, whose weights are shared."""
    weights = {}

    def make(version="n17", settings=None):
        if version not in weights:
            weights[version] = write_weights(tmp_path_factory.mktemp(version), version) / "model.safetensors"
        folder = write_small_files(tmp_path_factory.mktemp("groot"), version, settings)
        (folder / "model.safetensors").symlink_to(weights[version])
        return folder

    return make


def nested_observation(name, seeds=(0,)):
    """A batch, with one of a case's observations for each seed."""
    videos, states, _ = zip(*(observe(name, seed) for seed in seeds), strict=True)
    return {
        "video": {camera: np.stack([video[camera] for video in videos]) for camera in videos[0]},
        "state": {group: np.stack([state[group][None] for state in states]) for group in states[0]},
        "language": {TASK_KEY: [[CASES[name].task]] * len(seeds)},
    }
