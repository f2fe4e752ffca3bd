"""Records what LeRobot's Pi0-FAST makes of fast_cases.py. It runs as pi_record.py does, with SciPy too."""

import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import fast_checkpoints as tiny
import numpy as np
import torch
from fast_cases import CAMERAS, LOGIT_STRIDE, PROMPT, RECORDINGS, SHAPE, STATE_SIZE, STEPS, observe
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.pi0_fast import modeling_pi0_fast as modeling
from lerobot.policies.utils import prepare_observation_for_inference
from lerobot.processor import tokenizer_processor
from pi_cases import Checkpoint
from pi_checkpoints import seeded_frame
from pi_record import data_set_statistics, policy_config, shrink_paligemma
from safetensors.numpy import save_file
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import GemmaTokenizer

SETTINGS = {"chunk_size": SHAPE[0], "n_action_steps": SHAPE[0], "use_relative_actions": True}
CHECKPOINT = Checkpoint("pi0_fast", ("top", "wrist"), STATE_SIZE, SHAPE[1], SETTINGS)


def replace_tokenizers(folder):
    pieces = GemmaTokenizer.from_pretrained(folder, add_bos_token=True)
    bpe = Tokenizer.from_file(str(folder / "action_tokenizer/tokenizer.json"))
    codec = SimpleNamespace(
        bpe_tokenizer=SimpleNamespace(decode=lambda tokens: bpe.decode(tokens.tolist())),
        scale=tiny.SCALE,
        min_token=tiny.LOWEST,
    )
    for module in (tokenizer_processor, modeling):
        module.AutoTokenizer = mock.Mock(from_pretrained=lambda *_, **__: pieces)
        module.AutoProcessor = mock.Mock(from_pretrained=lambda *_, **__: codec)


def steps_of(name, model, *inputs):
    """What the head reads and writes at each step of LeRobot's own loop."""
    found = []
    head = model.paligemma_with_expert.paligemma.lm_head
    with head.register_forward_hook(lambda _, read, logits: found.append((read[0][0, -1], logits[0, -1]))):
        model.sample_actions_fast_kv_cache(*inputs, max_decoding_steps=STEPS)
    features, logits = map(torch.stack, zip(*found, strict=True))
    return {f"{name}_features": features, f"{name}_logits": logits[:, ::LOGIT_STRIDE]}


def as_openpi(model, pieces):
    """LeRobot's modules under openpi's conventions for DROID, on frames that need no resizing."""
    base, wrist = (torch.from_numpy(seeded_frame(name, 224, 224)) for name in ("base", "wrist"))
    images = [frame.permute(2, 0, 1)[None] / 127.5 - 1 for frame in (base, torch.zeros_like(base), wrist)]
    text = "Task: open the\ndrawer, é, State: " + " ".join(["128"] * 8) + ";\n"
    tokens = torch.tensor([[pieces.bos_id(), *pieces.encode(text)]])
    embed, forward = model.embed_prefix_fast, model.paligemma_with_expert.forward

    def without_second_bos(images, present, tokens, live, **rest):
        return embed(images, present, tokens[:, :-1], live[:, :-1], **rest)

    def skipping_one(position_ids, past_key_values, **rest):
        later = position_ids + (past_key_values is not None)
        return forward(position_ids=later, past_key_values=past_key_values, **rest)

    with (
        mock.patch.object(model, "embed_prefix_fast", without_second_bos),
        mock.patch.object(model.paligemma_with_expert, "forward", skipping_one),
    ):
        present, live = [torch.tensor([True])] * 3, torch.ones_like(tokens, dtype=torch.bool)
        return {"openpi_tokens": tokens[0]} | steps_of("openpi", model, images, present, tokens, live)


def record_all(folder):
    shrink_paligemma(modeling, tiny.SIZES)
    replace_tokenizers(tiny.fill(folder, SHAPE, prefix="model."))
    config = policy_config(CHECKPOINT)
    policy = modeling.PI0FastPolicy(config).eval()
    before, after = make_pre_post_processors(config, dataset_stats=data_set_statistics(CHECKPOINT))
    shutil.rmtree(RECORDINGS, ignore_errors=True)
    for part in (config, before, after):
        part.save_pretrained(RECORDINGS / "lerobot")

    def load_weights():
        tensors = load_file(folder / "model.safetensors")
        names = {name.replace("vision_tower.vision_model.", "vision_tower."): name for name in tensors}
        policy.load_state_dict({name: tensors[names.get(name, name)] for name in policy.state_dict()})

    def batch_of(cameras):
        frames, state = observe(cameras)
        raw = frames | {"observation.state": state}
        return before(prepare_observation_for_inference(raw, torch.device("cpu"), PROMPT))

    load_weights()
    record = as_openpi(policy.model, tiny.write_pieces(folder))
    for name, cameras in [("both", CAMERAS), ("wrist", list(CAMERAS)[1:])]:
        batch = batch_of(cameras)
        tokens, live = batch["observation.language.tokens"], batch["observation.language.attention_mask"]
        record[f"{name}_tokens"] = tokens[live]
        record |= steps_of(name, policy.model, *policy._preprocess_images(batch), tokens, live)

    tiny.fill(folder, SHAPE, list, prefix="model.")
    load_weights()
    record["actions"] = after(policy.predict_action_chunk(batch_of(CAMERAS)))[0]
    arrays = {name: np.ascontiguousarray(values) for name, values in record.items()}
    save_file(arrays, RECORDINGS / "results.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record_all(Path(temporary))
