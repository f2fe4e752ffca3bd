"""How far each `--weights` mode moves a model's predictions from those of Transformers in float32.

Beside Ratoon's figures stand those of the same scheme simulated in PyTorch. The exit status is 1 if Ratoon
diverges over 1.2 times as much.
"""

import argparse
import functools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "predictions"
DEFAULT_TEXT = Path("/usr/share/common-licenses/GPL-3")
WORST_RATIO = 1.2
FEW_ROWS = 64  # up to here, a GPU may leave activations as they are

Tensor = Any


class Setting(NamedTuple):
    weights: str = "auto"
    activations: str = "rounded"
    kv_cache: str = "auto"

    def flags(self) -> str:
        if self.kv_cache != "auto":
            return f"--kv-cache {self.kv_cache}"
        return f"--weights {self.weights}" + " --exact-activations" * (self.activations == "exact")


def nearest_fp8(x: Tensor) -> Tensor:
    return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def nearest_fp4(x: Tensor) -> Tensor:
    step = torch.where(x.abs() < 2, 0.5, torch.where(x.abs() < 4, 1.0, 2.0))
    return ((x / step).round() * step).clamp(-6, 6)


def scale_of(x: Tensor, largest_code: float) -> Tensor:
    peak = x.abs().amax(-1, keepdim=True)
    return torch.where(peak < 1e-30, 1, peak / largest_code)


def as_fp8(x: Tensor) -> Tensor:
    scale = scale_of(x, 448)
    return nearest_fp8(x / scale) * scale


def as_int8(x: Tensor) -> Tensor:
    scale = scale_of(x, 127)
    return (x / scale).round() * scale


def as_nvfp4(x: Tensor) -> Tensor:
    row = scale_of(x, 448 * 6)[..., None]
    groups = x.unflatten(-1, (-1, 16))
    scale = nearest_fp8(groups.abs().amax(-1, keepdim=True) / (6 * row)) * row
    return torch.where(scale == 0, 0, nearest_fp4(groups / scale) * scale).flatten(-2)


def by_block(rounding: Callable[[Tensor], Tensor], size: int, x: Tensor) -> Tensor:
    blocks = torch.nn.functional.pad(x, (0, -x.shape[-1] % size)).unflatten(-1, (-1, size))
    return rounding(blocks).flatten(-2)[..., : x.shape[-1]]


WEIGHTS = {"fp8": as_fp8, "int8": as_int8, "nvfp4": as_nvfp4}
# By whether the device is a GPU, and by the weights.
ACTIVATIONS = {
    (True, "fp8"): as_fp8,
    (False, "int8"): functools.partial(by_block, as_int8, 32),
}


class Peer:
    """Transformers, with its products in float32 on weights and activations that are rounded first."""

    def __init__(self, name: str, device: str, dtype: Any) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device).requires_grad_(False)

    def simulate(self, weights: str, round_inputs: Callable[[Tensor], Tensor] | None, gpu: bool) -> None:
        def product(weight: Tensor, bias: Tensor, rounding: Any, x: Tensor) -> Tensor:
            inputs = rounding(x.float()) if rounding else x.float()
            return torch.nn.functional.linear(inputs, weight, bias).to(x.dtype)

        for name, layer in self.model.named_modules():
            if not isinstance(layer, torch.nn.Linear):
                continue
            weight, rounding = layer.weight.float(), None
            if weights != "auto" and layer.in_features % 16 == 0 and not name.endswith(("proj_a", "proj_b")):
                weight = WEIGHTS[weights](weight)
                rounding = None if gpu and name == "lm_head" else round_inputs
            bias = None if layer.bias is None else layer.bias.float()
            layer.forward = functools.partial(product, weight, bias, rounding)

    def predict(self, texts: list[list[int]], places: list[tuple[int, int]]) -> Tensor:
        """The logits after so many tokens of a text, for each place."""
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
        states = self.model.model(ids.to(self.model.device), use_cache=False).last_hidden_state
        chosen = states[[text for text, _ in places], [length - 1 for _, length in places]]
        return self.model.lm_head(chosen.float())


def read_texts(model: str, path: Path | None, tokens: int) -> list[list[int]]:
    conversations = Path(model) / "expected.json"
    if path is None and conversations.exists():
        return [
            (run["prompt_ids"] + run["output_ids"])[:tokens] for run in json.loads(conversations.read_text())
        ]
    text = (path or DEFAULT_TEXT).read_text(encoding="utf-8-sig")
    return [
        AutoTokenizer.from_pretrained(model).encode(text, add_special_tokens=False, verbose=False)[:tokens]
    ]


