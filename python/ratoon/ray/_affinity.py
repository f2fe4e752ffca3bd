"""Names the prefix that a request shares with the later turns of its conversation."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

# A completion has no turns. One that starts shorter than this may move, and loses no more than this.
_PROMPT_CHARACTERS = 1024
_PROMPT_TOKENS = 256
# Parsed, each value takes tens of bytes however short it is.
_MAX_VALUES = 1 << 20
# The server drops this line too: it differs in each of Claude Code's requests.
_BILLING_HEADER = "x-anthropic-billing-header:"
_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "zstd": "zstd"}


def prefix_key(path: str, body: bytes, encoding: str, max_body: int) -> str | None:
    """None if any replica will do. That covers a bad body, which the server explains."""
    try:
        if codec := _CODECS.get(encoding.strip().lower()):
            body = pa.CompressedInputStream(pa.BufferReader(body), codec).read(max_body)
        if sum(map(body.count, (b",", b"[", b"{"))) > _MAX_VALUES:
            return None
        request = json.loads(body)
        prefix = _prefix(path, request)
        text = json.dumps([prefix, request.get("cache_salt")])
    except (AttributeError, OSError, RecursionError, TypeError, ValueError):
        return None
    return hashlib.sha256(text.encode()).hexdigest() if prefix else None


def _prefix(path: str, request: dict[str, Any]) -> object:
    if path == "/v1/systemone":
        return request.get("state")
    if path == "/v1/completions":
        prompt = request.get("prompt", "")
        if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
            prompt = prompt[0]
        return prompt[: _PROMPT_CHARACTERS if isinstance(prompt, str) else _PROMPT_TOKENS]
    if path in ("/v1/chat/completions", "/v1/messages"):
        return _opening(request.get("system") if path == "/v1/messages" else None, request.get("messages"))
    if path == "/v1/responses":
        return _opening(request.get("instructions"), request.get("input"))
    return None


def _opening(system: Any, turns: Any) -> str:
    """All that comes before the model first speaks. Agents open with several turns, of which the first is
    the same in every conversation. Only the text counts, since clients move cache marks and respell content.
    """
    texts = list(_texts(system))
    for turn in [{"role": "user", "content": turns}] if isinstance(turns, str) else turns:
        if turn.get("role") not in ("system", "developer", "user"):
            break
        texts += _texts(turn.get("content"))
    return "\n".join(filter(None, texts))


def _texts(content: Any) -> Iterator[str]:
    for part in [content] if isinstance(content, str) else content or []:
        text = part if isinstance(part, str) else part.get("text")
        if isinstance(text, str):
            yield text.partition("\n")[2].lstrip("\n") if text.startswith(_BILLING_HEADER) else text
