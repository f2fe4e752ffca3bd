"""PieceTokenizer against `sentencepiece` and `tokenizers`, on a small model with Gemma's settings."""

import copy
import json
import random
from types import SimpleNamespace

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from text_probe import InputError, Probe, examples

CONTROLS = ["<pad>", "<eos>", "<bos>", "<unk>"]
TURNS = ["<start_of_turn>", "<end_of_turn>"]
USER_DEFINED = [*TURNS, "<mask>", "<loc0001>", "<b>", "\n", "\n\n", "\n\n\n", "▁▁", "▁▁▁", "▁▁▁▁"]
SAMPLE = "pick up the red cube and place it in a basket on top of drawer Task: State: Action: gripper,"
WORDS = [*SAMPLE.split(), "banana", "aaaa", "café", "über", "機械", "手臂", "привет"]
FRAGMENTS = [
    *WORDS,
    *CONTROLS,
    *USER_DEFINED,
    *" \t\r\n\0;-0189<>▁é\u0301🤖\ufeff\ufffd",
    "   ",
    "<0x41>",
    "<image>",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.just(" ") | st.text(max_size=3), max_size=30).map("".join)


def train(path, **changes):
    draw = random.Random(0)
    lines = [" ".join([*draw.choices(WORDS, k=8), str(draw.randint(-1, 255)), "<bos"]) for _ in range(300)]
    settings = {
        "model_type": "bpe",
        "vocab_size": 420,
        "byte_fallback": True,
        "split_digits": True,
        "allow_whitespace_only_pieces": True,
        "normalization_rule_name": "identity",
        "add_dummy_prefix": False,
        "remove_extra_whitespaces": False,
        "user_defined_symbols": USER_DEFINED,
        "pad_id": 0,
        "eos_id": 1,
        "bos_id": 2,
        "unk_id": 3,
        "eos_piece": "<eos>",
        "bos_piece": "<bos>",
    }
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            num_threads=1,
            minloglevel=2,
            **settings | changes,
        )
    return sentencepiece.SentencePieceProcessor(model_file=str(path))


def convert(model):
    """The model in the layout of PaliGemma's tokenizer.json."""
    vocab = {model.id_to_piece(token): token for token in range(model.vocab_size())}
    vocab = {"\t" if piece == "<0x09>" else piece: token for piece, token in vocab.items()}
    pairs = [(piece[:cut], piece[cut:]) for piece in vocab for cut in range(1, len(piece))]
    merges = [(left, right) for left, right in pairs if left in vocab and right in vocab]
    merges.sort(key=lambda pair: (model.get_score(vocab["".join(pair)]), *map(len, pair)), reverse=True)
    result = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    result.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    result.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "merged_with_previous")
    for content in [*CONTROLS, *USER_DEFINED, "<image>"]:
        special = content in [*CONTROLS, *TURNS, "<image>"]
        result.add_tokens([tokenizers.AddedToken(content, normalized=False, special=special)])
    return result


def encode(probe, text):
    return probe(encode_pieces=list(text.encode()))


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    # The names say nothing of the formats.
    folder = tmp_path_factory.mktemp("pieces")
    model = train(folder / "proto")
    converted = convert(model)
    converted.save(str(folder / "json"))
    return SimpleNamespace(
        folder=folder, model=model, converted=converted, json=json.loads(converted.to_str())
    )


@pytest.fixture(scope="module")
def probe(build):
    with Probe(build) as probe:
        yield probe


@pytest.fixture
def load_json(probe, tmp_path):
    def load(content):
        (tmp_path / "tokenizer.json").write_text(json.dumps(content))
        return probe(pieces=tmp_path / "tokenizer.json")

    return load


@pytest.mark.parametrize("form", ["proto", "json"])
def test_both_forms_give_the_ids_of_sentencepiece(gemma, probe, form):
    assert probe(pieces=gemma.folder / form) == {"size": gemma.model.vocab_size(), "bos": 2}

    @examples(400)
    @given(TEXTS)
    def check(text):
        tokens = encode(probe, text)
        assert tokens == gemma.model.encode(text)
        assert min(tokens, default=4) >= len(CONTROLS)

    check()
    for text in ["", "Task: pick up the cube, State: -1 0 128 255;\nAction: ", " " * 23, "a" * 23]:
        assert encode(probe, text) == gemma.model.encode(text)


