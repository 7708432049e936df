"""POST /events: prediction events, or a KServe or Seldon logger's calls."""

import asyncio

import msgspec
from fastapi import APIRouter, HTTPException, Request

from skewlight.consumer.sources.http import PostSource
from skewlight.schema.failures import Unavailable
from skewlight.schema.json_text import nan_as_null

_WAIT_SECONDS = 20
_BUSY = {"Retry-After": "5"}


def ingest_routes(source: PostSource) -> APIRouter:
    router = APIRouter(tags=["intake"])

    @router.post("/events")
    async def post_events(request: Request) -> dict[str, int]:
        """Answers once the messages are stored, whether as events or set aside."""
        body = await request.body()
        headers = [
            (name, value.encode())
            for name, value in request.headers.items()
            if name.startswith("ce-")
        ]
        messages = [body] if headers else _split(body)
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


def _split(body: bytes) -> list[bytes]:
    """One JSON document, an array of them, or JSON Lines."""
    try:
        text = nan_as_null(body)
        if text.lstrip().startswith(b"["):
            return [bytes(item) for item in msgspec.json.decode(text, type=list[msgspec.Raw])]
        return [bytes(msgspec.json.decode(text, type=msgspec.Raw))]
    except (msgspec.DecodeError, RecursionError):
        return [line for line in body.splitlines() if line.strip()]
