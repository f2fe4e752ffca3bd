"""The keywords that calls take. Their meanings and defaults are those of the C++ option structs."""

import difflib
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from ratoon import _native

DEFAULT_MODEL = "Qwen/Qwen2.5-1.5B-Instruct"

Path = str | os.PathLike[str]
ArrayLike = Any  # whatever numpy.asarray takes
DType = Literal["float32", "float16", "bfloat16"]


class AnyModelOptions(TypedDict, total=False):
    device: str
    threads: int
    dtype: DType | None
    weights: Literal["auto", "fp8", "int8", "nvfp4"]
    exact_activations: bool
    portable_kernels: bool
    cuda_graphs: bool
    warm_up: bool

    revision: str | None
    local_files_only: bool
    progress: bool


class LoadOptions(AnyModelOptions, total=False):
    kv_cache: Literal["auto", "fp8", "tq4"]
    max_context: int
    snapshot_budget_mb: int
    exact_draft_head: bool
    fused_kernels: Sequence[str] | None
    max_graphs: int
    graph_budget_mb: int
    chat_template: Path | None
    mtp: Path | None


class AnswerOptions(TypedDict, total=False):
    temperature: float
    label_mass: bool
    prompt_format: Literal["delimited", "readable", "json"]
    answer_encoding: Literal["auto", "letters", "labels"]
    max_label_tokens: int
    max_input_tokens: int
    layout: Literal["context-first", "questions-first"]
    debias: bool
    max_rotations: int
    calibration: Path | None


class DecideOptions(AnswerOptions, total=False):
    """These apply to one context at a time."""

    mode: Literal["parallel", "independent"]
    shared_attention: Literal["auto", "off", "on"]
    branch_batch_size: int
    specialize_short: bool
    length_aware: bool
    show_prompts: bool


class BulkOptions(LoadOptions, AnswerOptions, total=False):
    pass


class DecisionEngineOptions(LoadOptions, DecideOptions, total=False):
    pass


class Sampling(TypedDict, total=False):
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    end_tokens: Sequence[int] | None


class PolicyOptions(AnyModelOptions, total=False):
    preset: Path | None
    norm_stats: Path | None
    tokenizer: Path | None
    action_tokenizer: Path | None
    adapter: Path | None
    default_prompt: str | None
    optional_cameras: Sequence[str]
    chunk_length: int
    flow_steps: int
    lerobot_0_4: bool | None
    embodiment: str | None
    letterbox: bool | None


class InferOptions(TypedDict, total=False):
    noise: ArrayLike | None
    seed: int | None
    previous_actions: ArrayLike | None
    inference_delay: int | None
    execution_horizon: int | None
    max_guidance_weight: float | None
    schedule: Literal["linear", "exponential", "ones", "zeros"] | None


def known(given: Mapping[str, object], options: type) -> dict[str, object]:
    """Refuses a keyword that is not one of the TypedDict's."""
    names = options.__annotations__
    for name in given:
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1, cutoff=0.8)
            hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(names)}"
            raise TypeError(f"unexpected keyword argument {name!r}; {hint}")
    return dict(given)


def split_decision_options(
    given: Mapping[str, object],
) -> tuple[_native.EngineOptions, _native.CheckpointOptions, _native.DecideOptions]:
    """Checks all that can be checked without a model."""
    options = known(given, DecisionEngineOptions)
    return _native.EngineOptions(options), _native.CheckpointOptions(options), _native.DecideOptions(options)
