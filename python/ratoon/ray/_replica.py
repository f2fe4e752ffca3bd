"""The deployment that owns a server, and passes requests to it as they came."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

import aiohttp
from ray import serve
from yarl import URL

from ratoon import Error
from ratoon.ray._server import Server

Headers = list[tuple[str, str]]


class Call(NamedTuple):
    method: str
    path: str
    headers: Headers
    body: bytes = b""


class Head(NamedTuple):
    status: int
    headers: Headers


class Replica:
    async def __init__(self, flags: list[str], api_key: str | None) -> None:  # type: ignore[misc]
        self._server = await asyncio.to_thread(Server, flags, api_key)
        self._client = aiohttp.ClientSession(
            # A new connection costs little on loopback, and cannot be one that the server is just closing.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
        )

    def _send(self, call: Call) -> "aiohttp.client._RequestContextManager":
        url = URL(self._server.url).with_path(call.path, encoded=True)
        return self._client.request(call.method, url, headers=call.headers, data=call.body or None)

    async def stream(self, call: Call) -> AsyncIterator[Head | bytes]:
        """Cancelling this closes the connection, which cancels the request in the server."""
        async with self._send(call) as response:
            yield Head(response.status, list(response.headers.items()))
            async for chunk in response.content.iter_any():
                yield chunk

    async def metrics(self, call: Call) -> tuple[str, str]:
        async with self._send(call) as response:
            response.raise_for_status()
            return serve.get_replica_context().replica_id.unique_id, await response.text()

    async def check_health(self) -> None:
        self._server.check_running()
        async with self._send(Call("GET", "/health", [])) as response:
            # A server with no connection to spare is busy, not broken.
            if response.status not in (200, 429):
                raise Error(f"the server's health is {await response.text()}")

    async def __del__(self) -> None:
        if hasattr(self, "_client"):
            await self._client.close()
            await asyncio.to_thread(self._server.stop)
