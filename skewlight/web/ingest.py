"""`POST /events`: receives prediction events, or the CloudEvents of a KServe or Seldon logger.

The route hands the messages to the consumer, and answers only when the consumer has stored them.
"""

import asyncio

import msgspec
from fastapi import APIRouter, HTTPException, Request

from skewlight.consumer.sources.http import PostSource
from skewlight.schema.failures import Unavailable
from skewlight.schema.json_text import nan_as_null

#: If the consumer has not begun to store the messages after this long, the client must try again.
_WAIT_SECONDS = 20
_RETRY_HEADERS = {"Retry-After": "5"}


def ingest_routes(source: PostSource) -> APIRouter:
    router = APIRouter(tags=["intake"])

    @router.post("/events")
    async def post_events(request: Request) -> dict[str, int]:
        """Send events. The response comes once each message is stored, as an event or a reject."""
        body = await request.body()
        cloud_event_headers = [
            (name, value.encode())
            for name, value in request.headers.items()
            if name.startswith("ce-")
        ]
        # A CloudEvent is always one message, even if its body is an array.
        messages = [body] if cloud_event_headers else _split_messages(body)
        outcome = source.post(messages, cloud_event_headers)
        stored = asyncio.wrap_future(outcome)
        await asyncio.wait([stored], timeout=_WAIT_SECONDS)
        # Cancelling succeeds only if the consumer has not taken the messages yet.
        if outcome.cancel():
            raise HTTPException(503, "Intake is paused; nothing was stored.", _RETRY_HEADERS)
        try:
            await stored
        except Unavailable as error:
            raise HTTPException(503, str(error), _RETRY_HEADERS) from None
        return {"received": len(messages)}

    return router


def _split_messages(body: bytes) -> list[bytes]:
    """Split a body that is one JSON document, an array of documents, or JSON Lines."""
    try:
        text = nan_as_null(body)
        if text.lstrip().startswith(b"["):
            return [bytes(item) for item in msgspec.json.decode(text, type=list[msgspec.Raw])]
        return [bytes(msgspec.json.decode(text, type=msgspec.Raw))]
    except (msgspec.DecodeError, RecursionError):
        return [line for line in body.splitlines() if line.strip()]
