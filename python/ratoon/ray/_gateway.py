"""The ingress deployment. Ray's proxy routes before it has a body, and the prefix is in the body."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import BackPressureError, RayServeException
from ray.serve.handle import DeploymentHandle
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from ratoon.ray._affinity import prefix_key
from ratoon.ray._metrics import merged
from ratoon.ray._replica import Call

# These describe one connection, or are set by Ray's proxy.
_NOT_PASSED = {
    "connection",
    "content-length",
    "date",
    "expect",
    "keep-alive",
    "server",
    "te",
    "transfer-encoding",
    "upgrade",
    "x-request-id",
}
# So much of a body is read before a server has checked the key and the origin.
_SMALL_BODY = 256 << 10


class Gateway:
    """The servers check keys, origins and hosts, and word their own refusals."""

    def __init__(
        self, replicas: DeploymentHandle[Any], has_key: bool, max_body: int, body_timeout: float
    ) -> None:
        self._replicas = replicas
        self._has_key, self._max_body, self._body_timeout = has_key, max_body, body_timeout

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except BackPressureError:
            return _refusal(429, "too many requests are waiting; try again soon")
        except (RayError, RayServeException):
            return _refusal(503, "the replica is not available; try again soon")

    async def _answer(self, request: Request) -> Response:
        path = request.scope["raw_path"].decode("latin-1").removeprefix(request.scope["root_path"]) or "/"
        # Serve's config files listen on every address unless they say otherwise.
        if not self._has_key and not _is_loopback(request.scope["server"][0]):
            return _refusal(403, "without an api_key, only the machine itself is served")
        headers = [(name, value) for name, value in request.headers.items() if name not in _NOT_PASSED]
        call = Call(request.method, path, headers)
        if call.method == "GET" and path == "/metrics" and await self._is_admitted(call):
            return await self._metrics(call)
        if call.method != "POST":
            return await self._forward(call)

        length = int(request.headers.get("content-length", 0))
        encoding = request.headers.get("content-encoding", "")
        may_be_large = length > _SMALL_BODY or encoding or "transfer-encoding" in request.headers
        if may_be_large and not await self._is_admitted(call):
            refusal = await self._forward(call)
            refusal.headers["connection"] = "close"
            return refusal
        try:
            body = None if length > self._max_body else await self._read(request)
        except TimeoutError:
            return _refusal(408, f"the body did not arrive within {self._body_timeout:g} s")
        if body is None:
            return _refusal(413, f"the body must have at most {self._max_body >> 20} MiB")
        key = await asyncio.to_thread(prefix_key, path, body, encoding, self._max_body)
        return await self._forward(call._replace(body=body), key)

    async def _read(self, request: Request) -> bytes | None:
        """None if there is too much."""
        body = bytearray()
        async with asyncio.timeout(self._body_timeout):
            async for chunk in request.stream():
                body += chunk
                if len(body) > self._max_body:
                    return None
        return bytes(body)

    async def _is_admitted(self, call: Call) -> bool:
        headers = [(name, value) for name, value in call.headers if name != "content-encoding"]
        stream: Any = self._replicas.options(stream=True).stream.remote(Call("GET", "/v1/models", headers))
        head, *_ = [part async for part in stream]
        return head.status not in (401, 403)

    async def _forward(self, call: Call, key: str | None = None) -> Response:
        # An empty id also sets aside one that the client sent in Ray's own header.
        stream: Any = self._replicas.options(stream=True, session_id=key or "").stream.remote(call)
        try:
            head = await anext(stream)
        except asyncio.CancelledError:
            stream.cancel()
            raise

        async def chunks() -> AsyncIterator[bytes]:
            try:
                async for chunk in stream:
                    yield chunk
            finally:
                stream.cancel()

        headers = {name: value for name, value in head.headers if name.lower() not in _NOT_PASSED}
        return StreamingResponse(chunks(), head.status, headers)

    async def _metrics(self, call: Call) -> Response:
        pages = await self._replicas.broadcast("metrics", call).results_async(return_exceptions=True)
        text = merged(page for page in pages if not isinstance(page, BaseException))
        return Response(text, media_type="text/plain; version=0.0.4")


def _is_loopback(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _refusal(status: int, message: str) -> Response:
    """In a body that every dialect's clients understand. Closing stops the proxy from reading on."""
    kinds = {403: "permission_error", 429: "rate_limit_error", 503: "overloaded_error"}
    error = {"message": message, "type": kinds.get(status, "invalid_request_error")}
    headers = {"connection": "close"} | ({"retry-after": "1"} if status in (429, 503) else {})
    return JSONResponse({"type": "error", "error": error | {"param": None, "code": None}}, status, headers)
