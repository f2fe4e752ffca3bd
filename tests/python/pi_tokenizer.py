"""A small SentencePiece model with Gemma's settings. Its pieces are spelled out, never trained."""

import string

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

Piece = ModelProto.SentencePiece
WORDS = (
    "Task Action pick open ▁State ▁- ▁a ▁and ▁block ▁bowl ▁close ▁cup ▁drawer ▁fold ▁in ▁it ▁on ▁open ▁pick "
    "▁place ▁put ▁red ▁the ▁towel ▁up"
)
# Each beginning of a word is a piece, so that merges can reach the word. Digits never merge.
MERGED = dict.fromkeys(word[:end] for word in WORDS.split() for end in range(2, len(word) + 1))
PIECES = {
    **dict.fromkeys(["<pad>", "<eos>", "<bos>"], Piece.CONTROL),
    "<unk>": Piece.UNKNOWN,
    **dict.fromkeys(["<mask>", "\n", "\n\n", "▁▁"], Piece.USER_DEFINED),
    **{f"<0x{byte:02X}>": Piece.BYTE for byte in range(256)},
    **dict.fromkeys([*MERGED, *"▁.,:;-_", *string.ascii_letters, *string.digits], Piece.NORMAL),
}


def write_tokenizer(folder, name="tokenizer.model", more=()):
    pieces = PIECES | dict.fromkeys(more, Piece.NORMAL)
    model = ModelProto(
        pieces=[
            Piece(piece=piece, type=kind, score=-index if kind == Piece.NORMAL else 0)
            for index, (piece, kind) in enumerate(pieces.items())
        ],
        trainer_spec=TrainerSpec(
            model_type=TrainerSpec.BPE,
            vocab_size=len(pieces),
            byte_fallback=True,
            split_digits=True,
            pad_id=0,
            eos_id=1,
            bos_id=2,
            unk_id=3,
            eos_piece="<eos>",
            bos_piece="<bos>",
        ),
        normalizer_spec={"name": "identity", "add_dummy_prefix": False, "remove_extra_whitespaces": False},
    )
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name
