"""Tiny Pi0-FAST folders: with random weights, or with weights that recite given tokens."""

import json
from dataclasses import replace

import numpy as np
from pi_checkpoints import (
    EMBEDDING,
    LANGUAGE,
    PALIGEMMA,
    TIED_HEAD,
    TINY,
    draw,
    generator,
    openpi_checkpoint,
    seeded_tensors,
    write_json,
)
from pi_tokenizer import PIECES, write_tokenizer
from safetensors.numpy import save_file
from scipy.fft import dct, idct
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# As in PaliGemma, the action tokens take the place of rare pieces near the end.
MORE_PIECES = ["|", *(chr(0x4E00 + index) for index in range(1023 - len(PIECES)))]
SIZES = replace(TINY, vocab=1024)
SKIPPED, SCALE, LOWEST = 128, 10, -130


def write_pieces(folder):
    return SentencePieceProcessor(model_file=str(write_tokenizer(folder, more=MORE_PIECES)))


def smooth_chunk(rows, columns):
    """Normalised actions whose coefficients take one byte or two, and never the same three in a row."""
    return idct(generator("chunk").uniform(-6, 6, (rows, columns)), axis=0, norm="ortho")


def write_codec(folder, chunk):
    """Returns the chunk's tokens. Each has three bytes, so that characters span them."""
    coefficients = np.around(SCALE * dct(chunk, axis=0, norm="ortho")).astype(int) - LOWEST
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    ((text, _),) = spelling.pre_tokenize_str("".join(map(chr, coefficients.flat)))
    words = [text[start : start + 3] for start in range(0, len(text), 3)]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word))))
    pieces = [*sorted(spelling.alphabet()), *(left + right for left, right in merges)]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    bpe = Tokenizer(models.BPE(vocabulary, merges))
    bpe.pre_tokenizer, bpe.decoder = spelling, decoders.ByteLevel()
    write_json(folder / "tokenizer.json", json.loads(bpe.to_str()))
    write_json(folder / "processor_config.json", {"scale": SCALE, "vocab_size": 2048, "min_token": LOWEST})
    return [vocabulary[word] for word in words]


def reply_of(pieces, codes):
    return [*pieces.encode("Action: "), *(SIZES.vocab - 1 - SKIPPED - code for code in codes), pieces["|"]]


def random_tensors():
    """The head has its own, since LeRobot trains it apart from the embedding."""
    tensors = seeded_tensors("pi0", sizes=SIZES) | {TIED_HEAD: draw(TIED_HEAD, (SIZES.vocab, SIZES.width))}
    return {name: values for name, values in tensors.items() if name.startswith(PALIGEMMA)}


def reciting_tensors(pieces, reply):
    """Each token of the reply has a direction, which the first MLP turns into the next one's."""
    assert len(set(reply)) == len(reply) < SIZES.width
    tensors = {name: np.zeros_like(values) for name, values in random_tensors().items()}
    tensors[EMBEDDING][[pieces.bos_id(), pieces["\n"]], 0] = 1
    tensors[EMBEDDING][reply, np.arange(len(reply)) + 1] = 1
    for name in ("gate", "up"):
        np.fill_diagonal(tensors[f"{LANGUAGE}layers.0.mlp.{name}_proj.weight"][: len(reply)], 1)
    np.fill_diagonal(tensors[f"{LANGUAGE}layers.0.mlp.down_proj.weight"][1:], 1)
    return tensors | {TIED_HEAD: tensors[EMBEDDING].copy()}


def fill(folder, shape, recite=None, prefix=""):
    """Gives a folder its tokenizers and weights. `recite` makes a reply of the right one."""
    pieces = write_pieces(folder)
    reply = reply_of(pieces, write_codec(folder / "action_tokenizer", smooth_chunk(*shape)))
    tensors = reciting_tensors(pieces, recite(reply)) if recite else random_tensors()
    save_file({prefix + name: values for name, values in tensors.items()}, folder / "model.safetensors")
    return folder


def openpi_fast_checkpoint(folder, robot, recite=None):
    openpi_checkpoint(folder, "pi0", robot, chunk_length=10)
    return fill(folder, (10, {"libero": 7, "droid": 8}[robot]), recite)
