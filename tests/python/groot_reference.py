"""GR00T at any size, in any type and on any device: Transformers' backbones, and a head in plain PyTorch.

In float32 it is held to groot_record.py's recordings. In bfloat16 it shows what error that type must have.
"""

import math

import groot_checkpoints as tiny
import torch
import transformers
from torch import nn
from torch.nn import functional

SLOTS = 32
TINY = {
    "n17": (
        {"depth": 19, "hidden_size": 128, "intermediate_size": 48, "num_position_embeddings": 400},
        tiny.TEXT,
        tiny.model_config("n17"),
    ),
    "n16": (
        {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 48},
        tiny.TEXT,
        tiny.model_config("n16"),
    ),
}


def full_size(version):
    """The vision tower's settings, the language model's, and config.json."""
    is_n17, config = version == "n17", tiny.model_config(version)
    config |= {"select_layer": 16, "backbone_embedding_dim": 2048, "hidden_size": 1024, "max_seq_len": 1024}
    config |= dict.fromkeys(["max_state_dim", "max_action_dim"], 132 if is_n17 else 128)
    config |= {"action_horizon": 40 if is_n17 else 50, "input_embedding_dim": 1536}
    heads = {"num_attention_heads": 32}
    config["diffusion_model_cfg"] |= heads | {"num_layers": 32, "attention_head_dim": 48, "output_dim": 1024}
    text = {"hidden_size": 2048, "intermediate_size": 6144, "head_dim": 128, "vocab_size": 151936}
    text |= {"num_attention_heads": 16, "num_key_value_heads": 8}
    if not is_n17:
        return {"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304}, text, config
    config["vl_self_attention_cfg"] |= heads | {"num_layers": 4, "attention_head_dim": 64}
    vision = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_position_embeddings": 2304}
    return vision, text, config


def holding(**modules):
    return nn.ModuleDict(modules)


def special(name):
    return tiny.qwen_tokenizer().token_to_id(name)


def with_images(tokens, start, image, count):
    """Each view's `count` tokens follow its start."""
    return torch.cat([torch.tensor([token] + [image] * count * (token == start)) for token in tokens])


class Qwen3Vl(nn.Module):
    def __init__(self, vision, text):
        super().__init__()
        rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20]}
        taps = {"deepstack_visual_indexes": [5, 11, 17], "out_hidden_size": text["hidden_size"]}
        config = transformers.Qwen3VLConfig(
            vision_config=vision | taps | {"num_heads": 16, "patch_size": 16},
            text_config=text | {"rope_parameters": rope | {"mrope_interleaved": True}},
            image_token_id=special("<|image_pad|>"),
        )
        self.model = transformers.Qwen3VLModel(config)

    def forward(self, pixels, tokens, grid):
        """The features, and which are an image's. `grid` is each view's rows and columns of tokens."""
        patches = pixels.view(-1, grid[0], 2, 16, grid[1], 2, 16, 3).permute(0, 1, 4, 2, 5, 7, 3, 6)
        frames = torch.stack([patches] * 2, -3).flatten(5).flatten(0, 4)
        image = self.model.config.image_token_id
        ids = with_images(tokens, special("<|vision_start|>"), image, math.prod(grid)).to(pixels.device)
        sides = torch.tensor([[1, 2 * grid[0], 2 * grid[1]]] * len(patches), device=pixels.device)
        with self.model.language_model.norm.register_forward_hook(lambda _, given, __: given[0]):
            result = self.model(
                ids[None],
                pixel_values=frames,
                image_grid_thw=sides,
                mm_token_type_ids=(ids == image).int()[None],
            )
        return result.last_hidden_state[0], ids == image


