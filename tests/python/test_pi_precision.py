"""What bfloat16 and FP8 cost a policy, against what they cost PyTorch. A GPU runs the full size."""

import shutil

import numpy as np
import pytest
import torch
from pi_checkpoints import (
    PADDED,
    TINY,
    VISION,
    Sizes,
    generator,
    openpi_checkpoint,
    seeded_frame,
    tensor_shapes,
)
from pi_probe import relative_error, trace
from pi_reference import Reference
from reference import require_device
from safetensors.torch import save_file

FULL = Sizes(27, 1152, 4304, 18, 8, 256, 2048, 16384, 1024, 4096, 257152)
FRAMES = {name: seeded_frame(name, 480, 640) for name in ("cam_high", "cam_left_wrist", "cam_right_wrist")}


def drawn_tensors(kind, sizes, device):
    """As pi_checkpoints.draw, which is too slow for billions."""
    random, tensors = torch.Generator(device).manual_seed(0), {}
    for name, shape in tensor_shapes(kind, sizes).items():
        values = torch.randn(shape, generator=random, device=device)
        is_layer_norm = name.startswith(VISION) and name.endswith("weight")
        values = values / values[0].numel() ** 0.5 if len(shape) > 1 else is_layer_norm + 0.2 * values
        tensors[name] = values.bfloat16()
    return tensors


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("kind", ["pi0", "pi05"])
def test_fewer_bits_cost_no_more_than_they_must(ratoon, build, tmp_path, kind, device):
    require_device(ratoon, device)
    folder = openpi_checkpoint(tmp_path / "model", kind, "aloha")
    tensors = drawn_tensors(kind, TINY if device == "cpu" else FULL, device)
    save_file(tensors, folder / "model.safetensors")
    state, noise = generator("state").uniform(0, 1, 14), generator("noise").standard_normal((50, PADDED))
    noise = noise.astype(np.float32)

    def ours(**options):
        arguments = folder, FRAMES, state, "fold the towel", noise, device
        return trace(build, tmp_path, *arguments, preset=f"{kind}_aloha", **options)

    in_bf16, in_fp8 = ours(bfloat16=True), ours(bfloat16=True, fp8=True)
    shutil.rmtree(folder)

    def theirs(*precision):
        inputs = in_bf16["pixels"], in_bf16["tokens"], in_bf16["state"], noise
        return Reference(tensors, device, *precision).trace(*inputs)

    exact = theirs()
    # Only a GPU rounds a product's activations to FP8.
    for name, got, simulated, most in [
        ("bf16", in_bf16, theirs(torch.bfloat16), 2),
        ("fp8", in_fp8, theirs(torch.bfloat16, "weights" if device == "cpu" else "both"), 1.5),
    ]:
        for stage, wanted in exact.items():
            error, floor = relative_error(got[stage], wanted), relative_error(simulated[stage], wanted)
            print(f"{kind} {name} {stage}: {error:.5f}, and PyTorch {floor:.5f}")
            assert 0 < error <= most * floor, (name, stage)
