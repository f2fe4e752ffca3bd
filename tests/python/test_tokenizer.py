"""The tokenizer gives the ids that the `tokenizers` library gives."""

import json
import random
import re
import time
import unicodedata

import pytest
from checkpoints import gemma_tokenizer
from hypothesis import given
from hypothesis import strategies as st
from text_probe import InputError, Probe, examples
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split


def word_pattern(letter=r"\p{L}", number=r"\p{N}"):
    """The pattern of the Qwen and Llama 3 families, which differ in these two parts."""
    return Regex(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letter}]+|{number}"
        rf"| ?[^\s{letter}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def split_then_bytes(*splits):
    return Sequence([*splits, ByteLevel(add_prefix_space=False, use_regex=False)])


# name: (normalizer, pre-tokenizer)
RECIPES = {
    "qwen2": (normalizers.NFC(), split_then_bytes(Split(word_pattern(), "isolated"))),
    "qwen3_5": (normalizers.NFC(), split_then_bytes(Split(word_pattern(r"\p{L}\p{M}"), "isolated"))),
    "llama3": (None, split_then_bytes(Split(word_pattern(number=r"\p{N}{1,3}"), "isolated"))),
    "smollm2": (None, Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)])),
    "prefix_space": (normalizers.NFKC(), Sequence([Digits(), ByteLevel(add_prefix_space=True)])),
    "two_splits": (
        normalizers.Sequence([normalizers.NFKC(), normalizers.NFD()]),
        split_then_bytes(Split(".", "isolated"), Split(Regex(r"\S+|\n"), "removed", invert=True)),
    ),
}
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
ADDED = [
    AddedToken("<think>", normalized=False),
    AddedToken("<think>deep", normalized=False),
    AddedToken("<pad>", lstrip=True, rstrip=True, normalized=False),
    AddedToken("solo", single_word=True),
    AddedToken("cafe\u0301s", normalized=True),
]
FRAGMENTS = [
    *[
        "the",
        " the",
        "There",
        " refund",
        "naïve",
        "cafés",
        "Привет",
        " мир",
        "你好",
        "世界",
        "한국어",
        "नमस्ते",
    ],
    *[
        "'s",
        "'T",
        "'Re",
        "'ll",
        "'ſ",
        "’s",
        "1",
        "23",
        "4567",
        "٣",
        "½",
        "Ⅷ",
        ".",
        "...",
        "!?",
        "_",
        "<",
        "|>",
    ],
    *[
        " ",
        "  ",
        "\t",
        "\n",
        "\r\n",
        "\n\n",
        "\x0b",
        "\x1c",
        "\x85",
        "\xa0",
        "\u180e",
        "\u2028",
        "\u3000",
        "\0",
    ],
    *[
        "e",
        "\u0301",
        "\u0323",
        "\u0338",
        "\u0344",
        "\u212b",
        "ﬁ",
        "\u1100",
        "\u1161",
        "\u11a7",
        "\u11a8",
        "가",
    ],
    *["\u09c7", "\u09be", "\u0f73", "👩\u200d💻", "\ufe0f", "\ufeff", "\ufffd", "\U00011f04", "\U00011de0"],
    *["▁", "▁▁", "<0x41>", "<bos>", "<end_of_turn>"],
    *SPECIAL,
    *(token.content for token in ADDED),
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=24).map("".join)


def like_gemma():
    """Some pieces hold a space inside them, and merges reach the spelling of a byte's token."""
    words = [*FRAGMENTS[:30], "the refund", ". the", "    ", "<0x41"]
    tokenizer = gemma_tokenizer(words).backend_tokenizer
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([*ADDED, AddedToken("e the", normalized=True)])
    return tokenizer