class Eagle(nn.Module):
    def __init__(self, vision, text):
        super().__init__()
        settings = vision | {"num_attention_heads": 16, "patch_size": 14, "vision_use_head": False}
        tower = transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**settings))
        self.vision_model = holding(vision_model=getattr(tower, "vision_model", tower))
        wide, width = 4 * vision["hidden_size"], text["hidden_size"]
        self.mlp1 = nn.Sequential(
            nn.LayerNorm(wide), nn.Linear(wide, width), nn.GELU(), nn.Linear(width, width)
        )
        self.language_model = holding(
            model=transformers.Qwen3Model(transformers.Qwen3Config(**text, rope_theta=1e6))
        )

    def forward(self, pixels, tokens, grid):
        height, width, qwen = 2 * grid[0], 2 * grid[1], self.language_model.model
        patches = pixels.view(-1, height, 14, width, 14, 3).transpose(2, 3).flatten(3).flatten(1, 2)
        sides = torch.tensor([[height, width]] * len(patches))
        rows = self.vision_model.vision_model(patches, None, sides).last_hidden_state
        seen = self.mlp1(functional.pixel_unshuffle(rows.mT.unflatten(-1, (height, width)), 2).flatten(2).mT)
        image = special("</think>") + 1
        ids = with_images(tokens, image + 1, image, math.prod(grid)).to(pixels.device)
        embedded = qwen.embed_tokens(ids).masked_scatter((ids == image)[:, None], seen)
        return qwen(inputs_embeds=embedded[None]).last_hidden_state[0], ids == image


