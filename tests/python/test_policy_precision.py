"""What bfloat16 and FP8 cost a policy, against what they cost PyTorch. A GPU runs the full size."""

import json
import shutil

import fast_cases
import fast_checkpoints
import groot_checkpoints
import groot_reference
import numpy as np
import pi06_reference
import pytest
import torch
from pi_checkpoints import (
    EMBEDDING,
    PADDED,
    PALIGEMMA,
    TIED_HEAD,
    TINY,
    VISION,
    Sizes,
    generator,
    openpi_checkpoint,
    seeded_frame,
    tensor_shapes,
    write_json,
)
from pi_probe import relative_error, trace
from pi_reference import Reference
from reference import require_device
from safetensors.torch import save_file

FULL = Sizes(27, 1152, 4304, 18, 8, 256, 2048, 16384, 1024, 4096, 257152)
FRAMES = {name: seeded_frame(name, 480, 640) for name in ("cam_high", "cam_left_wrist", "cam_right_wrist")}


PI06_FULL = pi06_reference.CONFIG | {
    "text_config": {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "vision_config": pi06_reference.CONFIG["vision_config"]
    | {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16},
    "expert_config": {"hidden_size": 1024, "intermediate_size": 4096},
    "action_width": 32,
    "flow_steps": 5,
}


@pytest.fixture(params=["cpu", "cuda"])
def device(ratoon, request):
    require_device(ratoon, request.param)
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    torch.manual_seed(0)
    # cuDNN would round the exact reference's convolutions to TF32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param
    torch.cuda.empty_cache()


def drawn(shape, device, neutral=0, inputs=None):
    """As pi_checkpoints.draw, which is too slow for billions."""
    values = torch.randn(shape, device=device)
    scaled = values / (inputs or values[0].numel()) ** 0.5 if len(shape) > 1 else neutral + 0.2 * values
    return scaled.bfloat16()


def drawn_tensors(kind, sizes, device):
    return {
        name: drawn(shape, device, name.startswith(VISION) and name.endswith("weight"))
        for name, shape in tensor_shapes(kind, sizes).items()
    }


def set_type(module, dtype):
    """As Transformers loads a model, which leaves RoPE's frequencies in float32."""
    for parameter in module.parameters():
        parameter.data = parameter.data.to(dtype)
    return module


def assert_within(most, name, ours, simulated, exact):
    errors = {
        stage: (relative_error(ours[stage], wanted), relative_error(simulated[stage], wanted))
        for stage, wanted in exact.items()
    }
    for stage, (error, floor) in errors.items():
        print(f"{name} {stage}: {error:.5f}, and PyTorch {floor:.5f}")
    assert all(0 < error <= most * floor for error, floor in errors.values()), errors


@pytest.mark.parametrize("kind", ["pi0", "pi05"])
def test_pi(build, tmp_path, kind, device):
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
    assert_within(2, f"{kind} bf16", in_bf16, theirs(torch.bfloat16), exact)
    # Only a GPU rounds a product's activations to FP8.
    simulated = theirs(torch.bfloat16, "weights" if device == "cpu" else "both")
    assert_within(1.5, f"{kind} fp8", in_fp8, simulated, exact)


def test_pi0_fast(build, tmp_path, device):
    folder = shutil.copytree(fast_cases.RECORDINGS / "lerobot", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", config | {"max_decoding_steps": fast_cases.STEPS})
    fast_checkpoints.fill(folder, fast_cases.SHAPE)
    tensors = drawn_tensors("pi0", fast_checkpoints.SIZES if device == "cpu" else FULL, device)
    tensors = {name: tensors[name] for name in tensors if name.startswith(PALIGEMMA) and name != EMBEDDING}
    save_file(tensors, folder / "model.safetensors")
    ours = trace(build, tmp_path, folder, *fast_cases.observe(), "fold", np.zeros(0), device, bfloat16=True)
    shutil.rmtree(folder)

    reply = ours["logits"].reshape(-1, len(tensors[TIED_HEAD])).argmax(1)[:-1].tolist()
    narrow, exact = (
        {"logits": Reference(tensors, device, dtype).logits(ours["pixels"], ours["tokens"], reply)}
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert_within(2, "pi0-fast", ours, narrow, exact)


def test_the_shape_of_pi06(build, tmp_path, device):
    config = pi06_reference.CONFIG if device == "cpu" else PI06_FULL
    with torch.device(device):
        reference = pi06_reference.Pi06(config, lambda _, shape: drawn(shape, device))
    preset = pi06_reference.PRESET | {"cameras": list(FRAMES), "chunk_length": 50}
    folder = set_type(reference, torch.bfloat16).save(tmp_path / "model", preset)
    noise = generator("noise").standard_normal((50, config["action_width"]))
    ours = trace(build, tmp_path, folder, FRAMES, np.linspace(-1, 1, 6), "fold", noise, device, bfloat16=True)
    shutil.rmtree(folder)

    def theirs(dtype):
        stages = set_type(reference, dtype).trace(
            ours["pixels"].reshape(-1, 448, 448, 3), ours["tokens"], noise
        )
        return {name: torch.stack(parts).float().flatten().cpu().numpy() for name, parts in stages.items()}

    assert_within(2, "pi06", ours, theirs(torch.bfloat16), theirs(torch.float32))


@pytest.mark.parametrize(("version", "grid"), [("n17", (8, 11)), ("n16", (9, 12))])
def test_groot(build, tmp_path, version, grid, device):
    *sizes, config = groot_reference.TINY[version] if device == "cpu" else groot_reference.full_size(version)
    with torch.device(device):
        reference = set_type(groot_reference.Groot(*sizes, config), torch.bfloat16)
    for name, values in reference.state_dict().items():
        inputs = values.shape[1] if name.endswith(".W") else None
        values.copy_(drawn(values.shape, device, name.endswith("weight"), inputs))
    folder = groot_checkpoints.write_small_files(tmp_path / "model", version)
    write_json(folder / "config.json", config)
    save_file(reference.state_dict(), folder / "model.safetensors")

    robot, width = groot_checkpoints.HUMANOID, config["max_action_dim"]
    noise = generator("noise").standard_normal((config["action_horizon"], width)).astype(np.float32)
    seen = dict(zip(robot.cameras, FRAMES.values(), strict=True)), np.linspace(-1, 1, 9), "open the bowl"
    ours = trace(build, tmp_path, folder, *seen, noise, device, embodiment="humanoid", bfloat16=True)
    shutil.rmtree(folder)
    padded = len(ours["chunk"]) // len(noise)
    ours |= {stage: ours[stage].reshape(-1, padded)[:, :width].ravel() for stage in ("velocities", "chunk")}
    narrow, exact = (
        set_type(reference, dtype).trace(ours, noise, grid, robot.slot)
        for dtype in (torch.bfloat16, torch.float32)
    )
    assert_within(2, version, ours, narrow, exact)
