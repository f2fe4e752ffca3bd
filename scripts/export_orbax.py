#!/usr/bin/env python3
"""Turns an openpi Orbax checkpoint of Pi0, Pi0.5 or Pi0-FAST into a PyTorch folder, which Ratoon reads.

LoRA weights are merged, and the statistics are copied. It needs: pip install orbax-checkpoint safetensors
"""

import argparse
import json
import math
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from safetensors.numpy import save_file

Array: TypeAlias = Any
Tensors: TypeAlias = Iterator[tuple[str, Array]]

PALIGEMMA = "paligemma_with_expert.paligemma.model."
# Of the prefix and the expert: what ends their names in Orbax, and what begins them in PyTorch.
GEMMAS = {"": PALIGEMMA + "language_model.", "_1": "paligemma_with_expert.gemma_expert.model."}
# A checkpoint does not record alpha. In openpi's own variants, which have these ranks, alpha / rank is 1.
OPENPI_RANKS = {"": 16, "_1": 32}


class ExportError(Exception):
    pass


def note(message: str) -> None:
    print(f"export_orbax: {message}", file=sys.stderr)


def restore(folder: Path) -> dict[str, Array]:
    """Each parameter by its path, whatever devices it was saved from."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import orbax.checkpoint as ocp

    def as_numpy(_: object) -> Any:
        return ocp.RestoreArgs(restore_type=np.ndarray)

    handler = ocp.PyTreeCheckpointHandler()
    try:
        with ocp.Checkpointer(handler) as checkpointer:
            metadata = checkpointer.metadata(folder)
            # Older versions of Orbax give the items' metadata itself.
            layout = getattr(metadata, "item_metadata", metadata).tree
            tree = checkpointer.restore(folder, restore_args=jax.tree.map(as_numpy, layout))
    except Exception as error:  # Orbax and TensorStore raise unrelated types for a damaged file
        raise ExportError(f"Orbax cannot read {folder}: {error}") from error
    # Training adds "value" to each path. The released checkpoints lack it.
    return {
        jax.tree_util.keystr(path, simple=True, separator="/")
        .removeprefix("params/")
        .removesuffix("/value"): leaf
        for path, leaf in jax.tree_util.tree_leaves_with_path(tree)
    }


class Parameters:
    """Hands each parameter out once, so that what is left over can be refused."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.left = {name.removeprefix("PaliGemma/"): array for name, array in arrays.items()}

    def take(self, name: str) -> Array:
        if name not in self.left:
            raise ExportError(f"the parameter {name} is missing")
        return self.left.pop(name)

    def merged(self, name: str, lora: str, scale: float = 1) -> Iterator[Array]:
        """Each layer of a weight, plus the product of the factors `lora`_a and `lora`_b if there are any."""
        weight = self.take(name)
        if f"{lora}_a" not in self.left and f"{lora}_b" not in self.left:
            return (layer for layer in weight)
        a, b = self.take(f"{lora}_a").astype(np.float32), self.take(f"{lora}_b").astype(np.float32)
        *stack, rows, columns = weight.shape
        if (a.shape, b.shape) != ((*stack, rows, a.shape[-1]), (*stack, a.shape[-1], columns)):
            raise ExportError(f"{name} is {weight.shape}, but its LoRA factors are {a.shape} and {b.shape}")
        if "attn_vec_einsum" in name:
            # openpi sums over the heads after the first factor, and over them again with the second.
            b = b.sum(axis=1, keepdims=True)
        return (weight[i].astype(np.float32) + scale * (a[i] @ b[i]) for i in range(len(weight)))


def matrix(kernel: Array, input_axes: int = 1) -> Array:
    """Flax has a kernel's inputs first, and PyTorch its outputs."""
    return kernel.reshape(np.prod(kernel.shape[:input_axes]), -1).T


def dense(parameters: Parameters, source: str, target: str) -> Tensors:
    yield f"{target}.weight", matrix(parameters.take(f"{source}/kernel"))
    yield f"{target}.bias", parameters.take(f"{source}/bias")


