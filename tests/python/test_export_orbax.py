"""scripts/export_orbax.py, on checkpoints that Orbax wrote. Each layer must compute what openpi's does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pi_checkpoints import EXPERT, LANGUAGE, PADDED, TINY, VISION, generator, openpi_checkpoint, tensor_shapes
from safetensors.numpy import load_file

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/export_orbax.py"
BLOCK, LAYERS = "PaliGemma/img/Transformer/encoderblock/", "PaliGemma/llm/layers/"
ATTENTION = BLOCK + "MultiHeadDotProductAttention_0/"
# JAX starts threads, so it stays out of the tests' own process.
SAVE = """
import sys, numpy, orbax.checkpoint
tree = {}
for name, values in numpy.load(sys.argv[1]).items():
    *path, leaf = name.split("/")
    node = tree
    for key in path:
        node = node.setdefault(key, {})
    node[leaf] = values
orbax.checkpoint.PyTreeCheckpointer().save(sys.argv[2], {"params": tree})
"""


def dense(name, *shape, outputs=1, stacked=0):
    return {f"{name}/kernel": shape, f"{name}/bias": shape[:stacked] + shape[-outputs:]}


def vision_shapes():
    depth, width, mlp = TINY.vision_layers, TINY.vision_width, TINY.vision_mlp
    shapes = dense("PaliGemma/img/embedding", 14, 14, 3, width) | dense(
        "PaliGemma/img/head", width, TINY.width
    )
    shapes["PaliGemma/img/pos_embedding"] = (1, 256, width)
    for part in ("scale", "bias"):
        shapes[f"PaliGemma/img/Transformer/encoder_norm/{part}"] = (width,)
        shapes |= {f"{BLOCK}LayerNorm_{i}/{part}": (depth, width) for i in (0, 1)}
    for part in ("query", "key", "value"):
        shapes |= dense(ATTENTION + part, depth, width, 16, width // 16, outputs=2, stacked=1)
    shapes |= dense(ATTENTION + "out", depth, 16, width // 16, width, stacked=1)
    shapes |= dense(BLOCK + "MlpBlock_0/Dense_0", depth, width, mlp, stacked=1)
    return shapes | dense(BLOCK + "MlpBlock_0/Dense_1", depth, mlp, width, stacked=1)


def gemma_shapes(end, width, mlp, adaptive, rank):
    shapes = {}
    for name, lora, shape in [
        (f"attn/q_einsum{end}/w", f"attn/q_einsum{end}/lora", (TINY.heads, width, TINY.head_dim)),
        (f"attn/kv_einsum{end}/w", f"attn/kv_einsum{end}/lora", (2, 1, width, TINY.head_dim)),
        (
            f"attn/attn_vec_einsum{end}/w",
            f"attn/attn_vec_einsum{end}/lora",
            (TINY.heads, TINY.head_dim, width),
        ),
        (f"mlp{end}/gating_einsum", f"mlp{end}/gating_einsum_lora", (2, width, mlp)),
        (f"mlp{end}/linear", f"mlp{end}/linear_lora", (mlp, width)),
    ]:
        shapes[LAYERS + name] = (TINY.layers, *shape)
        if rank:
            shapes[f"{LAYERS}{lora}_a"] = (TINY.layers, *shape[:-1], rank)
            shapes[f"{LAYERS}{lora}_b"] = (TINY.layers, *shape[:-2], rank, shape[-1])
    for name in (f"{LAYERS}pre_attention_norm", f"{LAYERS}pre_ffw_norm", "PaliGemma/llm/final_norm"):
        stack = (TINY.layers,) if name.startswith(LAYERS) else ()
        adaptive_norm = dense(f"{name}{end}/Dense_0", *stack, width, 3 * width, stacked=len(stack))
        shapes |= adaptive_norm if adaptive else {f"{name}{end}/scale": (*stack, width)}
    return shapes


def parameters(kind, ranks):
    width = TINY.expert_width
    shapes = vision_shapes() | {"PaliGemma/llm/embedder/input_embedding": (TINY.vocab, TINY.width)}
    shapes |= gemma_shapes("", TINY.width, TINY.mlp, False, ranks[0])
    shapes |= gemma_shapes("_1", width, TINY.expert_mlp, kind == "pi05", ranks[1])
    shapes |= dense("action_in_proj", PADDED, width) | dense("action_out_proj", width, PADDED)
    if kind == "pi05":
        shapes |= dense("time_mlp_in", width, width) | dense("time_mlp_out", width, width)
    else:
        shapes |= dense("state_proj", PADDED, width) | dense("action_time_mlp_in", 2 * width, width)
        shapes |= dense("action_time_mlp_out", width, width)
    return {name: generator(name).normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


def python(*arguments):
    command, env = [sys.executable, *arguments], os.environ | {"JAX_PLATFORMS": "cpu"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def save(folder, arrays, ending=""):
    """The folder also gets statistics and a tokenizer."""
    (openpi_checkpoint(folder, "pi0", "droid") / "model.safetensors").unlink()
    np.savez(folder / "all.npz", **{name + ending: values for name, values in arrays.items()})
    assert python("-c", SAVE, folder / "all.npz", folder / "params").returncode == 0
    return folder


def check_gemma(p, ours, end, target, layer):
    """openpi applies the factors one after the other, by these equations."""

    def theirs(name, lora, x, equations):
        whole, first, second = equations.split()
        result = np.einsum(whole, x, p[LAYERS + name][layer])
        if f"{LAYERS}{lora}_a" not in p:
            return result
        return result + np.einsum(
            second, np.einsum(first, x, p[f"{LAYERS}{lora}_a"][layer]), p[f"{LAYERS}{lora}_b"][layer]
        )

    def same(modules, x, wanted):
        got = [ours[f"{target}layers.{layer}.{module}_proj.weight"] @ x.ravel() for module in modules]
        np.testing.assert_allclose(np.ravel(got), wanted.ravel(), atol=1e-5)

    mlp, width = p[f"{LAYERS}mlp{end}/linear"].shape[1:]
    x, wide, heads = (generator("x").normal(size=size) for size in (width, mlp, (TINY.heads, TINY.head_dim)))
    q, kv, out = (f"attn/{part}_einsum{end}/" for part in ("q", "kv", "attn_vec"))
    same(["self_attn.q"], x, theirs(q + "w", q + "lora", x, "D,NDH->NH D,NDL->NL NL,NLH->NH"))
    same(
        ["self_attn.k", "self_attn.v"],
        x,
        theirs(kv + "w", kv + "lora", x, "D,TKDH->TKH D,TKDL->TKL TKL,TKLH->TKH"),
    )
    same(["self_attn.o"], heads, theirs(out + "w", out + "lora", heads, "NH,NHD->D NH,NHL->L L,NLD->D"))
    gating, down = f"mlp{end}/gating_einsum", f"mlp{end}/linear"
    same(["mlp.gate", "mlp.up"], x, theirs(gating, gating + "_lora", x, "D,TDF->TF D,TDL->TL TL,TLF->TF"))
    same(["mlp.down"], wide, theirs(down, down + "_lora", wide, "F,FD->D F,FL->L L,LD->D"))


def check_vision(p, ours):
    patch, x = generator("patch").normal(size=(14, 14, 3)), generator("x").normal(size=TINY.vision_width)
    layer = VISION + "encoder.layers.1.self_attn."
    for got, wanted in [
        (
            np.einsum("hwc,ochw->o", patch, ours[VISION + "embeddings.patch_embedding.weight"]),
            np.einsum("hwc,hwco->o", patch, p["PaliGemma/img/embedding/kernel"]),
        ),
        (ours[layer + "k_proj.weight"] @ x, np.einsum("D,DNH->NH", x, p[ATTENTION + "key/kernel"][1])),
        (
            ours[layer + "out_proj.weight"] @ x,
            np.einsum("NH,NHD->D", x.reshape(16, -1), p[ATTENTION + "out/kernel"][1]),
        ),
    ]:
        np.testing.assert_allclose(got, wanted.ravel(), atol=1e-5)


@pytest.mark.parametrize(("kind", "ranks", "ending"), [("pi0", (0, 0), ""), ("pi05", (16, 32), "/value")])
def test_an_export_keeps_lora_and_statistics(tmp_path, kind, ranks, ending):
    from ratoon import Policy

    arrays, out = parameters(kind, ranks), tmp_path / "out"
    folder = save(tmp_path / "orbax", arrays, ending)
    run = python(SCRIPT, folder, out)
    assert run.returncode == 0, run.stderr

    ours = load_file(out / "model.safetensors")
    shapes = {name: shape for name, shape in tensor_shapes(kind).items() if "lm_head" not in name}
    assert {name: values.shape for name, values in ours.items()} == shapes
    check_vision(arrays, ours)
    for layer in range(TINY.layers):
        check_gemma(arrays, ours, "", LANGUAGE, layer)
        check_gemma(arrays, ours, "_1", EXPERT, layer)
    statistics = "assets/droid/norm_stats.json"
    assert json.loads((out / statistics).read_text()) == json.loads((folder / statistics).read_text())
    assert (
        Policy.from_pretrained(out, preset=f"{kind}_droid", tokenizer=folder / "tokenizer.model").action_size
        == 8
    )
    assert "is not an empty folder" in python(SCRIPT, folder, out).stderr


def test_pi0_fast_has_no_expert_to_export(ratoon, tmp_path):
    arrays = {
        name: values for name, values in parameters("pi0", (16, 0)).items() if name.startswith("PaliGemma/")
    }
    expert = gemma_shapes("_1", TINY.expert_width, TINY.expert_mlp, False, 0)
    arrays, out = {name: values for name, values in arrays.items() if name not in expert}, tmp_path / "out"
    assert python(SCRIPT, save(tmp_path / "orbax", arrays), out).returncode == 0
    ours = load_file(out / "model.safetensors")
    assert set(ours) == {name for name in tensor_shapes("pi0") if ".paligemma.model." in name}
    check_gemma(arrays, ours, "", LANGUAGE, 0)
    assert "is a robot policy" in ratoon("generate", "--model", out, "--prompt", "a").stderr


def test_nothing_is_guessed_or_dropped(tmp_path):
    folder = save(tmp_path / "orbax", parameters("pi0", (4, 0)) | {"value_head/kernel": np.ones(2)})
    assert "give --lora-scale" in python(SCRIPT, folder, tmp_path / "out").stderr
    run = python(SCRIPT, folder, tmp_path / "out", "--lora-scale", "1", "1")
    assert (run.returncode, "would be lost: value_head/kernel" in run.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
    assert "must be finite" in python(SCRIPT, folder, tmp_path / "out", "--lora-scale", "nan", "1").stderr


def test_a_scale_and_a_precision(tmp_path):
    import torch
    from safetensors.torch import load_file as load_tensors

    arrays, out = parameters("pi0", (4, 4)), tmp_path / "out"
    folder = save(tmp_path / "orbax", arrays)
    assert python(SCRIPT, folder, out, "--lora-scale", "2", "0.5").returncode == 0
    scaled = {
        name: values * (0.5 if "einsum_1" in name else 2) if name.endswith("/lora_a") else values
        for name, values in arrays.items()
    }
    ours = load_file(out / "model.safetensors")
    check_gemma(scaled, ours, "", LANGUAGE, 0)
    check_gemma(scaled, ours, "_1", EXPERT, 0)
    assert (out / "model.safetensors").stat().st_mode == (out / "config.json").stat().st_mode

    flags = "--lora-scale", "2", "0.5", "--precision", "bfloat16"
    assert python(SCRIPT, folder, tmp_path / "narrow", *flags).returncode == 0
    for name, values in load_tensors(tmp_path / "narrow/model.safetensors").items():
        assert torch.equal(values, torch.tensor(ours[name]).bfloat16()), name