def plan_passes(texts: list[list[int]], every: int, least_rows: int) -> tuple[str, list[tuple[int, int]]]:
    """The program's input, and the place of each prediction. Only a pass's last token gives one, so longer
    passes read a text several times, staggered."""
    rows = -(-least_rows // every) * every
    lines, places = [], []
    for number, text in enumerate(texts):
        for first in range(rows, min(2 * rows, len(text) + 1), every):
            ends = range(first, len(text) + 1, rows)
            passes = (text[start:end] for start, end in zip([0, *ends], ends, strict=False))
            lines.append("".join(" ".join(map(str, ids)) + "," for ids in passes) + "\n")
            places += [(number, end) for end in ends]
    return "".join(lines), places


def compare(exact: Tensor, moved: Tensor) -> tuple[float, float]:
    """The mean KL divergence in nats, and how often the most probable token is the same."""
    divergence = 0.0
    for p, q in zip(exact.split(64), moved.split(64), strict=True):
        p, q = p.double().log_softmax(-1), q.double().log_softmax(-1)
        divergence += (p.exp() * (p - q)).sum().item()
    return divergence / len(exact), (exact.argmax(-1) == moved.argmax(-1)).float().mean().item()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--text", type=Path, help="default: the token ids in the model's expected.json, or else the GPL"
    )
    parser.add_argument("--tokens", type=int, default=2048, help="the most to read of a text")
    parser.add_argument("--every", type=int, help="tokens between predictions; default: 4, or 2 on a GPU")
    parser.add_argument("--weights", nargs="+", choices=list(WEIGHTS), default=list(WEIGHTS))
    parser.add_argument("--kv-cache", action="store_true", help="measure the KV formats instead")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments = parser.parse_args()
    if arguments.every is None:
        arguments.every = 4 if arguments.device == "cpu" else 2
    if min(arguments.tokens, arguments.every) < 1:
        parser.error("--tokens and --every must be positive")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    gpu = arguments.device != "cpu"
    settings = [
        Setting(mode, activations) for mode in arguments.weights for activations in ("rounded", "exact")
    ]
    if arguments.kv_cache:
        settings = [Setting(kv_cache="fp8"), Setting(kv_cache="tq4")]
    if gpu:
        settings.insert(0, Setting())  # what bfloat16 alone costs
    texts = read_texts(arguments.model, arguments.text, arguments.tokens)
    passes, places = plan_passes(texts, arguments.every, FEW_ROWS + 1 if gpu else 1)
    if not places:
        sys.exit("the text is too short for one prediction")

    command = [arguments.program, arguments.model, arguments.device, *(word for s in settings for word in s)]
    ratoon = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert ratoon.stdin and ratoon.stdout
    with ratoon.stdin:
        ratoon.stdin.write(passes.encode())

    device = arguments.device if torch.cuda.is_available() else "cpu"
    peer = Peer(arguments.model, device, torch.float32)
    exact = peer.predict(texts, places)
    if gpu:
        peer = Peer(arguments.model, device, torch.bfloat16)

    @functools.cache
    def simulated(weights: str, round_inputs: Callable[[Tensor], Tensor] | None) -> tuple[float, float]:
        peer.simulate(weights, round_inputs, gpu)
        return compare(exact, peer.predict(texts, places))

    print(f"{len(places)} predictions along {sum(map(len, texts))} tokens")
    print(f"{'':36}{'KL':>10}{'top-1':>8}{'simulated':>12}{'top-1':>8}{'ratio':>7}")
    ratios = []
    for setting in settings:
        logits = bytearray(4 * exact.numel())
        if ratoon.stdout.readinto(logits) != len(logits):  # type: ignore[attr-defined]
            sys.exit(f"{arguments.program} ended early, with status {ratoon.wait()}")
        ours = compare(exact, torch.frombuffer(logits, dtype=torch.float32).view(exact.shape).to(device))
        line = f"{setting.flags():36}{ours[0]:10.3g}{ours[1]:8.1%}"
        if setting.weights != "auto":
            rounds = setting.activations == "rounded"
            theirs = simulated(setting.weights, ACTIVATIONS.get((gpu, setting.weights)) if rounds else None)
            ratios.append(ours[0] / theirs[0])
            line += f"{theirs[0]:12.3g}{theirs[1]:8.1%}{ratios[-1]:7.2f}"
        print(line, flush=True)
    if ratoon.wait() != 0 or not all(ratio <= WORST_RATIO for ratio in ratios):
        sys.exit(f"the program failed, or a ratio is over {WORST_RATIO}")


if __name__ == "__main__":
    main()