def by_layer(pattern: str, layers: Any) -> Tensors:
    return ((pattern.format(index), layer) for index, layer in enumerate(layers))


def vision(parameters: Parameters) -> Tensors:
    take, target = parameters.take, PALIGEMMA + "vision_tower.vision_model."
    yield target + "embeddings.patch_embedding.weight", take("img/embedding/kernel").transpose(3, 2, 0, 1)
    yield target + "embeddings.patch_embedding.bias", take("img/embedding/bias")
    yield target + "embeddings.position_embedding.weight", take("img/pos_embedding")[0]
    yield target + "post_layernorm.weight", take("img/Transformer/encoder_norm/scale")
    yield target + "post_layernorm.bias", take("img/Transformer/encoder_norm/bias")
    yield from dense(parameters, "img/head", PALIGEMMA + "multi_modal_projector.linear")

    block, layer = "img/Transformer/encoderblock/", target + "encoder.layers.{}."
    for old, new in [("LayerNorm_0", "layer_norm1"), ("LayerNorm_1", "layer_norm2")]:
        yield from by_layer(f"{layer}{new}.weight", take(f"{block}{old}/scale"))
        yield from by_layer(f"{layer}{new}.bias", take(f"{block}{old}/bias"))
    for old, new, input_axes in [
        ("MultiHeadDotProductAttention_0/query", "self_attn.q_proj", 1),
        ("MultiHeadDotProductAttention_0/key", "self_attn.k_proj", 1),
        ("MultiHeadDotProductAttention_0/value", "self_attn.v_proj", 1),
        ("MultiHeadDotProductAttention_0/out", "self_attn.out_proj", 2),
        ("MlpBlock_0/Dense_0", "mlp.fc1", 1),
        ("MlpBlock_0/Dense_1", "mlp.fc2", 1),
    ]:
        kernels = take(f"{block}{old}/kernel")
        yield from by_layer(f"{layer}{new}.weight", (matrix(kernel, input_axes) for kernel in kernels))
        yield from by_layer(f"{layer}{new}.bias", map(np.ravel, take(f"{block}{old}/bias")))


def attention_scale(parameters: Parameters, suffix: str, given: float | None) -> float:
    prefix = "llm/layers/attn/"
    factors = [f"{prefix}{part}_einsum{suffix}/lora_a" for part in ("q", "kv", "attn_vec")]
    for name in filter(parameters.left.__contains__, factors):
        rank = parameters.left[name].shape[-1]
        if given is None and rank != OPENPI_RANKS[suffix]:
            raise ExportError(
                f"{name} has rank {rank}, not openpi's {OPENPI_RANKS[suffix]}, so its alpha is unknown: "
                "give --lora-scale"
            )
    return 1 if given is None else given


def gemma(parameters: Parameters, suffix: str, adaptive: bool, lora_scale: float | None) -> Tensors:
    take, layer = parameters.take, GEMMAS[suffix] + "layers.{}."
    scale = attention_scale(parameters, suffix, lora_scale)

    def attention(part: str) -> Iterator[Array]:
        source = f"llm/layers/attn/{part}_einsum{suffix}"
        return parameters.merged(f"{source}/w", f"{source}/lora", scale)

    def mlp(part: str) -> Iterator[Array]:
        source = f"llm/layers/mlp{suffix}/{part}"
        return parameters.merged(source, f"{source}_lora")  # openpi does not scale these

    def heads(kernel: Array) -> Array:
        return matrix(kernel.swapaxes(0, 1))

    yield from by_layer(layer + "self_attn.q_proj.weight", map(heads, attention("q")))
    for index, (keys, values) in enumerate(attention("kv")):
        yield layer.format(index) + "self_attn.k_proj.weight", heads(keys)
        yield layer.format(index) + "self_attn.v_proj.weight", heads(values)
    yield from by_layer(layer + "self_attn.o_proj.weight", (matrix(out, 2) for out in attention("attn_vec")))
    for index, (gate, up) in enumerate(mlp("gating_einsum")):
        yield layer.format(index) + "mlp.gate_proj.weight", matrix(gate)
        yield layer.format(index) + "mlp.up_proj.weight", matrix(up)
    yield from by_layer(layer + "mlp.down_proj.weight", map(matrix, mlp("linear")))

    for old, new in [("pre_attention_norm", "input_layernorm"), ("pre_ffw_norm", "post_attention_layernorm")]:
        source = f"llm/layers/{old}{suffix}"
        if adaptive:
            yield from by_layer(f"{layer}{new}.dense.weight", map(matrix, take(f"{source}/Dense_0/kernel")))
            yield from by_layer(f"{layer}{new}.dense.bias", take(f"{source}/Dense_0/bias"))
        else:
            yield from by_layer(f"{layer}{new}.weight", take(f"{source}/scale"))
    if adaptive:
        yield from dense(parameters, f"llm/final_norm{suffix}/Dense_0", GEMMAS[suffix] + "norm.dense")
    else:
        yield GEMMAS[suffix] + "norm.weight", take(f"llm/final_norm{suffix}/scale")


