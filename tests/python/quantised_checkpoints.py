"""Quantised checkpoints, each with a twin that holds the numbers that it stands for.

A layout takes a float32 matrix, and gives its tensors by the last part of their names, and those numbers.
"""

import json
import re
import shutil

from reference import load


def read_tensors(folder):
    from safetensors.torch import load_file

    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def write_checkpoint(source, folder, tensors, **settings):
    """A copy of `source` with other tensors. `settings` go to its config."""
    from safetensors.torch import save_file

    folder.mkdir(parents=True)
    for file in source.iterdir():
        if "safetensors" not in file.name:
            shutil.copyfile(file, folder / file.name)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    save_file(tensors, folder / "model.safetensors")
    return folder


def plain(weight):
    return {"weight": weight.bfloat16()}, weight.bfloat16().float()


def fp8(height=None, width=None, name="weight_scale", shape=lambda scale: scale, dtype="float32"):
    """A scale for each `height` rows by `width` inputs. None stands for all."""

    def layout(weight):
        import torch

        block = (height or weight.shape[0], width or weight.shape[1])
        peaks = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)[0]
        scale = (peaks / 448).to(getattr(torch, dtype))
        spread = torch.kron(scale.float(), torch.ones(block))[: weight.shape[0], : weight.shape[1]]
        codes = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        return {"weight": codes, name: shape(scale)}, codes.float() * spread

    return layout


qwen_blocks = fp8(128, 128, "weight_scale_inv", dtype="bfloat16")
modelopt_blocks = fp8(128, 128, shape=lambda scale: scale[:, None, :, None])
modelopt_rows = fp8(1, shape=lambda scale: scale.flatten())


def modelopt_tensor(weight):
    tensors, values = fp8(shape=lambda scale: scale.reshape(()))(weight)
    return tensors | {"input_scale": weight.new_tensor(0.01)}, values


def modelopt_nvfp4(weight):
    import torch

    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    levels = torch.cat([levels, -levels])
    groups = weight.unflatten(1, (-1, 16))
    whole = weight.abs().max() / (448 * 6)
    scales = (groups.abs().amax(-1) / (6 * whole)).to(torch.float8_e4m3fn)
    steps = scales.float()[..., None] * whole
    codes = torch.bucketize((groups / steps).abs(), (levels[:7] + levels[1:8]) / 2) + 8 * (groups < 0)
    pairs = codes.flatten(1).to(torch.uint8)
    tensors = {"weight": pairs[:, ::2] | pairs[:, 1::2] << 4, "weight_scale": scales, "weight_scale_2": whole}
    return tensors, (levels[codes] * steps).flatten(1)


def packed_nvfp4(weight):
    """The layout of compressed-tensors, for where that package is missing."""
    tensors, values = modelopt_nvfp4(weight)
    tensors["weight_packed"] = tensors.pop("weight")
    tensors["weight_global_scale"] = 1 / tensors.pop("weight_scale_2").reshape(1)
    return tensors, values


def quantise(tensors, layouts):
    """The stored tensors and their twins. A matrix takes the first layout whose pattern its name has."""
    stored, twin = {}, dict(tensors)
    for name, tensor in tensors.items():
        layout = next((layout for pattern, layout in layouts.items() if re.search(pattern, name)), None)
        if layout and tensor.ndim == 2:
            parts, twin[name] = layout(tensor.float())
            stored |= {name.removesuffix("weight") + part: data.contiguous() for part, data in parts.items()}
        else:
            stored[name] = tensor
    return stored, twin


def write_with_compressed_tensors(source, folder, groups):
    """Has that package write `folder`, with a preset scheme for each list of targets. Returns the twin."""
    import torch
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model, twin = load(source).requires_grad_(False), load(source).requires_grad_(False)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups), show_progress=False)
    for name, module in model.named_modules():
        if not hasattr(module, "weight_scale"):
            continue
        args, weight = module.quantization_scheme.weights, module.weight
        rows, inputs = weight.shape
        block = args.block_structure or (rows if args.strategy == "tensor" else 1, args.group_size or inputs)
        peaks = torch.nn.functional.max_pool2d(weight.abs()[None], block, ceil_mode=True)[0]
        whole = None
        if hasattr(module, "weight_global_scale"):
            whole = module.weight_global_scale.copy_(generate_gparam(-peaks.max(), peaks.max()))
        scale, _ = calculate_qparams(-peaks, peaks, args, whole)
        module.weight_scale.copy_(scale.reshape(module.weight_scale.shape))
        values = fake_quantize(weight, module.weight_scale, None, args, global_scale=whole)
        twin.get_submodule(name).weight.copy_(values)

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    shutil.copytree(source, folder)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return twin
