"""Tiny Pi0 and Pi0.5 folders, laid out as by LeRobot and openpi. Each parameter has a seed of its own.

`kind` is "pi0" or "pi05" throughout.
"""

import json
import math
import zlib
from dataclasses import dataclass

import numpy as np
from pi_tokenizer import PIECES, write_tokenizer
from safetensors.numpy import load_file, save_file

PALIGEMMA = "paligemma_with_expert.paligemma."
VISION = PALIGEMMA + "model.vision_tower.vision_model."
LANGUAGE = PALIGEMMA + "model.language_model."
EXPERT = "paligemma_with_expert.gemma_expert.model."
EMBEDDING, TIED_HEAD = LANGUAGE + "embed_tokens.weight", PALIGEMMA + "lm_head.weight"
SIDE, PATCH, PADDED = 224, 14, 32
CAMERAS = ("observation.images.top", "observation.images.wrist")
# The folder of each robot's statistics under assets/, and the sizes of its state and action.
ROBOTS = {
    "libero": ("physical-intelligence/libero", 8, 7),
    "droid": ("droid", 8, 8),
    "aloha": ("trossen", 14, 14),
}


@dataclass(frozen=True)
class Sizes:
    """They differ where they can, so that one cannot stand in for another."""

    vision_layers: int = 2
    vision_width: int = 128
    vision_mlp: int = 144
    layers: int = 3
    heads: int = 4
    head_dim: int = 32
    width: int = 96
    mlp: int = 160
    expert_width: int = 48
    expert_mlp: int = 80
    vocab: int = 16 * math.ceil(len(PIECES) / 16)


TINY = Sizes()


def generator(name, seed=0):
    """RandomState, unlike Generator, gives the same numbers in every version of NumPy."""
    return np.random.RandomState([seed, zlib.crc32(name.encode())])


