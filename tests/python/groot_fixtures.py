"""Tiny GR00T folders that share their weights."""

import pytest
from groot_checkpoints import write_small_files, write_weights


@pytest.fixture(scope="session")
def groot_folder(tmp_path_factory):
    weights = {}

    def make(version="n17", settings=None):
        if version not in weights:
            weights[version] = write_weights(tmp_path_factory.mktemp(version), version) / "model.safetensors"
        folder = write_small_files(tmp_path_factory.mktemp("groot"), version, settings)
        (folder / "model.safetensors").symlink_to(weights[version])
        return folder

    return make
