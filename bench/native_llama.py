"""llama.cpp compiled for this machine, from the sources in PyPI's llama-cpp-python, in a cache folder."""

import ctypes
import importlib
import os
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

VERSION = "0.3.38"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
HOME = CACHE / "ratoon" / f"llama-cpp-python-{VERSION}"
PACKAGE = HOME / f"llama_cpp_python-{VERSION}"
SOURCES = PACKAGE / "vendor" / "llama.cpp"
BUILD = HOME / "build"
IMPORTS = HOME / "imports"  # what the bindings and the converter need beyond the tests' packages


def call(*command: object) -> None:
    environment = os.environ | {"PYTHONPATH": str(IMPORTS)}
    subprocess.run([str(word) for word in command], check=True, stdout=sys.stderr, env=environment)


def fetch() -> None:
    pip = (sys.executable, "-m", "pip", "--quiet")
    if not PACKAGE.exists():
        name = "llama-cpp-python"
        call(*pip, "download", "--no-deps", "--no-binary", name, "--dest", HOME, f"{name}=={VERSION}")
        with tarfile.open(f"{PACKAGE}.tar.gz") as archive:
            archive.extractall(HOME)
    if not IMPORTS.exists():
        call(*pip, "install", "--target", IMPORTS, "diskcache", "sentencepiece")


@cache
def library() -> Any:
    """The C API. Only the library is built, which is a fraction of what installing the package builds."""
    fetch()
    if not (BUILD / "bin" / "libllama.so").exists():
        unused = [
            f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")
        ]
        options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON", *unused]
        call("cmake", "-S", SOURCES, "-B", BUILD, "-G", "Ninja", *options)
        call("cmake", "--build", BUILD, "--target", "llama")
    os.environ["LLAMA_CPP_LIB_PATH"] = str(BUILD / "bin")
    sys.path += [str(PACKAGE), str(IMPORTS)]
    api = importlib.import_module("llama_cpp")
    importlib.import_module("llama_cpp._logger").set_verbose(False)
    api.llama_backend_init()
    return api


def gguf(checkpoint: Path, weights: str) -> Path:
    """Written by llama.cpp's own converter. A snapshot's folder is named after its commit."""
    file = HOME / f"{checkpoint.name}-{weights}.gguf"
    if not file.exists():
        fetch()
        partial = file.with_suffix(".partial")
        call(
            sys.executable,
            SOURCES / "convert_hf_to_gguf.py",
            checkpoint,
            "--outtype",
            weights,
            "--outfile",
            partial,
        )
        partial.rename(file)
    return file


@cache
def load(file: Path) -> Any:
    model = library().llama_model_load_from_file(bytes(file), library().llama_model_default_params())
    if not model:
        raise RuntimeError(f"llama.cpp cannot load {file}")
    return model


@dataclass(frozen=True)
class Settings:
    weights: str
    flash_attention: bool = True
    micro_batch: int = 512
    kv_type: str = "f16"


class Context:
    """Room for so many tokens, which its sequences may share."""

    def __init__(
        self, checkpoint: Path, settings: Settings, threads: int, tokens: int, sequences: int
    ) -> None:
        self.api = api = library()
        model = load(gguf(checkpoint, settings.weights))
        self.vocabulary: int = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        params = api.llama_context_default_params()
        params.n_ctx = params.n_batch = tokens
        params.n_ubatch = settings.micro_batch
        params.n_seq_max = sequences
        params.kv_unified = True
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = int(settings.flash_attention)
        params.type_k = params.type_v = getattr(api, f"GGML_TYPE_{settings.kv_type.upper()}")
        self.context = api.llama_init_from_model(model, params)
        if not self.context:
            raise RuntimeError(f"llama.cpp refuses {settings}")
        self.batch = api.llama_batch_init(tokens, 0, sequences)

    def close(self) -> None:
        self.api.llama_batch_free(self.batch)
        self.api.llama_free(self.context)

    def keep(self, positions: int) -> None:
        """Forgets all later ones, in every sequence."""
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.context), -1, positions, -1)

    def add(self, tokens: Sequence[int], position: int, sequences: Sequence[int], logits: bool) -> int:
        """Adds to the next batch, and returns the row of the last token, which alone may have logits."""
        batch = self.batch
        for offset, token in enumerate(tokens):
            row = batch.n_tokens + offset
            batch.token[row] = token
            batch.pos[row] = position + offset
            batch.n_seq_id[row] = len(sequences)
            for index, sequence in enumerate(sequences):
                batch.seq_id[row][index] = sequence
            batch.logits[row] = logits and offset == len(tokens) - 1
        batch.n_tokens += len(tokens)
        return int(batch.n_tokens) - 1

    def run(self) -> None:
        if status := self.api.llama_decode(self.context, self.batch):
            raise RuntimeError(f"llama_decode returned {status}")
        self.batch.n_tokens = 0

    def logits(self, row: int) -> Any:
        address = ctypes.addressof(self.api.llama_get_logits_ith(self.context, row).contents)
        return np.asarray((ctypes.c_float * self.vocabulary).from_address(address))
