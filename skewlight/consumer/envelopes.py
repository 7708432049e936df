"""Opening one event far enough to know its id and its model, and the limits on its size."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.schema.features import Schema
from skewlight.schema.json_text import nan_as_null
from skewlight.schema.times import parse_time

MAX_EVENT_BYTES, MAX_MEDIA_EVENT_BYTES = 1 << 20, 1 << 24
MAX_NESTING = 32
MAX_ID_LENGTH = 256
_ABSENT = msgspec.Raw()
NOT_JSON_ERRORS = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)

_Scalar = float | int | bool | str


class Envelope(msgspec.Struct, gc=False):
    """An event whose features are still bytes: which model reads them is not yet known."""

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
    index: Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)] = 0
    time: str | float | None = None
    features: msgspec.Raw = _ABSENT
    prediction: _Scalar | list[_Scalar] | None = None
    #: A label is stored under this name, and PostgreSQL cannot index a very long one.
    model: Annotated[str, msgspec.Meta(max_length=MAX_ID_LENGTH)] | None = None
    version: str | int | float | None = None
    decision: str | bool | int | float | None = None
    label: str | bool | int | float | None = None


_decode_envelope = msgspec.json.Decoder(Envelope, strict=False).decode


def event_limit(schemas: Iterable[Schema]) -> int:
    return MAX_MEDIA_EVENT_BYTES if any(schema.media for schema in schemas) else MAX_EVENT_BYTES


def open_envelope(message: bytes, limit: int = MAX_EVENT_BYTES) -> Envelope:
    if len(message) > limit:
        raise Refused(f"The event is over the limit of {limit:,} bytes.")
    try:
        try:
            envelope = _decode_envelope(message)
        except msgspec.DecodeError:
            envelope = _decode_envelope(nan_as_null(message))
    except NOT_JSON_ERRORS as error:
        raise Refused(json_problem(error)) from None
    except Exception as error:
        raise as_refusal(error) from None
    if envelope.features is _ABSENT and envelope.label is None:
        raise Refused("The event has neither features nor a label.")
    if type(envelope.id) is not str:
        envelope.id = str(envelope.id)
    if "\0" in envelope.id or len(envelope.id) > MAX_ID_LENGTH:
        raise Refused("The id holds a NUL character or is too long.")
    return envelope


def is_prediction(envelope: Envelope) -> bool:
    return envelope.features is not _ABSENT


def event_time(envelope: Envelope, arrival: float) -> float:
    try:
        return arrival if envelope.time is None else parse_time(envelope.time)
    except ValueError as error:
        raise Refused(str(error)) from None
    except Exception as error:
        raise as_refusal(error) from None


def record_bytes(message: bytes) -> bytes:
    """The bytes to keep in a record, once all of them are found readable."""
    if len(message) > 2 * MAX_EVENT_BYTES:
        raise Refused(f"Apart from images the event has over {2 * MAX_EVENT_BYTES:,} bytes.")
    text = nan_as_null(message).strip()
    try:
        event = msgspec.json.decode(text)
    except NOT_JSON_ERRORS as error:
        raise Refused(json_problem(error)) from None
    if text.count(b"{") + text.count(b"[") > MAX_NESTING:
        level = [event]
        for _ in range(MAX_NESTING):
            inner = (own.values() if isinstance(own, dict) else own for own in level)
            level = [
                value for values in inner for value in values if isinstance(value, dict | list)
            ]
        if level:
            raise Refused(json_problem(RecursionError()))
    return text


def json_problem(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"The event is nested more than {MAX_NESTING} levels deep."
    return "The event is not UTF-8." if isinstance(error, UnicodeDecodeError) else f"{error}."
