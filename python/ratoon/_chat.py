"""Generating text in sessions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, Unpack

from ratoon import _native
from ratoon._errors import Error
from ratoon._json import to_json
from ratoon._native import Boundary
from ratoon._options import DEFAULT_MODEL, LoadOptions, Path, Sampling, known

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, kw_only=True)
class DecodeChunk:
    """The tokens of one pass. The session already holds them."""

    tokens: list[int]
    text: str
    """Whole characters, so it may lag behind the tokens. An end token has none."""
    boundary: Boundary
    finish_reason: FinishReason | None
    """Set in the last chunk."""


@dataclass(frozen=True, kw_only=True)
class Generation:
    """One reply."""

    tokens: list[int]
    text: str
    """Without the end token."""
    boundary: Boundary
    finish_reason: FinishReason
    read_tokens: int
    """Of the prompt: those that the session could not reuse."""
    verify_steps: int
    drafted_tokens: int
    accepted_tokens: int


class LanguageModel:
    """A model that generates text, with its tokenizer and chat template. Threads may share one."""

    _model: _native.LanguageModel

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("LanguageModel.from_pretrained makes a model")

    @classmethod
    def from_pretrained(cls, model: Path = DEFAULT_MODEL, **options: Unpack[LoadOptions]) -> Self:
        """Loads a folder or a Hugging Face id."""
        given = known(options, LoadOptions)
        self = cls.__new__(cls)
        self._model = _native.LanguageModel.load(
            model, _native.EngineOptions(given), _native.CheckpointOptions(given)
        )
        return self

    @property
    def max_context(self) -> int:
        """The most tokens that a session can hold."""
        return self._model.max_context()

    @property
    def end_tokens(self) -> list[int]:
        """The tokens that end a reply, unless a call names others."""
        return self._model.end_tokens()

    def new_session(self) -> "Session":
        return session_of(self._model, self._model.new_session())

    def encode(self, text: str) -> list[int]:
        """The text's tokens, and no others. A special token that it spells becomes that token."""
        return self._model.encode(text)

    def encode_chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        enable_thinking: bool | None = None,
    ) -> list[int]:
        """The prompt for the assistant's next turn. A special token that a message spells stays text."""
        return self._model.encode_chat(
            to_json(messages=messages, tools=tools, enable_thinking=enable_thinking)
        )

    def decode(self, tokens: Iterable[int]) -> str:
        """Special tokens are spelled out, and bytes that form no character become U+FFFD."""
        return self._model.decode(tokens)


class Session:
    """Tokens that a model has read, and can continue or cut back without reading them again.

    It serves one thread at a time, and shares its model's cache with the other sessions.
    """

    _model: _native.LanguageModel
    _session: _native.Session

    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise TypeError("LanguageModel.new_session makes a session")

    @property
    def boundary(self) -> Boundary:
        return self._session.boundary()

    @property
    def tokens(self) -> list[int]:
        return self._session.tokens()

    def prefill_empty(self, input_ids: Iterable[int]) -> Boundary:
        """Forgets everything, then reads the tokens."""
        return self._session.prefill_empty(input_ids)

    def prefill_append(self, input_ids_suffix: Iterable[int], start_pos: int, boundary: Boundary) -> Boundary:
        """Reads the tokens after those that the session holds. `start_pos` is the boundary's position."""
        return self._session.prefill_append(input_ids_suffix, start_pos, checked(boundary))

    def decode_spec_stream(
        self, max_new_tokens: int | None, K: int | None, boundary: Boundary, **sampling: Unpack[Sampling]
    ) -> Iterator[DecodeChunk]:
        """Generates from the boundary, a pass at a time as it is asked, so a loop may stop anywhere.

        `K` drafts, from 0 to 8, change the speed and never the reply. None adapts their number.
        """
        options = decode_options(sampling, max_new_tokens=max_new_tokens, K=K)
        return chunks_of(self, self._session.stream(options, checked(boundary)), boundary.position)

    def truncate_or_restore(self, pos: int) -> Boundary:
        """Keeps the first `pos` tokens."""
        return self._session.truncate_or_restore(pos)

    def generate(
        self,
        prompt: Iterable[int],
        *,
        max_tokens: int | None = None,
        draft_tokens: int | None = None,
        **sampling: Unpack[Sampling],
    ) -> Generation:
        """Makes `prompt` the session's tokens, reading only what it does not hold yet, and generates."""
        options = decode_options(sampling, max_tokens=max_tokens, draft_tokens=draft_tokens)
        reply = self._session.generate(prompt, options)
        reason: FinishReason = "stop" if reply.finish_reason == "stop" else "length"
        return Generation(
            tokens=reply.tokens,
            text=self._model.decode(reply.tokens[:-1] if reason == "stop" else reply.tokens),
            boundary=reply.boundary,
            finish_reason=reason,
            read_tokens=reply.read_tokens,
            verify_steps=reply.verify_steps,
            drafted_tokens=reply.drafted_tokens,
            accepted_tokens=reply.accepted_tokens,
        )

    def fork(self) -> "Session":
        """A second session with the same tokens. It shares their cache, and copies nothing."""
        return session_of(self._model, self._session.fork())

    def logits(self) -> list[float]:
        """Of the next token, over the whole vocabulary."""
        return self._session.logits()

    def close(self) -> None:
        """Gives its share of the cache back now, as dropping the last reference to it would."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> "Session":
        return self.fork()


def session_of(model: _native.LanguageModel, native: _native.Session) -> Session:
    session = Session.__new__(Session)
    session._model, session._session = model, native
    return session


def checked(boundary: Boundary) -> Boundary:
    if not isinstance(boundary, Boundary):
        raise TypeError(f"boundary must be a Boundary, not {type(boundary).__name__}")
    return boundary


def decode_options(sampling: Sampling, **lengths: int | None) -> _native.DecodeOptions:
    return _native.DecodeOptions(known(sampling, Sampling) | lengths)


def chunks_of(session: Session, stream: _native.TokenStream, yielded: int) -> Iterator[DecodeChunk]:
    unspoken: list[int] = []
    reason: FinishReason | None = None
    while reason is None:
        try:
            tokens, reply = stream.next()
            reason = None if reply.finish_reason == "cancelled" else reply.finish_reason
            unspoken += tokens[:-1] if reason == "stop" else tokens
            text = session._model.decode(unspoken)
            if reason is None and text.endswith("\N{REPLACEMENT CHARACTER}"):
                text = ""  # the next token may complete a character
            else:
                unspoken = []
            chunk = DecodeChunk(tokens=tokens, text=text, boundary=reply.boundary, finish_reason=reason)
            yielded = chunk.boundary.position
        except Error:
            raise
        except BaseException:
            # Ctrl-C came after the pass, whose tokens nobody will get.
            if session.boundary.position > yielded:
                session.truncate_or_restore(yielded)
            raise
        yield chunk
