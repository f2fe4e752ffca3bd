"""A checkpoint that recites given replies, for what no small trained model says on demand.

Its one layer adds nothing, so each token depends on the last one alone, and every reply is a chain of tokens
that no other uses. The prompt ends with a run of spaces, whose length chooses the chain.
"""

import itertools
import json
import random

import numpy as np
from safetensors.numpy import save_file

# The last message is the number of the reply.
TEMPLATE = """\
{% for tool in tools or [] %}{{ tool|tojson }}{% endfor %}
{% for turn in messages %}
<|im_start|>{{ turn.role }}
{{ '<think></think>' if turn.role == 'assistant' }}{{ turn.content }}
{% for call in turn.tool_calls %}<tool_call>CALL</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
OPENING{{ ' ' * (2 + messages[-1].content|int) }}
{%- endif %}"""
# As with Qwen3.6, whose prompt opens the think block, and Qwen3, whose reply does.
TEMPLATES = {
    "xml": TEMPLATE.replace("CALL", "<function={{ call.function }}>").replace("OPENING", "<think>\n"),
    "json": TEMPLATE.replace("CALL", "{{ call.function|tojson }}").replace("OPENING", ""),
}
POSITIONS = 1 << 18
HEAD = 32

# The letter that stands for each byte in a byte-level vocabulary.
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
LETTERS = {byte: chr(256 + i) for i, byte in enumerate(sorted(set(range(256)) - set(VISIBLE)))}
LETTERS |= {byte: chr(byte) for byte in VISIBLE}


def cue(number):
    """The end of a prompt that gets this reply."""
    return " " * (2 + number)


def cut(text, taken, chance):
    """Short pieces that all differ and are not yet taken, or None."""
    if not text:
        return []
    for size in range(min(chance.randint(1, 3), len(text)), len(text) + 1):
        piece = text[:size]
        if piece not in taken and (rest := cut(text[size:], taken | {piece}, chance)) is not None:
            return [piece, *rest]
    return None


def write_tokenizer(folder, pieces, cues):
    """Returns each token's id."""
    vocab = {piece: i for i, piece in enumerate(dict.fromkeys([*LETTERS.values(), *pieces]))}
    added = {text: i for i, text in enumerate(["<|im_start|>", "<|im_end|>", *cues], len(vocab))}
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    tokenizer = {
        "added_tokens": [
            {"id": i, "content": t, "special": t not in cues, **plain} for t, i in added.items()
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return vocab | added


def write_model(folder, successors, vocab_size, end_token):
    """Each token that has a successor gets a dimension of its own."""
    width = -(-len(successors) // HEAD) * HEAD
    embedding, head = np.zeros((2, vocab_size, width), np.float32)
    for dimension, (token, successor) in enumerate(successors.items()):
        embedding[token, dimension], head[successor, dimension] = 1, 10
    layer = dict.fromkeys(["self_attn.o_proj", "mlp.down_proj"], (width, HEAD))
    layer |= dict.fromkeys([f"self_attn.{name}_proj" for name in "qkv"], (HEAD, width))
    layer |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (HEAD, width))
    layer |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], width)
    weights = {f"model.layers.0.{name}": np.zeros(shape, np.float32) for name, shape in layer.items()}
    weights |= {"model.embed_tokens": embedding, "model.norm": np.ones(width, np.float32), "lm_head": head}
    save_file({f"{name}.weight": value for name, value in weights.items()}, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": vocab_size,
        "hidden_size": width,
        "intermediate_size": HEAD,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "head_dim": HEAD,
        "max_position_embeddings": POSITIONS,
        "eos_token_id": end_token,
    }
    (folder / "config.json").write_text(json.dumps(config))


def scripted_checkpoint(folder, replies, template=TEMPLATES["xml"]):
    """A reply that is given twice is cut in two ways. One that ends with "..." never ends."""
    chance, pieces, successors = random.Random(0), [], {}
    for number, reply in enumerate(replies):
        chain = cut(reply.encode().decode("latin-1").translate(LETTERS), set(pieces), chance)
        pieces += chain
        last = chain[-1] if reply.endswith("...") else "<|im_end|>"
        successors |= itertools.pairwise([cue(number), *chain, last])
    ids = write_tokenizer(folder, pieces, [cue(number) for number in range(len(replies))])
    write_model(folder, {ids[a]: ids[b] for a, b in successors.items()}, len(ids), ids["<|im_end|>"])
    (folder / "chat_template.jinja").write_text(template)
    return folder
