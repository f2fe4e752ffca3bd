"""PyTorch at its best: one unpadded pass, compiled, with FlexAttention, in a CUDA graph of the exact shape.

It runs the layers alone. Embedding, the output head and copies to and from the host are not timed.
"""

from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import linear, rms_norm, silu
from workloads import Workload, median_ms


def stacked_weights(layer: Any) -> dict[str, Any]:
    """A Transformers layer's parameters, with the products that share an input joined."""
    attention, mlp = layer.self_attn, layer.mlp
    projections = (attention.q_proj, attention.k_proj, attention.v_proj)
    return {
        "attention_norm": layer.input_layernorm.weight.data,
        "qkv": torch.cat([projection.weight.data for projection in projections]),
        "qkv_bias": torch.cat([projection.bias.data for projection in projections]),
        "output": attention.o_proj.weight.data,
        "mlp_norm": layer.post_attention_layernorm.weight.data,
        "gate_up": torch.cat([mlp.gate_proj.weight.data, mlp.up_proj.weight.data]),
        "down": mlp.down_proj.weight.data,
    }


def tree_mask(workload: Workload) -> Any:
    """A token sees the prefix and its own branch, up to itself."""
    lengths = torch.tensor([workload.prefix, *workload.branches], device="cuda")
    rows = int(lengths.sum())
    # The mask is evaluated in whole blocks, which reach past the last row.
    starts = torch.zeros(rows + 256, dtype=torch.int32, device="cuda")
    starts[:rows] = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)

    def sees(_batch: Any, _head: Any, query: Any, key: Any) -> Any:
        return (key <= query) & ((key < workload.prefix) | (key >= starts[query]))

    return create_block_mask(sees, None, None, rows, rows, device="cuda")


def time_compiled(model: Any, workload: Workload, runs: int) -> float:
    config = model.config
    width, heads, kv_heads = config.hidden_size, config.num_attention_heads, config.num_key_value_heads
    rows = workload.prefix + sum(workload.branches)
    half = width // heads // 2
    angles = torch.outer(torch.arange(rows), 1e6 ** -torch.linspace(0, 1, half)).cuda()
    cos, sin = angles.cos().to(model.dtype), angles.sin().to(model.dtype)
    mask = tree_mask(workload)

    def rotated(x: Any) -> Any:
        low, high = x[..., :half], x[..., half:]
        return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)

    def step(x: Any, w: dict[str, Any]) -> Any:
        qkv = linear(rms_norm(x, [width], w["attention_norm"], 1e-6), w["qkv"], w["qkv_bias"])
        q, k, v = qkv.unflatten(1, (-1, 2 * half)).transpose(0, 1)[None].split([heads, kv_heads, kv_heads], 1)
        mixed = flex_attention(rotated(q), rotated(k), v, block_mask=mask, enable_gqa=True)
        x = x + linear(mixed[0].transpose(0, 1).flatten(1), w["output"])
        gate, up = linear(rms_norm(x, [width], w["mlp_norm"], 1e-6), w["gate_up"]).chunk(2, dim=-1)
        return x + linear(silu(gate) * up, w["down"])

    compiled = torch.compile(step, dynamic=False)
    layers = [stacked_weights(layer) for layer in model.model.layers]
    start = torch.randn(rows, width, device="cuda", dtype=model.dtype)

    def forward() -> None:
        x = start
        for weights in layers:
            x = compiled(x, weights)

    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        forward()
        with torch.cuda.graph(graph):
            forward()

    def replay(_number: int) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return median_ms(replay, runs, warm_runs=3)
