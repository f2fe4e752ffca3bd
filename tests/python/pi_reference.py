"""The Pi models in plain PyTorch, at any size, in any type and on any device, which LeRobot's are not.

In float32 it is held to LeRobot's recordings. In bfloat16 it shows what error that type must have: norms,
softmax, the time's code and the flow itself stay in float32, and all else is rounded.
"""

import math

import torch
from pi_checkpoints import EXPERT, LANGUAGE, PALIGEMMA, PATCH, SIDE, TIED_HEAD, VISION
from torch.nn import functional


def in_fp8(rows):
    scale = rows.float().abs().amax(-1, keepdim=True) / 448
    return (rows / scale).to(torch.float8_e4m3fn).float() * scale


class Reference:
    """`fp8` is None, "weights" or "both": what the layers' products round, with a scale for each row."""

    def __init__(self, tensors, device="cpu", dtype=torch.float32, fp8=None):
        self.tensors = {name.removeprefix("model."): values.to(device) for name, values in tensors.items()}
        self.device, self.dtype, self.fp8 = device, dtype, fp8
        self.adaptive = "time_mlp_in.weight" in self.tensors

    def count(self, part):
        return sum(name.startswith(part) and name.endswith("q_proj.weight") for name in self.tensors)

    def linear(self, x, name, dtype=None):
        dtype = dtype or self.dtype
        weight, bias = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        if self.fp8 and (".mlp." in name or ".self_attn." in name):
            is_short = x[..., 0].numel() <= 64  # Ratoon leaves so few rows of a small matrix as they are
            x = in_fp8(x) if self.fp8 == "both" and not is_short else x.float()
            return functional.linear(x, in_fp8(weight), None if bias is None else bias.float()).to(dtype)
        return functional.linear(x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype))

    def attend(self, q, k, v, mask=0):
        """Each is [..., rows, heads, size]."""
        q, k, v = (part.transpose(-2, -3) for part in (q, k, v))
        scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1]) + mask
        return (scores.softmax(-1).to(self.dtype) @ v).transpose(-2, -3).flatten(-2)

    def see(self, pixels):
        def norm(x, name):
            weight, bias = (self.tensors[f"{name}.{part}"].float() for part in ("weight", "bias"))
            return functional.layer_norm(x.float(), weight.shape, weight, bias, 1e-6).to(self.dtype)

        across = SIDE // PATCH
        patches = (
            pixels.view(-1, across, PATCH, across, PATCH, 3)
            .permute(0, 1, 3, 5, 2, 4)
            .flatten(3)
            .flatten(1, 2)
        )
        weight, bias, places = (
            self.tensors[f"{VISION}embeddings.{name}"].to(self.dtype)
            for name in ("patch_embedding.weight", "patch_embedding.bias", "position_embedding.weight")
        )
        x = functional.linear(patches.to(self.dtype), weight.flatten(1), bias) + places
        for index in range(self.count(VISION)):
            layer = f"{VISION}encoder.layers.{index}."
            h = norm(x, layer + "layer_norm1")
            q, k, v = (
                self.linear(h, f"{layer}self_attn.{part}_proj").unflatten(-1, (16, -1)) for part in "qkv"
            )
            x = x + self.linear(self.attend(q, k, v), layer + "self_attn.out_proj")
            h = functional.gelu(
                self.linear(norm(x, layer + "layer_norm2"), layer + "mlp.fc1"), approximate="tanh"
            )
            x = x + self.linear(h, layer + "mlp.fc2")
        return self.linear(
            norm(x, VISION + "post_layernorm"), PALIGEMMA + "model.multi_modal_projector.linear"
        )

    def norm(self, x, name, time):
        """With the gate for the block that follows."""
        unit = functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6)
        if time is None:
            return (unit * (1 + self.tensors[f"{name}.weight"].float())).to(self.dtype), 1
        scale, shift, gate = self.linear(time, f"{name}.dense", torch.float32).chunk(3)
        return (unit * (1 + scale) + shift).to(self.dtype), gate.to(self.dtype)

    def rotate(self, x, start):
        half = x.shape[-1] // 2
        places = torch.arange(start, start + len(x), device=self.device)
        angles = places[:, None, None] * 1e4 ** (-torch.arange(half, device=self.device) / half)
        a, b = x.float().split(half, -1)
        return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1).to(
            self.dtype
        )

    def gemma(self, part, x, prefix=(), time=None, mask=0):
        """The final states, and each layer's keys and values."""
        cache, start = [], len(prefix[0][0]) if prefix else 0
        for index in range(self.count(part)):
            layer = f"{part}layers.{index}."
            h, gate = self.norm(x, layer + "input_layernorm", time)
            q, k, v = (self.linear(h, f"{layer}self_attn.{name}_proj")[:, None] for name in "qkv")
            q, k = self.rotate(q.view(len(x), -1, k.shape[-1]), start), self.rotate(k, start)
            cache.append((k, v))
            if prefix:
                k, v = map(torch.cat, zip(prefix[index], (k, v), strict=True))
            x = x + gate * self.linear(self.attend(q, k, v, mask), layer + "self_attn.o_proj")
            h, gate = self.norm(x, layer + "post_attention_layernorm", time)
            h = functional.gelu(self.linear(h, layer + "mlp.gate_proj"), approximate="tanh") * self.linear(
                h, layer + "mlp.up_proj"
            )
            x = x + gate * self.linear(h, layer + "mlp.down_proj")
        return self.norm(x, part + "norm", time)[0], cache

    def velocity(self, x, t, state, prefix):
        rows = self.linear(x, "action_in_proj")
        periods = 0.004 * 1000 ** torch.linspace(
            0, 1, rows.shape[1] // 2, dtype=torch.float64, device=self.device
        )
        time = torch.cat([(2 * math.pi * t / periods).sin(), (2 * math.pi * t / periods).cos()]).float()
        mask = 0
        if self.adaptive:
            for name in ("time_mlp_in", "time_mlp_out"):
                time = functional.silu(self.linear(time, name, torch.float32))
        else:
            rows = self.linear(torch.cat([rows, time.expand_as(rows)], 1), "action_time_mlp_in")
            rows = self.linear(functional.silu(rows), "action_time_mlp_out")
            rows, time = torch.cat([self.linear(state[None], "state_proj"), rows]), None
            mask = torch.zeros(len(rows), len(prefix[0][0]) + len(rows), device=self.device)
            mask[0, -len(x) :] = -math.inf
        states, _ = self.gemma(EXPERT, rows, prefix, time, mask)
        return self.linear(states[-len(x) :], "action_out_proj", torch.float32)

    def embed(self, pixels, tokens):
        table = self.tensors.get(LANGUAGE + "embed_tokens.weight", self.tensors[TIED_HEAD])
        text = table[tokens].to(self.dtype) * math.sqrt(table.shape[1])
        return torch.cat([self.see(torch.tensor(pixels, device=self.device)).flatten(0, 1), text])

    def logits(self, pixels, tokens, reply):
        """Pi0-FAST's, as LeRobot counts positions: before each token of the reply, and after the last."""
        rows = self.embed(pixels, tokens + reply)
        places = torch.arange(len(rows), device=self.device)
        is_hidden = (places > places[:, None]) & (places >= len(rows) - len(reply))
        states, _ = self.gemma(LANGUAGE, rows, mask=torch.where(is_hidden, -math.inf, 0))
        return self.linear(states[-1 - len(reply) :], PALIGEMMA + "lm_head").float().flatten().cpu().numpy()

    def trace(self, pixels, tokens, state, noise, steps=10):
        """As pi_probe's, from the model's inputs on."""
        state, x = (torch.tensor(given, device=self.device) for given in (state, noise))
        _, prefix = self.gemma(LANGUAGE, self.embed(pixels, tokens))
        velocities = []
        for step in range(steps):
            velocities.append(self.velocity(x, 1 - step / steps, state, prefix))
            x = x - velocities[-1] / steps
        keys, values = zip(*prefix, strict=True)
        parts = {"keys": keys, "values": values, "velocities": velocities, "chunk": [x]}
        return {name: torch.stack(list(part)).float().flatten().cpu().numpy() for name, part in parts.items()}
