"""Records what the references make of the cases in groot_checkpoints.py, so that the tests need no LeRobot.

It runs in an environment of its own, with Python 3.12:

    pip install 'lerobot[groot]==0.6.1' protobuf sentencepiece
    python tests/python/groot_record.py

N1.7 is LeRobot's, with its processors. Only the sizes, the tokenizer and its template are ours. N1.6 is
composed here, from Transformers' SigLIP 2 and Qwen3 and LeRobot's action head.
"""

import re
import shutil
import tempfile
import zlib
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import cv2
import groot_checkpoints as tiny
import numpy as np
import torch
import transformers
from groot_reference import holding
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.groot import groot_n1_7, processor_groot
from lerobot.policies.groot.configuration_groot import GrootConfig
from pi_checkpoints import seeded_frame, write_json
from PIL import Image
from safetensors.numpy import save_file
from torch import nn

TEMPLATE = (
    "<|im_start|>user\n{% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{{ '<|im_end|>\\n' }}"
)


def with_drawn_weights(model, name):
    shapes = {key: tuple(values.shape) for key, values in model.state_dict().items() if "lm_head" not in key}
    model.float().load_state_dict(
        {key: torch.tensor(tiny.draw(key, shapes[key])) for key in shapes}, strict=False
    )
    lines = (f"{key} {' '.join(map(str, shape))}\n" for key, shape in sorted(shapes.items()))
    (tiny.RECORDINGS / f"{name}.shapes").write_text("".join(lines))
    return model.eval()


def n17_model():
    config = groot_n1_7._cosmos_reason2_qwen3_vl_config()
    config.text_config.update(tiny.TEXT)
    config.vision_config.update({"depth": 19, "hidden_size": 128, "intermediate_size": 48})
    config.vision_config.update({"out_hidden_size": tiny.WIDTH, "num_position_embeddings": 400})
    for role, token in [("image", "image_pad"), ("video", "video_pad"), ("vision_start", "vision_start")]:
        setattr(config, f"{role}_token_id", tiny.qwen_tokenizer().token_to_id(f"<|{token}|>"))
    with mock.patch.object(groot_n1_7, "_cosmos_reason2_qwen3_vl_config", return_value=config):
        model = groot_n1_7.GR00TN17(
            groot_n1_7.GR00TN17Config(**tiny.model_config("n17")), load_backbone_weights=False
        )
    return with_drawn_weights(model, "n17")


def qwen_processor(_name):
    return transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(
            size={"shortest_edge": 1 << 16, "longest_edge": 1 << 24},
            patch_size=16,
            image_mean=[0.5] * 3,
            image_std=[0.5] * 3,
        ),
        tokenizer=transformers.TokenizersBackend(
            tokenizer_object=tiny.qwen_tokenizer(), pad_token="<|video_pad|>"
        ),
        video_processor=transformers.Qwen3VLVideoProcessor(),
        chat_template=TEMPLATE,
    )


def denoise(head, features, inputs, noise, steps):
    """The head's chunk, and what it and the backbone computed on the way."""
    is_image, rows = features["image_mask"][0], features["backbone_features"][0]
    velocities = []
    head.num_inference_timesteps = steps
    with (
        head.action_decoder.register_forward_hook(lambda _, __, out: velocities.append(out[0, 1:])),
        mock.patch.object(torch, "randn", return_value=torch.tensor(noise)[None]),
    ):
        chunk = head.get_action(features, transformers.BatchFeature(inputs))["action_pred"]
    return {
        "tokens": inputs["input_ids"][0, ~is_image],
        "state": inputs["state"][0, 0],
        "image_features": rows[is_image].flatten()[:: tiny.FEATURE_STRIDE],
        "text_features": rows[~is_image].flatten()[:: tiny.FEATURE_STRIDE],
        "velocities": torch.stack(velocities),
        "chunk": chunk[0],
    }


def checksum(views):
    return np.array([zlib.crc32(b"".join(view.tobytes() for view in views))])


