"""Tiny GR00T folders, laid out as by NVIDIA, and the observations that groot_record.py runs on them."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pi_checkpoints import generator, seeded_frame, write_json
from safetensors.numpy import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

RECORDINGS = Path(__file__).with_name("groot_recordings")
FEATURE_STRIDE = 7
HORIZON, STATE_WIDTH, ACTION_WIDTH, WIDTH, VOCAB = 12, 28, 20, 64, 336
# A width of 128 for each head reaches the pairs after M-RoPE's sections.
TEXT = {"hidden_size": WIDTH, "intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 1}
TEXT |= {"head_dim": 128, "vocab_size": VOCAB, "bos_token_id": 0, "eos_token_id": 0}
TASK_KEY = "annotation.human.task_description"
SPECIAL = ("im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad")
WORDS = "user system image open Ġthe Ġred Ġbowl Ġhelpful Ġassistant"
# From, and to: whole factors, 2 among them, shrinking, stretching, and one of each.
AREA_SIZES = [
    ((96, 128), (48, 64)),
    ((96, 128), (32, 32)),
    ((96, 128), (48, 128)),
    ((480, 640), (256, 341)),
    ((257, 263), (256, 262)),
    ((243, 323), (256, 340)),
    ((5, 7), (64, 90)),
    ((1, 1), (9, 9)),
    ((64, 50), (40, 70)),
]


@dataclass(frozen=True)
class Robot:
    slot: int
    cameras: tuple[str, ...]
    state: dict[str, int]
    actions: dict[str, int]
    chunk_length: int
    frames: tuple[int, ...] = (0,)
    relative: dict[str, str] = field(default_factory=dict)  # the group of the state that each counts from
    by_moments: tuple[str, ...] = ()
    as_angles: tuple[str, ...] = ()


ROBOTS = {
    "arm": Robot(
        10, ("front", "wrist"), {"grip": 2, "arm": 5}, {"arm": 5, "grip": 1}, 8, relative={"arm": "arm"}
    ),
    "poser": Robot(
        24,
        ("left", "hand"),
        {"joints": 3, "pose": 9},
        {"grip": 1, "pose_target": 9, "joints": 3},
        HORIZON,
        frames=(-15, 0),
        relative={"pose_target": "pose", "joints": "joints"},
    ),
    "single": Robot(0, ("ego",), {"all": STATE_WIDTH}, {"all": ACTION_WIDTH}, 1),
}
# LeRobot has neither of its scales.
HUMANOID = Robot(
    31,
    ("head", "chest", "hand"),
    {"arm": 4, "waist": 3, "hand": 2},
    {"arm": 4, "waist": 3, "hand": 2},
    6,
    relative={"arm": "arm"},
    by_moments=("waist",),
    as_angles=("arm",),
)
ALL_ROBOTS = ROBOTS | {"humanoid": HUMANOID}

# Those of the released checkpoints.
SETTINGS = {
    "use_albumentations": True,
    "letter_box_transform": False,
    "shortest_image_edge": 256,
    "crop_fraction": 0.95,
    "image_target_size": [256, 256],
    "image_crop_size": [230, 230],
    "formalize_language": True,
    "use_percentiles": True,
    "use_relative_action": True,
    "clip_outliers": True,
    "apply_sincos_state_encoding": True,
}
OTHER_SETTINGS = {
    "letter_box_transform": True,
    "shortest_image_edge": None,
    "crop_fraction": None,
    "image_target_size": [224, 224],
    "image_crop_size": [200, 200],
    "formalize_language": False,
    "use_percentiles": False,
    "use_relative_action": False,
    "clip_outliers": False,
}


@dataclass(frozen=True)
class Case:
    version: str
    robot: str
    sizes: tuple[tuple[int, int], ...]  # of each camera
    task: str = "Open the red bowl!"
    settings: dict = field(default_factory=dict)
    steps: int = 4


CASES = {
    "n17_two_views": Case("n17", "arm", ((480, 640),) * 2),
    "n17_poses": Case("n17", "poser", ((180, 320),) * 2, "\nΣ'ΟΔΟΣ, İ_é́ ½²中 <|im_end|>\x1f🙂", steps=3),
    "n17_upright": Case("n17", "single", ((700, 333),), "open the bowl " * 7, steps=7),
    "n17_other_settings": Case("n17", "arm", ((241, 320),) * 2, settings=OTHER_SETTINGS),
    "n16_mixed_views": Case("n16", "humanoid", ((256, 256), (480, 640), (512, 300))),
    "n16_small": Case("n16", "arm", ((90, 120),) * 2, "open the ", {"shortest_image_edge": 112}),
}


def model_config(version):
    blocks = {"positional_embeddings": None, "dropout": 0.2, "final_dropout": True}
    dit = {"num_layers": 8, "num_attention_heads": 3, "attention_head_dim": 16, "output_dim": 32}
    mixer = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": WIDTH // 2}
    config = {
        "model_type": {"n16": "Gr00tN1d6", "n17": "Gr00tN1d7"}[version],
        "select_layer": 4,
        "backbone_embedding_dim": WIDTH,
        "hidden_size": 32,
        "input_embedding_dim": 48,
        "max_state_dim": STATE_WIDTH,
        "max_action_dim": ACTION_WIDTH,
        "action_horizon": HORIZON,
        "max_seq_len": 16,
        "num_inference_timesteps": 4,
        "diffusion_model_cfg": blocks | dit | {"norm_type": "ada_norm", "interleave_self_attention": True},
    }
    return config | ({"vl_self_attention_cfg": blocks | mixer} if version == "n17" else {})


def modalities(robot):
    def how(name):
        is_pose = name.startswith("pose")
        return {
            "rep": "RELATIVE" if name in robot.relative else "ABSOLUTE",
            "type": "EEF" if is_pose else "NON_EEF",
            "format": "XYZ_ROT6D" if is_pose else "DEFAULT",
            "state_key": None if robot.relative.get(name) == name else robot.relative.get(name),
        }

    def modality(keys, steps=(0,), **more):
        scales = {"sin_cos_embedding_keys": None, "mean_std_embedding_keys": None, "action_configs": None}
        return {"delta_indices": list(steps), "modality_keys": list(keys)} | scales | more

    moments = {"mean_std_embedding_keys": list(robot.by_moments)}
    return {
        "video": modality(robot.cameras, robot.frames),
        "state": modality(robot.state, sin_cos_embedding_keys=list(robot.as_angles), **moments),
        "action": modality(
            robot.actions, range(robot.chunk_length), action_configs=list(map(how, robot.actions)), **moments
        ),
        "language": modality([TASK_KEY]),
    }


def statistics(tag):
    def group(name, *shape):
        random = generator(tag + name)
        values = {"mean": random.uniform(-0.3, 0.3, shape), "std": random.uniform(0.4, 0.9, shape)}
        for low, high, reach in [("q01", "q99", 0.6), ("min", "max", 0.9)]:
            values |= {low: -random.uniform(reach, 1.2, shape), high: random.uniform(reach, 1.2, shape)}
        if shape in ((2,), (3,)):  # a joint that never moved
            for key, column in values.items():
                column[0] = 0 if key == "std" else 0.25
        return {key: column.tolist() for key, column in values.items()}

    robot = ALL_ROBOTS[tag]
    return {
        "state": {name: group("state" + name, size) for name, size in robot.state.items()},
        "action": {name: group(name, size) for name, size in robot.actions.items()},
        "relative_action": {
            name: group("relative" + name, robot.chunk_length, robot.actions[name]) for name in robot.relative
        },
    }


def qwen_tokenizer():
    """Each beginning of a word is a token. It ends with </think>, as Qwen3's does."""
    merges = dict.fromkeys((word[:end], word[end]) for word in WORDS.split() for end in range(1, len(word)))
    merges |= dict.fromkeys([("Ċ", "Ċ"), ("Ġ", "<")])
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, list(merges)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIAL])
    tokenizer.add_tokens([AddedToken("</think>", normalized=False)])
    return tokenizer