def affine(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def vision_shapes(sizes):
    width = sizes.vision_width
    shapes = affine("embeddings.patch_embedding", width, 3, PATCH, PATCH) | affine("post_layernorm", width)
    shapes["embeddings.position_embedding.weight"] = ((SIDE // PATCH) ** 2, width)
    for index in range(sizes.vision_layers):
        layer = f"encoder.layers.{index}."
        shapes |= affine(layer + "layer_norm1", width) | affine(layer + "layer_norm2", width)
        for part in ("q", "k", "v", "out"):
            shapes |= affine(f"{layer}self_attn.{part}_proj", width, width)
        shapes |= affine(layer + "mlp.fc1", sizes.vision_mlp, width)
        shapes |= affine(layer + "mlp.fc2", width, sizes.vision_mlp)
    return {VISION + name: shape for name, shape in shapes.items()}


def gemma_shapes(prefix, sizes, width, mlp, adaptive):
    def norm(name):
        return affine(f"{name}.dense", 3 * width, width) if adaptive else {f"{name}.weight": (width,)}

    shapes = norm(prefix + "norm")
    for index in range(sizes.layers):
        layer = f"{prefix}layers.{index}."
        shapes |= norm(layer + "input_layernorm") | norm(layer + "post_attention_layernorm")
        shapes |= {
            layer + "self_attn.q_proj.weight": (sizes.heads * sizes.head_dim, width),
            layer + "self_attn.k_proj.weight": (sizes.head_dim, width),
            layer + "self_attn.v_proj.weight": (sizes.head_dim, width),
            layer + "self_attn.o_proj.weight": (width, sizes.heads * sizes.head_dim),
            layer + "mlp.gate_proj.weight": (mlp, width),
            layer + "mlp.up_proj.weight": (mlp, width),
            layer + "mlp.down_proj.weight": (width, mlp),
        }
    return shapes


def tensor_shapes(kind, sizes=TINY):
    """Every parameter, by openpi's PyTorch name."""
    adaptive, width = {"pi0": False, "pi05": True}[kind], sizes.expert_width
    shapes = vision_shapes(sizes)
    shapes |= affine(PALIGEMMA + "model.multi_modal_projector.linear", sizes.width, sizes.vision_width)
    shapes |= dict.fromkeys([EMBEDDING, TIED_HEAD], (sizes.vocab, sizes.width))
    shapes |= gemma_shapes(LANGUAGE, sizes, sizes.width, sizes.mlp, adaptive=False)
    shapes |= gemma_shapes(EXPERT, sizes, width, sizes.expert_mlp, adaptive)
    shapes["paligemma_with_expert.gemma_expert.lm_head.weight"] = (sizes.vocab, width)
    shapes |= affine("action_in_proj", width, PADDED) | affine("action_out_proj", PADDED, width)
    if adaptive:
        return shapes | affine("time_mlp_in", width, width) | affine("time_mlp_out", width, width)
    shapes |= affine("state_proj", width, PADDED)
    return (
        shapes | affine("action_time_mlp_in", width, 2 * width) | affine("action_time_mlp_out", width, width)
    )


def draw(name, shape, seed=0):
    """One parameter. None is left at its neutral value, which would hide a mistake in its use."""
    name = name.removeprefix("model.")
    values = generator(name, seed).standard_normal(shape)
    if len(shape) > 1:
        return (values / math.sqrt(math.prod(shape[1:]))).astype(np.float32)
    is_layer_norm = name.startswith(VISION) and name.endswith("weight")
    return (is_layer_norm + 0.2 * values).astype(np.float32)


def seeded_tensors(kind, seed=0, sizes=TINY):
    tensors = {name: draw(name, shape, seed) for name, shape in tensor_shapes(kind, sizes).items()}
    return tensors | {TIED_HEAD: tensors[EMBEDDING].copy()}


def seeded_statistics(name, size, seed=0):
    """Every statistic that LeRobot keeps. Numbers from -1 to 1 lie between each column's q01 and q99."""
    random = generator(name, seed)
    statistics = {"mean": random.uniform(-0.3, 0.3, size), "std": random.uniform(0.4, 0.9, size)}
    for low, high, reach in [("q10", "q90", 0.6), ("q01", "q99", 1.0), ("min", "max", 1.5)]:
        statistics[low] = -random.uniform(reach, reach + 0.4, size)
        statistics[high] = random.uniform(reach, reach + 0.4, size)
    return {key: values.astype(np.float32) for key, values in statistics.items()}


def seeded_frame(name, height, width, seed=0):
    """Blocks of colour under noise, so that both a patch's place and the resizing filter matter."""
    random = generator(name, seed)
    blocks = random.randint(0, 192, (height // 24 + 1, width // 24 + 1, 3))
    coarse = blocks.repeat(24, axis=0).repeat(24, axis=1)[:height, :width]
    return (coarse + random.randint(0, 64, (height, width, 3))).astype(np.uint8)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))


def edit_tensors(path, change):
    tensors = load_file(path)
    change(tensors)
    path.unlink()  # it may be a link to another test's
    save_file(tensors, path)


def openpi_checkpoint(folder, kind, robot, seed=0, sizes=TINY, chunk_length=None):
    """`robot` is a key of ROBOTS, or a value like theirs. It suits the preset f"{kind}_{robot}"."""
    asset, state_size, action_size = ROBOTS.get(robot, robot)
    of_presets = {("pi05", "libero"): 10, ("pi0", "droid"): 10, ("pi05", "droid"): 15}
    config = {
        "action_dim": PADDED,
        "action_horizon": chunk_length or of_presets.get((kind, robot), 50),
        "paligemma_variant": "gemma_2b",
        "action_expert_variant": "gemma_300m",
        "precision": "float32",
    }
    write_json(folder / "config.json", config)
    norm_stats = {}
    for name, size in [("state", state_size), ("actions", action_size)]:
        statistics = seeded_statistics(name, size, seed)
        norm_stats[name] = {key: statistics[key].tolist() for key in ("mean", "std", "q01", "q99")}
    write_json(folder / "assets" / asset / "norm_stats.json", {"norm_stats": norm_stats})
    tensors = seeded_tensors(kind, seed, sizes)
    del tensors[EMBEDDING]  # of two tied tensors, safetensors keeps the first by name
    save_file(tensors, folder / "model.safetensors")
    write_tokenizer(folder)
    return folder


def write_pipeline(folder, name, steps, statistics):
    entries = []
    for index, (step, config) in enumerate(steps):
        entries.append({"registry_name": step, "config": config})
        if step.endswith("normalizer_processor"):
            entries[-1]["state_file"] = f"{name}_step_{index}_{step}.safetensors"
            save_file(statistics, folder / entries[-1]["state_file"])
    write_json(folder / f"{name}.json", {"name": name, "steps": entries})


def write_pipelines(folder, config, seed):
    features = config["input_features"] | config["output_features"]
    statistics = {
        f"{name}.{key}": values
        for name in ("observation.state", "action")
        for key, values in seeded_statistics(name, features[name]["shape"][0], seed).items()
    }
    scaling = {"eps": 1e-8, "features": features, "norm_map": config["normalization_mapping"]}
    is_relative = {"enabled": config["use_relative_actions"]}
    joints = {"exclude_joints": ["gripper"], "action_names": config["action_feature_names"]}
    tokenizing = {
        "max_length": config["tokenizer_max_length"],
        "task_key": "task",
        "padding_side": "right",
        "padding": "max_length",
        "truncation": True,
        "tokenizer_name": "google/paligemma-3b-pt-224",
    }
    device = ("device_processor", {"device": "cpu", "float_dtype": None})
    numbers = [("relative_actions_processor", is_relative | joints), ("normalizer_processor", scaling)]
    text = [("tokenizer_processor", tokenizing), device]
    steps = [("rename_observations_processor", {"rename_map": {}}), ("to_batch_processor", {})]
    if config["type"] == "pi0":
        steps += [("pi0_new_line_processor", {}), *text, *numbers]
    else:
        steps += [*numbers, ("pi05_prepare_state_tokenizer_processor_step", {}), *text]
    write_pipeline(folder, "policy_preprocessor", steps, statistics)
    unscaling = ("unnormalizer_processor", scaling | {"features": config["output_features"]})
    steps = [unscaling, ("absolute_actions_processor", is_relative), device]
    write_pipeline(folder, "policy_postprocessor", steps, statistics)


def lerobot_checkpoint(
    folder,
    kind,
    cameras=CAMERAS,
    state_size=6,
    action_size=6,
    chunk_length=10,
    steps=10,
    normalization=None,
    relative=False,
    seed=0,
    sizes=TINY,
):
    """`normalization` is a mode such as "MIN_MAX". With `relative`, only the last column is absolute."""
    mode = normalization or {"pi0": "MEAN_STD", "pi05": "QUANTILES"}[kind]
    images = {name: {"type": "VISUAL", "shape": [3, 480, 640]} for name in cameras}
    config = {
        "type": kind,
        "n_obs_steps": 1,
        "input_features": images | {"observation.state": {"type": "STATE", "shape": [state_size]}},
        "output_features": {"action": {"type": "ACTION", "shape": [action_size]}},
        "use_peft": False,
        "paligemma_variant": "gemma_2b",
        "action_expert_variant": "gemma_300m",
        "dtype": "float32",
        "chunk_size": chunk_length,
        "n_action_steps": chunk_length,
        "max_state_dim": PADDED,
        "max_action_dim": PADDED,
        "num_inference_steps": steps,
        "min_period": 0.004,
        "max_period": 4.0,
        "use_relative_actions": relative,
        "relative_exclude_joints": ["gripper"],
        "action_feature_names": [f"joint_{index}.pos" for index in range(action_size - 1)] + ["gripper.pos"],
        "rtc_config": None,
        "image_resolution": [SIDE, SIDE],
        "empty_cameras": 0,
        "tokenizer_max_length": {"pi0": 48, "pi05": 200}[kind],
        "normalization_mapping": {"VISUAL": "IDENTITY", "STATE": mode, "ACTION": mode},
    }
    write_json(folder / "config.json", config)
    write_pipelines(folder, config, seed)
    tensors = seeded_tensors(kind, seed, sizes)
    save_file({f"model.{name}": values for name, values in tensors.items()}, folder / "model.safetensors")
    write_tokenizer(folder)
    return folder