def unpatched(pixel_values, grids):
    """Each view's bytes, from Qwen's patches."""
    for rows, (_, height, width) in zip(pixel_values.split(grids.prod(1).tolist()), grids, strict=True):
        patches = rows.reshape(height // 2, width // 2, 2, 2, 3, 2, 16, 16)[:, :, :, :, :, 0]
        yield (patches.permute(0, 2, 5, 1, 3, 6, 4) * 127.5 + 127.5).round().byte().numpy()


def run_n17(model, name, folder):
    case, (video, state, noise) = tiny.CASES[name], tiny.observe(name)
    action = PolicyFeature(FeatureType.ACTION, (sum(tiny.ROBOTS[case.robot].actions.values()),))
    config = GrootConfig(
        base_model_path=str(tiny.write_small_files(folder, "n17", case.settings)),
        embodiment_tag=case.robot,
        max_state_dim=tiny.STATE_WIDTH,
        max_action_dim=tiny.ACTION_WIDTH,
        output_features={"action": action},
        device="cpu",
    )
    before, after = processor_groot.make_groot_pre_post_processors(config)
    raw = {
        f"observation.images.{key}": torch.tensor(frames).permute(0, 3, 1, 2)[None]
        for key, frames in video.items()
    }
    raw |= {"observation.state": torch.tensor(np.concatenate([*state.values()]))[None], "task": case.task}
    inputs = {key: value for key, value in before(raw).items() if torch.is_tensor(value)}
    record = denoise(model.action_head, model.backbone(inputs), inputs, noise, case.steps)
    record["pixels"] = checksum(unpatched(inputs["pixel_values"], inputs["image_grid_thw"]))
    return record | {"actions": after(record["chunk"][None])[0]}


def n16_model():
    vision = transformers.Siglip2VisionConfig(
        hidden_size=128, intermediate_size=48, num_hidden_layers=2, num_attention_heads=16, patch_size=14
    )
    text = transformers.Qwen3Config(**tiny.TEXT, num_hidden_layers=4, rope_theta=1e6)
    eagle = holding(
        vision_model=transformers.Siglip2VisionModel(vision),
        mlp1=nn.Sequential(
            nn.LayerNorm(512), nn.Linear(512, tiny.WIDTH), nn.GELU(), nn.Linear(tiny.WIDTH, tiny.WIDTH)
        ),
        language_model=transformers.Qwen3ForCausalLM(text),
    )
    config = groot_n1_7.GR00TN17Config(**tiny.model_config("n16"), vl_self_attention_cfg=None)
    model = holding(backbone=holding(model=eagle), action_head=groot_n1_7.GR00TN17ActionHead(config))
    return with_drawn_weights(model, "n16")


def eagle_view(frame, settings):
    keys = ("image_crop_size", "image_target_size", "shortest_image_edge", "crop_fraction")
    view = processor_groot._transform_n1_7_image_for_vlm_albumentations(
        frame, **{key: settings[key] for key in keys}
    )
    return np.array(Image.fromarray(view).resize([round(side / 28) * 28 for side in view.shape[1::-1]]))


def eagle_tokens(eagle, view):
    height, width = view.shape[0] // 14, view.shape[1] // 14
    patches = (torch.tensor(view) / 127.5 - 1).reshape(height, 14, width, 14, 3).transpose(1, 2)
    rows = eagle.vision_model(
        patches.reshape(1, height * width, -1), torch.ones(1, height * width), torch.tensor([[height, width]])
    ).last_hidden_state
    return eagle.mlp1(nn.functional.pixel_unshuffle(rows[0].T.reshape(-1, height, width), 2).flatten(1).T)


def n16_state(tag, state):
    robot, parts = tiny.ALL_ROBOTS[tag], []
    for group, values in state.items():
        known = {key: np.array(row) for key, row in tiny.statistics(tag)["state"][group].items()}
        if group in robot.as_angles:
            parts += [np.sin(values), np.cos(values)]
        elif group in robot.by_moments:
            parts.append(
                np.divide(values - known["mean"], known["std"], values.astype(float), where=known["std"] != 0)
            )
        else:
            span = known["q99"] - known["q01"]
            share = np.divide(values - known["q01"], span, np.full(len(span), 0.5), where=span != 0)
            parts.append(np.clip(2 * share - 1, -1, 1))
    row = np.concatenate(parts).astype(np.float32)
    return torch.tensor(np.pad(row, (0, tiny.STATE_WIDTH - len(row))))[None, None]


def n16_actions(tag, chunk, state):
    robot, parts = tiny.ALL_ROBOTS[tag], []
    columns = np.split(chunk[: robot.chunk_length], np.cumsum([*robot.actions.values()]), axis=1)
    for group, values in zip(robot.actions, columns, strict=False):
        is_relative = group in robot.relative
        known = tiny.statistics(tag)["relative_action" if is_relative else "action"][group]
        low, high = (np.array(known[key]) for key in (("min", "max") if is_relative else ("q01", "q99")))
        if group in robot.by_moments:
            parts.append(np.where(np.array(known["std"]) == 0, values, values * known["std"] + known["mean"]))
        else:
            parts.append(
                (values.clip(-1, 1) + 1) / 2 * (high - low) + low + (state[group] if is_relative else 0)
            )
    return np.concatenate(parts, axis=1)


def run_n16(model, name, _folder):
    case, (video, state, noise) = tiny.CASES[name], tiny.observe(name)
    eagle, tokenizer = model.backbone.model, tiny.qwen_tokenizer()
    tokenizer.add_special_tokens(["<IMG_CONTEXT>", "<img>", "</img>"])
    views = [eagle_view(frames[0], tiny.SETTINGS | case.settings) for frames in video.values()]
    seen = [eagle_tokens(eagle, view) for view in views]
    turn = re.sub(r"[^\w\s]", "", case.task.lower())
    turn += "".join(f"<image {i}><img>{'<IMG_CONTEXT>' * len(rows)}</img>" for i, rows in enumerate(seen, 1))
    text = f"<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n{turn}<|im_end|>\n"
    ids = torch.tensor([tokenizer.encode(text).ids])
    is_image = ids == tokenizer.token_to_id("<IMG_CONTEXT>")
    embedded = eagle.language_model.get_input_embeddings()(ids)
    embedded[is_image] = torch.cat(seen)
    features = {
        "backbone_features": eagle.language_model.model(inputs_embeds=embedded).last_hidden_state,
        "backbone_attention_mask": torch.ones_like(is_image),
        "image_mask": is_image,
    }
    slot = torch.tensor([tiny.ALL_ROBOTS[case.robot].slot])
    inputs = {"input_ids": ids, "state": n16_state(case.robot, state), "embodiment_id": slot}
    record = denoise(model.action_head, transformers.BatchFeature(features), inputs, noise, case.steps)
    return record | {
        "pixels": checksum(views),
        "actions": n16_actions(case.robot, record["chunk"].numpy(), state),
    }


def record_all(scratch):
    shutil.rmtree(tiny.RECORDINGS, ignore_errors=True)
    tiny.RECORDINGS.mkdir(parents=True)
    processor_groot._build_n1_7_processor = qwen_processor
    references = {"n17": (run_n17, n17_model()), "n16": (run_n16, n16_model())}
    for name, case in tiny.CASES.items():
        run, model = references[case.version]
        record = {
            key: np.ascontiguousarray(values) for key, values in run(model, name, scratch / name).items()
        }
        save_file(record, tiny.RECORDINGS / f"{name}.safetensors")
    resized = [
        cv2.resize(seeded_frame("area", *old), new[::-1], interpolation=cv2.INTER_AREA)
        for old, new in tiny.AREA_SIZES
    ]
    packages = {
        name: version(name) for name in ("lerobot", "opencv-python-headless", "torch", "transformers")
    }
    write_json(
        tiny.RECORDINGS / "index.json",
        {"recorded_with": packages, "area_checksums": list(map(zlib.crc32, resized))},
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, torch.no_grad():
        record_all(Path(temporary))
