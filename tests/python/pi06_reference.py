"""A Pi0.6-shaped policy composed from Transformers' Gemma 3, and its folder."""

import math

import torch
from pi_checkpoints import draw, seeded_statistics, write_json
from pi_tokenizer import write_tokenizer
from safetensors.torch import save_file
from torch import nn
from transformers import DynamicCache, Gemma3Config, Gemma3Model, Gemma3TextConfig, Gemma3TextModel

# Sizes differ where they can, so that one cannot stand in for another.
CONFIG = {
    "format": "ratoon-pi06",
    "version": 1,
    "text_config": {
        "vocab_size": 512,
        "hidden_size": 96,
        "intermediate_size": 160,
        "num_hidden_layers": 7,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "query_pre_attn_scalar": 20,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "vision_config": {
        "hidden_size": 48,
        "intermediate_size": 72,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": 448,
        "patch_size": 14,
    },
    "mm_tokens_per_image": 256,
    "expert_config": {"hidden_size": 40, "intermediate_size": 80},
    "window": "none",
    "action_width": 16,
    "flow_steps": 3,
}
PRESET = {
    "version": 1,
    "model": "pi05",
    "cameras": ["front", "wrist"],
    "state": [{"key": "joints", "size": 6}],
    "action_size": 5,
    "chunk_length": 9,
    "asset_id": "arm",
}


class AdaptiveNorm(nn.Module):
    """Takes its scale and shift from the time, and keeps a gate for the block that follows."""

    def __init__(self, width):
        super().__init__()
        self.dense = nn.Linear(width, 3 * width)

    def set_time(self, time):
        self.scale, self.shift, self.gate = self.dense(time).chunk(3)

    def forward(self, x):
        unit = nn.functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6)
        return (unit * (1 + self.scale.float()) + self.shift).to(x.dtype)


def adaptive_expert(settings):
    expert = Gemma3TextModel(Gemma3TextConfig(**settings))
    width = settings["hidden_size"]
    del expert.embed_tokens
    expert.norm = AdaptiveNorm(width)
    for layer in expert.layers:
        for before, after in [("input", "post_attention"), ("pre_feedforward", "post_feedforward")]:
            setattr(layer, f"{before}_layernorm", norm := AdaptiveNorm(width))
            ending = getattr(layer, f"{after}_layernorm")
            ending.register_forward_hook(lambda _, __, result, norm=norm: result * norm.gate)
    return expert


class Pi06(nn.Module):
    """Its parameters have the folder's names, but for the projector's. Every one is drawn at random."""

    def __init__(self, config, draw=draw):
        super().__init__()
        self.config = config
        backbone = Gemma3Model(
            Gemma3Config(
                text_config=dict(config["text_config"]),
                vision_config=config["vision_config"] | {"vision_use_head": False},
                mm_tokens_per_image=config["mm_tokens_per_image"],
            )
        )
        self.vision, self.language = backbone.vision_tower, backbone.language_model
        self.projector = backbone.multi_modal_projector
        self.expert = adaptive_expert(config["text_config"] | config["expert_config"])
        width, actions = config["expert_config"]["hidden_size"], config["action_width"]
        self.time_mlp_in, self.time_mlp_out = nn.Linear(width, width), nn.Linear(width, width)
        self.action_in_proj, self.action_out_proj = nn.Linear(actions, width), nn.Linear(width, actions)
        self.requires_grad_(False)
        for name, parameter in self.named_parameters():
            neutral = name.startswith("vision.") and name.endswith("weight") and parameter.ndim == 1
            parameter.copy_(torch.as_tensor(draw(name, parameter.shape)) + neutral)

    def save(self, folder, preset=PRESET):
        tensors = self.state_dict()
        tensors["projector.weight"] = tensors.pop("projector.mm_input_projection_weight").T.contiguous()
        tensors["projector_norm.weight"] = tensors.pop("projector.mm_soft_emb_norm.weight")
        write_json(folder / "config.json", self.config)
        write_json(folder / "preset.json", preset)
        statistics = {
            name: {key: values.tolist() for key, values in seeded_statistics(name, size).items()}
            for name, size in [("state", 6), ("actions", 5)]
        }
        write_json(folder / "assets/arm/norm_stats.json", {"norm_stats": statistics})
        save_file(tensors, folder / "model.safetensors")
        write_tokenizer(folder)
        return folder

    def attend(self, model, rows, cache):
        """Bidirectionally, after whatever the cache holds."""
        end = cache.get_seq_length() + len(rows)
        ahead = torch.arange(end) - torch.arange(end - len(rows), end)[:, None]
        masks = dict.fromkeys(["full_attention", "sliding_attention"], torch.ones_like(ahead, dtype=bool))
        if (window := self.config["window"]) != "none":
            masks["sliding_attention"] = (ahead >= -window["before"]) & (ahead <= window["after"])
        masks = {kind: torch.where(seen, 0, -math.inf)[None, None].to(rows) for kind, seen in masks.items()}
        return model(None, masks, None, cache, rows[None]).last_hidden_state[0]

    def velocity(self, x, t, prefix):
        periods = 0.004 * 1000 ** torch.linspace(0, 1, self.time_mlp_in.in_features // 2, dtype=torch.float64)
        time = torch.cat([(2 * math.pi * t / periods).sin(), (2 * math.pi * t / periods).cos()]).to(x)
        time = nn.functional.silu(self.time_mlp_out(nn.functional.silu(self.time_mlp_in(time))))
        for module in self.expert.modules():
            if isinstance(module, AdaptiveNorm):
                module.set_time(time)
        cache = DynamicCache()
        for index, layer in enumerate(prefix.layers):
            cache.update(layer.keys, layer.values, index)
        return self.action_out_proj(self.attend(self.expert, self.action_in_proj(x), cache))

    def trace(self, pixels, tokens, noise):
        """As pi_probe's, with an entry for each layer or step."""
        like = self.action_in_proj.weight
        patches = self.vision(torch.tensor(pixels).to(like).permute(0, 3, 1, 2)).last_hidden_state
        text = self.language.embed_tokens(torch.tensor(tokens, device=like.device))
        rows = [self.projector(patches).flatten(0, 1), text]
        self.attend(self.language, torch.cat(rows), prefix := DynamicCache())
        x, steps, velocities = torch.tensor(noise).float().to(like.device), self.config["flow_steps"], []
        for step in range(steps):
            velocities.append(self.velocity(x.to(like), 1 - step / steps, prefix).float())
            x = x - velocities[-1] / steps
        return {
            "keys": [layer.keys[0].transpose(0, 1) for layer in prefix.layers],
            "values": [layer.values[0].transpose(0, 1) for layer in prefix.layers],
            "velocities": velocities,
            "chunk": [x],
        }