def expert(parameters: Parameters, lora_scale: float | None) -> Tensors:
    is_pi05 = "time_mlp_in/kernel" in parameters.left
    heads = (
        ["time_mlp_in", "time_mlp_out"]
        if is_pi05
        else ["state_proj", "action_time_mlp_in", "action_time_mlp_out"]
    )
    for head in ["action_in_proj", "action_out_proj", *heads]:
        yield from dense(parameters, head, head)
    yield from gemma(parameters, "_1", is_pi05, lora_scale)


def convert(parameters: Parameters, lora_scales: list[float | None]) -> Tensors:
    if "action_in_proj/kernel" in parameters.left:  # Pi0-FAST has no expert
        yield from expert(parameters, lora_scales[1])
    yield from vision(parameters)
    yield GEMMAS[""] + "embed_tokens.weight", parameters.take("llm/embedder/input_embedding")
    yield from gemma(parameters, "", False, lora_scales[0])
    if parameters.left:
        raise ExportError(f"these parameters are unknown, and would be lost: {', '.join(parameters.left)}")


def export(checkpoint: Path, output: Path, precision: str, lora_scales: list[float | None]) -> None:
    if not (checkpoint / "params").is_dir():
        raise ExportError(f"{checkpoint} has no params folder: name the one that holds params and assets")
    if not all(scale is None or math.isfinite(scale) for scale in lora_scales):
        raise ExportError(f"--lora-scale must be finite, not {lora_scales}")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ExportError(f"{output} exists, and is not an empty folder")
    parameters = Parameters(restore((checkpoint / "params").resolve()))
    lora_pairs = sum(name.endswith("lora_a") for name in parameters.left)
    tensors = {name: array.astype(precision, order="C") for name, array in convert(parameters, lora_scales)}

    output.mkdir(parents=True, exist_ok=True)
    statistics = sorted(checkpoint.glob("assets/**/norm_stats.json"))
    for path in statistics:
        copy = output / path.relative_to(checkpoint)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    config: dict[str, object] = {"paligemma_variant": "gemma_2b", "precision": precision}
    if "action_out_proj.bias" in tensors:
        config["action_dim"] = len(tensors["action_out_proj.bias"])
    (output / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(tensors, output / "model.safetensors")
    shutil.copymode(output / "config.json", output / "model.safetensors")  # which came for its owner alone
    note(f"wrote {output}; LoRA pairs merged: {lora_pairs}; files of statistics copied: {len(statistics)}")
    if not statistics:
        note(f"{checkpoint / 'assets'} has no norm_stats.json, so Ratoon will need --norm-stats")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="the folder that holds params and assets")
    parser.add_argument("output", type=Path, help="a new or empty folder")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument(
        "--lora-scale",
        type=float,
        nargs=2,
        default=[None, None],
        metavar=("PALIGEMMA", "EXPERT"),
        help="alpha / rank of each model's attention (default: 1, if the ranks are openpi's)",
    )
    arguments = parser.parse_args()
    try:
        export(arguments.checkpoint, arguments.output, arguments.precision, arguments.lora_scale)
    except (ExportError, OSError) as error:
        note(str(error))
        return 2 if isinstance(error, ExportError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
