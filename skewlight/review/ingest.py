"""POST /events: prediction events, or a KServe or Seldon logger's calls."""

import asyncio
import base64
import binascii
import hmac

import msgspec
from fastapi import APIRouter, HTTPException, Request

from skewlight.audit.catalog import Unavailable
from skewlight.consumer.posts import PostSource
from skewlight.consumer.source import MAX_MESSAGE_BYTES
from skewlight.schema.json_text import nan_as_null

_WAIT_SECONDS = 20
_BUSY = {"Retry-After": "5"}


def ingest_routes(source: PostSource, tokens: list[str]) -> APIRouter:
    router = APIRouter()

    @router.post("/events")
    async def post_events(request: Request) -> dict[str, int]:
        """Answers once the messages are stored, whether as events or set aside."""
        given = _token(request.headers.get("authorization", ""))
        if not any(hmac.compare_digest(given, token.encode()) for token in tokens):
            raise HTTPException(401, "Give the ingest token.", {"WWW-Authenticate": "Bearer"})
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise HTTPException(413, f"A body may have at most {MAX_MESSAGE_BYTES:,} bytes.")
        headers = [
            (name, value.encode())
            for name, value in request.headers.items()
            if name.startswith("ce-")
        ]
        messages = [bytes(body)] if headers else _split(bytes(body))
        outcome = source.post(messages, headers)
        stored = asyncio.wrap_future(outcome)
        await asyncio.wait([stored], timeout=_WAIT_SECONDS)
        if outcome.cancel():
            raise HTTPException(503, "Intake is paused; nothing was stored.", _BUSY)
        try:
            await stored
        except Unavailable as error:
            raise HTTPException(503, str(error), _BUSY) from None
        return {"received": len(messages)}

    return router


def _token(authorization: str) -> bytes:
    """A bearer token; or the password of a URL, which is all that KServe's logger can send."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode()
    try:
        return base64.b64decode(credentials.encode()).partition(b":")[2]
    except binascii.Error:
        return b""


def _split(body: bytes) -> list[bytes]:
    """One JSON document, an array of them, or JSON Lines."""
    try:
        text = nan_as_null(body)
        if text.lstrip().startswith(b"["):
            return [bytes(item) for item in msgspec.json.decode(text, type=list[msgspec.Raw])]
        return [bytes(msgspec.json.decode(text, type=msgspec.Raw))]
    except (msgspec.DecodeError, RecursionError):
        return [line for line in body.splitlines() if line.strip()]
