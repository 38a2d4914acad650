"""Refuses a request by its host name or its size, before any route reads it."""

from collections.abc import Sequence
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse


class Guard:
    """`hosts` are the names that the server answers to, or None for any.

    Checking them keeps a web page from reaching a loopback server through a name of its own.
    """

    def __init__(self, app: Any, body_bytes: int, hosts: Sequence[str] | None) -> None:
        self._app, self._body_bytes, self._hosts = app, body_bytes, hosts

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        name = host if host.endswith("]") or ":" not in host else host.rpartition(":")[0]
        if self._hosts and name.lower() not in self._hosts:
            refusal = JSONResponse({"error": f"Call this server as {self._hosts[0]}."}, 400)
            return await refusal(scope, receive, send)
        body, has_more = bytearray(), True
        stated = int(headers.get("content-length", 0))
        while has_more and max(stated, len(body)) <= self._body_bytes:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
        if max(stated, len(body)) > self._body_bytes:
            error = f"The body is over the limit of {self._body_bytes:,} bytes."
            return await JSONResponse({"error": error}, 413)(scope, receive, send)
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Any:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)
