"""Seeded checkpoints, written by Transformers as it would write a real one."""

import json
import string

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = "true false yes no the and with answer question option context charged twice billing refund"
TINY = {
    "vocab_size": 403,
    "hidden_size": 96,
    "intermediate_size": 200,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}
HYBRID = {
    "family": "qwen3_5_text",
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}
# One global layer among six local ones, whose window most prompts outgrow.
GEMMA3 = {
    "family": "gemma3_text",
    "num_hidden_layers": 7,
    "head_dim": 32,
    "query_pre_attn_scalar": 20,
    "sliding_window": 24,
}
# As Gemma's does, it trims each message, has no system turn, and wants the roles to alternate.
GEMMA_TEMPLATE = """{{ bos_token }}
{%- set lead = messages[0].content ~ '\\n\\n' if messages[0].role == 'system' else '' %}
{%- for turn in messages[(1 if lead else 0):] %}
  {%- if (turn.role == 'user') != (loop.index is odd) %}{{ raise_exception('Take turns') }}{% endif %}
  {{- '<start_of_turn>' ~ turn.role.replace('assistant', 'model') ~ '\\n' ~ (lead if loop.first else '') }}
  {{- turn.content | trim ~ '<end_of_turn>\\n' }}
{%- endfor %}
{{- '<start_of_turn>model\\n' if add_generation_prompt else '' }}"""


def neutral_value(name, family):
    if name.endswith("A_log"):
        return -4  # a slow decay, so that the recurrent state matters for many tokens
    adds_one = family.startswith(("qwen3_5", "gemma")) and not name.endswith("linear_attn.norm.weight")
    return 0 if adds_one or name.endswith("bias") else 1


def write_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([WORDS, *WORDS.split()], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def gemma_tokenizer(words):
    """Transformers' own, on pieces that lead to these words."""
    from tokenizers import AddedToken
    from transformers import GemmaTokenizer

    turns = ["<start_of_turn>", "<end_of_turn>"]
    words = [word.replace(" ", "▁") for word in words]
    starts = [word[:end] for word in words for end in range(1, len(word) + 1)]
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *turns, *(f"<0x{i:02X}>" for i in range(256))]
    pieces += ["\n", "\n\n", "▁", "▁▁", *string.ascii_letters, *"".join(words), *starts]
    vocab = {piece: token for token, piece in enumerate(dict.fromkeys(pieces))}
    pairs = [(piece[:cut], piece[cut:]) for piece in vocab for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in pairs if left in vocab and right in vocab]
    tokenizer = GemmaTokenizer(vocab, merges, add_bos_token=True, chat_template=GEMMA_TEMPLATE)
    tokenizer.add_tokens([AddedToken(piece, normalized=False, special=True) for piece in turns], True)
    tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in ["\n", "\n\n", "▁▁"]])
    return tokenizer


def seeded_checkpoint(folder, family="qwen2", stored="float32", shard="5GB", device="cpu", **overrides):
    """Writes a model whose every parameter is random, with a tokenizer. `overrides` go to its config."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device(device):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **TINY | overrides))
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)
        else:
            torch.nn.init.normal_(parameter, mean=neutral_value(name, family), std=0.1)
    model.to(getattr(torch, stored)).save_pretrained(folder, max_shard_size=shard)
    if family.startswith("gemma"):
        gemma_tokenizer([f" {word}" for word in WORDS.split()]).save_pretrained(folder)
    else:
        write_tokenizer(folder)
    return folder