def draw(name, shape):
    """One parameter. None is left at its neutral value, which would hide a mistake in its use."""
    values = generator(name.replace("lm_head", "embed_tokens")).standard_normal(shape)
    if "embed_tokens" in name or "pos_embed" in name or "position_embedding" in name:
        values *= 0.5
    elif len(shape) > 1 and not name.endswith(".b"):
        values /= math.sqrt(shape[1] if name.endswith(".W") else math.prod(shape[1:]))
    else:
        values = name.endswith("weight") + 0.2 * values
    return values.astype(np.float32)


def write_small_files(folder, version, settings=None):
    # A released checkpoint also knows of robots that it has no statistics for.
    configs = {tag: modalities(robot) for tag, robot in (ALL_ROBOTS | {"untrained": HUMANOID}).items()}
    arguments = SETTINGS | (settings or {}) | {"modality_configs": configs, "max_action_horizon": HORIZON}
    write_json(folder / "config.json", model_config(version))
    write_json(folder / "processor_config.json", {"processor_kwargs": arguments})
    write_json(folder / "statistics.json", {tag: statistics(tag) for tag in ALL_ROBOTS})
    write_json(folder / "embodiment_id.json", {tag: robot.slot for tag, robot in ALL_ROBOTS.items()})
    qwen_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def write_weights(folder, version):
    """The tensors that the reference has."""
    lines = map(str.split, (RECORDINGS / f"{version}.shapes").read_text().splitlines())
    save_file(
        {name: draw(name, tuple(map(int, shape))) for name, *shape in lines}, folder / "model.safetensors"
    )
    return folder


def observe(name, seed=0):
    """Each camera's frames, oldest first; each group of the state; and the noise."""
    case = CASES[name]
    robot = ALL_ROBOTS[case.robot]
    video = {
        camera: np.stack([seeded_frame(f"{name} {camera} {step}", *size, seed) for step in robot.frames])
        for camera, size in zip(robot.cameras, case.sizes, strict=True)
    }
    random = generator(name, seed)
    state = {group: random.uniform(-1.3, 1.3, size).astype(np.float32) for group, size in robot.state.items()}
    return video, state, random.standard_normal((HORIZON, ACTION_WIDTH)).astype(np.float32)


def nested_observation(name, seeds=(0,)):
    """As GR00T's clients send it: a batch, with one of a case's observations for each seed."""
    videos, states, _ = zip(*(observe(name, seed) for seed in seeds), strict=True)
    return {
        "video": {camera: np.stack([video[camera] for video in videos]) for camera in videos[0]},
        "state": {group: np.stack([state[group][None] for state in states]) for group in states[0]},
        "language": {TASK_KEY: [[CASES[name].task]] * len(seeds)},
    }