def test_json_gives_the_ids_of_tokenizers(gemma, probe):
    probe(pieces=gemma.folder / "json")

    @examples(300)
    @given(TEXTS.map(lambda text: text.replace("▁", " ")))
    def check(text):
        for special in [*CONTROLS, "<image>"]:
            text = text.replace(special, "_")
        assert encode(probe, text) == gemma.converted.encode(text).ids

    check()


def test_tokens_added_later_are_found_and_counted(gemma, probe, load_json):
    extended = tokenizers.Tokenizer.from_str(gemma.converted.to_str())
    extended.add_tokens(["<seg000>", "red cube", "x<b"])
    assert load_json(json.loads(extended.to_str()))["size"] == extended.get_vocab_size()
    text = "the red cube<seg000> x<b x<b>"
    assert encode(probe, text) == extended.encode(text).ids


@pytest.mark.parametrize("form", ["proto", "json"])
def test_invalid_utf8_is_refused(gemma, probe, form):
    probe(pieces=gemma.folder / form)
    with pytest.raises(InputError, match="UTF-8"):
        probe(encode_pieces=list(b"caf\xe9"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_may_be_saved_by_an_editor(gemma, probe, tmp_path, encoding):
    (tmp_path / "saved").write_text("\n" + gemma.converted.to_str(pretty=True), encoding, newline="\r\n")
    probe(pieces=tmp_path / "saved")
    assert encode(probe, "the café\n") == gemma.model.encode("the café\n")


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["model", "type"], "Unigram", "model.type must be BPE"),
        (["model", "byte_fallback"], False, "model.byte_fallback must be true"),
        (["model", "ignore_merges"], True, "model.ignore_merges must be false"),
        (["model", "dropout"], 0.1, "model.dropout must be null"),
        (["normalizer"], None, "normalizer must replace each space"),
        (
            ["normalizer"],
            {"type": "Prepend", "prepend": "▁"},
            'normalizer.type must be Replace, not "Prepend"',
        ),
        (["normalizer", "pattern"], {"Regex": " +"}, "normalizer.pattern.String must be one space"),
        (["normalizer", "content"], "_", "normalizer.content must be ▁"),
        (["pre_tokenizer"], {"type": "Metaspace"}, 'pre_tokenizer.type must be Split, not "Metaspace"'),
        (["pre_tokenizer", "pattern"], {"String": "▁"}, "pre_tokenizer.pattern.String must be one space"),
        (["pre_tokenizer", "invert"], True, "pre_tokenizer.invert must be false"),
        (["added_tokens", 6, "lstrip"], True, r"added_tokens\[6\].lstrip must be false"),
    ],
)
def test_what_is_not_computed_is_refused_by_name(gemma, load_json, path, value, message):
    part = content = copy.deepcopy(gemma.json)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    with pytest.raises(InputError, match=f"tokenizer.json: {message}"):
        load_json(content)


@pytest.mark.parametrize("piece", ["<bos>", "<0xF0>"])
def test_a_missing_token_is_named(gemma, load_json, piece):
    content = json.loads(json.dumps(gemma.json).replace(f'"{piece}"', '"<other>"'))
    content["model"]["merges"] = []
    with pytest.raises(InputError, match=f"model.vocab must hold.*{piece}"):
        load_json(content)


def test_other_files_are_refused(gemma, probe, tmp_path):
    proto = (gemma.folder / "proto").read_bytes()
    for content, message in [
        (b"", "neither"),
        (b"<html>Access to this model is restricted</html>", "neither"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b'{"bos_token": "<bos>"}', "model must be an object, but is missing"),
        (b'{"model": {', "invalid JSON"),
        *((proto[:size], "neither") for size in range(3000, 3020)),
    ]:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(InputError, match=f"file: .*{message}"):
            probe(pieces=tmp_path / "file")


def test_another_kind_of_model_loses_no_text(probe, tmp_path):
    train(tmp_path / "model", bos_id=-1)
    with pytest.raises(InputError, match="must have a BOS token"):
        probe(pieces=tmp_path / "model")
    train(tmp_path / "model", byte_fallback=False, vocab_size=150)
    probe(pieces=tmp_path / "model")
    with pytest.raises(InputError, match="no byte fallback"):
        encode(probe, "the 🤖")