class Slotted(nn.Module):
    """A linear layer for each embodiment."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.W = nn.Parameter(torch.empty(SLOTS, inputs, outputs))
        self.b = nn.Parameter(torch.empty(SLOTS, outputs))

    def forward(self, x, slot):
        return torch.addmm(self.b[slot], x.to(self.W.dtype), self.W[slot])


def relu_mlp(layers, x, slot):
    return layers.layer2(layers.layer1(x, slot).relu(), slot)


def modulated(x, scale, shift, epsilon):
    return functional.layer_norm(x, x.shape[-1:], eps=epsilon) * (1 + scale) + shift


class Block(nn.Module):
    def __init__(self, settings, timed, keys_from=None):
        super().__init__()
        self.heads = settings["num_attention_heads"]
        width = self.heads * settings["attention_head_dim"]
        self.norm1 = holding(linear=nn.Linear(width, 2 * width)) if timed else nn.LayerNorm(width)
        self.norm3 = nn.LayerNorm(width, elementwise_affine=not timed)
        self.attn1 = holding(
            to_q=nn.Linear(width, width),
            to_k=nn.Linear(keys_from or width, width),
            to_v=nn.Linear(keys_from or width, width),
            to_out=nn.Sequential(nn.Linear(width, width)),
        )
        up, down = holding(proj=nn.Linear(width, 4 * width)), nn.Linear(4 * width, width)
        self.ff = holding(net=nn.ModuleList([up, nn.Identity(), down]))

    def forward(self, x, time=None, context=None):
        h = self.norm1(x) if time is None else modulated(x, *self.norm1.linear(time).chunk(2), 1e-5)
        context = h if context is None else context
        parts = self.attn1.to_q(h), self.attn1.to_k(context), self.attn1.to_v(context)
        heads = (part.unflatten(-1, (self.heads, -1)).transpose(0, 1)[None] for part in parts)
        x = x + self.attn1.to_out(
            functional.scaled_dot_product_attention(*heads)[0].transpose(0, 1).flatten(1)
        )
        return x + self.ff.net[2](functional.gelu(self.ff.net[0].proj(self.norm3(x)), approximate="tanh"))


def angles(time, count, divisor):
    return time * torch.exp(-math.log(1e4) * torch.arange(count) / divisor)


class ActionHead(nn.Module):
    def __init__(self, config):
        super().__init__()
        dit, mixer = config["diffusion_model_cfg"], config.get("vl_self_attention_cfg", {"num_layers": 0})
        features, hidden = config["backbone_embedding_dim"], config["hidden_size"]
        width, actions = config["input_embedding_dim"], config["max_action_dim"]
        self.vlln = nn.LayerNorm(features)
        self.vl_self_attention = holding(
            transformer_blocks=nn.Sequential(*(Block(mixer, timed=False) for _ in range(mixer["num_layers"])))
        )
        self.state_encoder = holding(
            layer1=Slotted(config["max_state_dim"], hidden), layer2=Slotted(hidden, width)
        )
        self.action_encoder = holding(
            W1=Slotted(actions, width), W2=Slotted(2 * width, width), W3=Slotted(width, width)
        )
        self.action_decoder = holding(layer1=Slotted(hidden, hidden), layer2=Slotted(hidden, actions))
        self.position_embedding = nn.Embedding(config["max_seq_len"], width)
        blocks = (Block(dit, True, None if i % 2 else features) for i in range(dit["num_layers"]))
        embedder = holding(linear_1=nn.Linear(256, width), linear_2=nn.Linear(width, width))
        self.model = holding(
            timestep_encoder=holding(timestep_embedder=embedder),
            transformer_blocks=nn.ModuleList(blocks),
            proj_out_1=nn.Linear(width, 2 * width),
            proj_out_2=nn.Linear(width, hidden),
        )

    def velocity(self, x, bucket, state, contexts, slot):
        encoder, embedder = self.action_encoder, self.model.timestep_encoder.timestep_embedder
        rows = encoder.W1(x, slot)
        code = angles(bucket, rows.shape[1] // 2, rows.shape[1] // 2)
        rows = torch.cat([rows, torch.cat([code.sin(), code.cos()]).to(rows).expand_as(rows)], 1)
        rows = encoder.W3(functional.silu(encoder.W2(rows, slot)), slot)
        rows = torch.cat([state, rows + self.position_embedding.weight[: len(x)]])

        code = angles(bucket, 128, 127)
        time = torch.cat([code.cos(), code.sin()]).to(rows)
        for layer in embedder.values():
            time = functional.silu(layer(time))
        for i, block in enumerate(self.model.transformer_blocks):
            rows = block(rows, time, contexts[i % 4])
        shift, scale = self.model.proj_out_1(time).chunk(2)
        return relu_mlp(
            self.action_decoder, self.model.proj_out_2(modulated(rows[1:], scale, shift, 1e-6)), slot
        )

    def forward(self, features, is_image, state, x, slot, steps):
        mixed = self.vl_self_attention.transformer_blocks(self.vlln(features))
        contexts = [mixed[~is_image], None, mixed[is_image], None]
        state, velocities = relu_mlp(self.state_encoder, state[None], slot), []
        for step in range(steps):
            velocities.append(self.velocity(x, int(step / steps * 1000), state, contexts, slot))
            x = x + velocities[-1].float() / steps
        return torch.stack(velocities), x


class Groot(nn.Module):
    """Its parameters have the checkpoint's names."""

    def __init__(self, vision, text, config):
        super().__init__()
        kind = Qwen3Vl if config["model_type"] == "Gr00tN1d7" else Eagle
        self.backbone = holding(model=kind(vision, text | {"num_hidden_layers": config["select_layer"]}))
        self.action_head = ActionHead(config)
        self.requires_grad_(False).eval()

    def trace(self, ours, noise, grid, slot, steps=4):
        """As pi_probe's, from the model's inputs in `ours` on, but with no padding."""
        like = self.action_head.vlln.weight
        pixels, state = (torch.tensor(ours[name]).to(like) for name in ("pixels", "state"))
        features, is_image = self.backbone.model(pixels, ours["tokens"], grid)
        noise = torch.tensor(noise, device=like.device)
        velocities, chunk = self.action_head(features, is_image, state, noise, slot, steps)
        stages = {"image_features": features[is_image], "text_features": features[~is_image]}
        stages |= {"velocities": velocities, "chunk": chunk}
        return {name: values.float().flatten().cpu().numpy() for name, values in stages.items()}