def train(name):
    if name == "gemma":
        return like_gemma()
    tokenizer = Tokenizer(models.BPE(ignore_merges=name == "llama3"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = RECIPES[name]
    tokenizer.decoder = decoders.ByteLevel()
    draw = random.Random(0)
    words = [fragment for fragment in FRAGMENTS if fragment not in {token.content for token in ADDED}]
    corpus = ["".join(draw.choices(words, k=40)) for _ in range(200)]
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=ByteLevel.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(ADDED)
    return tokenizer


@pytest.fixture(scope="module")
def probe(build):
    with Probe(build) as probe:
        yield probe


@pytest.fixture(scope="module", params=[*RECIPES, "gemma", "real_smollm2", "tiny_qwen36"])
def tokenizer_file(request, tmp_path_factory):
    if request.param == "real_smollm2":
        return request.getfixturevalue("real_checkpoint") / "tokenizer.json"
    if request.param == "tiny_qwen36":
        return request.getfixturevalue("shared") / "models/tiny-qwen36/tokenizer.json"
    path = tmp_path_factory.mktemp(request.param) / "tokenizer.json"
    train(request.param).save(str(path))
    return path


def load(probe, path):
    reference = Tokenizer.from_file(str(path))
    assert probe(tokenizer=path) == reference.get_vocab_size()
    return reference


def ids(reference, text, plain=False):
    reference.encode_special_tokens = plain
    return reference.encode(text, add_special_tokens=False).ids


def test_generated_text(probe, tokenizer_file):
    reference = load(probe, tokenizer_file)

    @examples(100)
    @given(texts, st.lists(texts, min_size=2, max_size=3))
    def check(start, endings):
        prompts = [start + ending for ending in endings]
        expected = [ids(reference, prompt) for prompt in prompts]
        assert [probe(encode=prompt) for prompt in prompts] == expected
        assert probe(encode_all=prompts) == expected
        assert probe(encode_plain=prompts[0]) == ids(reference, prompts[0], plain=True)
        if reference.model.byte_fallback:
            assert probe(decode=expected[0]) == reference.decode(expected[0], skip_special_tokens=False)

    check()


def test_decoding_any_tokens(probe, tokenizer_file):
    reference = load(probe, tokenizer_file)
    draw = random.Random(0)
    # Most of the first 300 tokens are single bytes, which make broken characters.
    for limit in [300, reference.get_vocab_size(with_added_tokens=False)] * 100:
        tokens = [draw.randrange(limit) for _ in range(12)] + ids(reference, "<|im_end|>")
        if reference.model.byte_fallback:
            # `tokenizers` gives up a whole run of byte tokens if one is broken, which a stream could not do.
            pieces = [reference.id_to_token(token).replace("▁", " ") for token in tokens]
            parts = [bytes.fromhex(p[3:5]) if re.fullmatch("<0x..>", p) else p.encode() for p in pieces]
            assert probe(decode=tokens) == b"".join(parts).decode(errors="replace")
        else:
            assert probe(decode=tokens) == reference.decode(tokens, skip_special_tokens=False)


@pytest.mark.parametrize("name", ["qwen3_5", "prefix_space"])
def test_characters_from_all_of_unicode(probe, tmp_path, name):
    train(name).save(str(tmp_path / "tokenizer.json"))
    reference = load(probe, tmp_path / "tokenizer.json")
    codes = [*range(0xD800), *range(0xF900, 0x20000), *range(0x2F800, 0x2FA20), *range(0xE0000, 0xE0200)]
    # Every mark and number, where versions of Unicode differ most, and a sample of the rest.
    chosen = [chr(code) for code in codes if code % 11 == 0 or unicodedata.category(chr(code))[0] in "MN"]
    for first in range(0, len(chosen), 500):
        text = "".join(f"e{c}\u0323 1{c}.{c}\n" for c in chosen[first : first + 500])
        assert probe(encode=text) == ids(reference, text)


@pytest.mark.parametrize("name", ["qwen2", "smollm2", "gemma"])
def test_long_runs_take_linear_time(probe, tmp_path, name):
    train(name).save(str(tmp_path / "tokenizer.json"))
    reference = load(probe, tmp_path / "tokenizer.json")
    for unit in ["the", " ", "\n", " \t", "1", ".", "\u0301\u0323", "世", "<|im_", "<pad> ", "solo"]:
        assert probe(encode=unit * 1000 + "x") == ids(reference, unit * 1000 + "x")
        # A step for each pair of these 200,000 characters would take a minute.
        started = time.monotonic()
        probe(encode=unit * (200_000 // len(unit)) + "x")
        assert time.monotonic() - started < 5, repr(unit)


def test_whole_words_skip_merges_only_if_asked(probe, tmp_path):
    spec = json.loads(train("llama3").to_str())
    spec["model"]["merges"] = [" ".join(merge) for merge in spec["model"]["merges"][:3]]
    lengths = []
    for spec["model"]["ignore_merges"] in [True, False]:
        (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
        reference = load(probe, tmp_path / "tokenizer.json")
        assert probe(encode=" refund") == ids(reference, " refund")
        lengths.append(len(probe(encode=" refund")))
    assert lengths[0] == 1 < lengths[1]


def test_merges_do_not_make_a_special_token_out_of_data(probe, tmp_path):
    gemma_tokenizer(["<bos>"]).backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    reference = load(probe, tmp_path / "tokenizer.json")
    assert probe(encode="<bos>") == [2]
    assert [reference.id_to_token(token) for token in probe(encode_plain="<bos>")] == ["<bos", ">"]


def test_a_decoder_that_gemmas_lacks_is_refused(probe, tmp_path):
    tokenizer = like_gemma()
    for decoder, message in [(decoders.Strip(" ", 1), 'not "Strip"'), (decoders.Replace("_", " "), "be ▁")]:
        tokenizer.decoder = decoder
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        with pytest.raises(InputError, match=f"decoder.*{message}"):
            probe(tokenizer=tmp_path / "tokenizer.json")


def split_on(expression, behavior="Isolated"):
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": behavior, "invert": False}


@pytest.fixture(scope="module")
def qwen_text():
    return train("qwen2").to_str()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["model", "type"], "Unigram", 'model.type must be BPE, not "Unigram"'),
        (["model", "byte_fallback"], True, 'normalizer.type must be Replace, not "NFC"'),
        (["model", "dropout"], 0.1, "model.dropout must be null, not 0.1"),
        (["model", "end_of_word_suffix"], "</w>", "model.end_of_word_suffix must be empty"),
        (["model", "vocab"], [], "model.vocab must be an object, not a list"),
        (["model", "vocab", "a"], -1, 'model.vocab["a"] must be a token id, not -1'),
        (["model", "vocab", "a"], 0, "model.vocab gives the id 0 twice"),
        (["model", "merges", 2], ["a", "zzz"], 'model.merges[2] is ["a","zzz"], but the vocabulary'),
        (["model", "merges", 2], "a", "model.merges[2] must be a pair"),
        (["model"], None, "model must be an object, not null"),
        (["normalizer"], {"type": "Lowercase"}, "normalizer.type must be NFC"),
        (["normalizer"], {}, "normalizer.type must be a string, but is missing"),
        (["decoder"], {"type": "Metaspace"}, 'decoder.type must be ByteLevel, not "Metaspace"'),
        (["pre_tokenizer"], {"type": "Metaspace"}, 'not "Metaspace"'),
        (["pre_tokenizer"], None, "pre_tokenizer must end in ByteLevel"),
        (["pre_tokenizer", "pretokenizers", 0], split_on("a", "Contiguous"), 'not "Contiguous"'),
        (["pre_tokenizer", "pretokenizers", 0], split_on(r"\bx"), r'[0].pattern: "\b" is not supported'),
        (["pre_tokenizer", "pretokenizers", 0], split_on("a*"), "must not match empty text"),
        (["pre_tokenizer", "pretokenizers", 0], split_on("(a"), "missing closing parenthesis"),
        (["added_tokens", 1, "id"], 7, "added_tokens[1].id must be"),
    ],
)
def test_refusals_name_the_field(probe, tmp_path, qwen_text, path, value, message):
    parent = spec = json.loads(qwen_text)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    with pytest.raises(InputError) as error:
        probe(tokenizer=tmp_path / "tokenizer.json")
    assert str(error.value).startswith(f"{tmp_path}/tokenizer.json: ")
    assert message in str(error.value)
