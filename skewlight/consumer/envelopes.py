"""The first step in reading an event: parse all but its features, and check its size.

The envelope names the event's model. Only then can `events.py` decode the features.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import msgspec

from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.schema.features import Schema
from skewlight.schema.json_text import nan_as_null
from skewlight.schema.times import parse_time

#: Far more than a row of a table needs. The limit bounds the memory that one event can take.
MAX_EVENT_BYTES = 1 << 20
#: The limit where a model takes images or texts, which are larger.
MAX_MEDIA_EVENT_BYTES = 1 << 24
#: JSON is read recursively, so a record with much deeper nesting could overflow the stack.
MAX_NESTING = 32
#: Ids are indexed, and PostgreSQL cannot index a very long text.
MAX_ID_LENGTH = 256
UNUSABLE_ID = "The id holds a NUL character or is too long."
MAX_INDEX = 2**31 - 1
#: The value of `Envelope.features` in an event that has only a label.
_ABSENT = msgspec.Raw()
_NULL = msgspec.Raw(b"null")
NOT_JSON_ERRORS = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)

_Scalar = float | int | bool | str


class Envelope(msgspec.Struct, gc=False):
    """An event whose features are still undecoded JSON, because its model is not yet known."""

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
    index: Annotated[int, msgspec.Meta(ge=0, le=MAX_INDEX)] = 0
    time: str | float | None = None
    features: msgspec.Raw = _ABSENT
    prediction: _Scalar | list[_Scalar] | None = None
    #: A label is stored under this name, and PostgreSQL cannot index a very long one.
    model: Annotated[str, msgspec.Meta(max_length=MAX_ID_LENGTH)] | None = None
    version: str | int | float | None = None
    decision: str | bool | int | float | None = None
    label: str | bool | int | float | None = None
    context: msgspec.Raw = _NULL
    #: In place of `features` and `context`, the other columns of a table's row that was set aside
    #: or deferred before it could be made an event.
    table_row: msgspec.Raw = _ABSENT


_decode_envelope = msgspec.json.Decoder(Envelope, strict=False).decode


def event_limit(schemas: Iterable[Schema]) -> int:
    """The most bytes that an event may have, where models with these schemas are served."""
    return MAX_MEDIA_EVENT_BYTES if any(schema.media for schema in schemas) else MAX_EVENT_BYTES


def open_envelope(message: bytes, limit: int = MAX_EVENT_BYTES) -> Envelope:
    """Parse a message of at most `limit` bytes. Raises Refused if it is not a valid event."""
    if len(message) > limit:
        raise Refused(f"The event is over the limit of {limit:,} bytes.")
    try:
        try:
            envelope = _decode_envelope(message)
        except msgspec.DecodeError:
            # Python's json module writes NaN, which is not valid JSON.
            envelope = _decode_envelope(nan_as_null(message))
    except NOT_JSON_ERRORS as error:
        raise Refused(json_problem(error)) from None
    except Exception as error:
        raise as_refusal(error) from None
    if envelope.features is _ABSENT and envelope.label is None and envelope.table_row is _ABSENT:
        raise Refused("The event has neither features nor a label.")
    if type(envelope.id) is not str:
        envelope.id = str(envelope.id)
    if "\0" in envelope.id or len(envelope.id) > MAX_ID_LENGTH:
        raise Refused(UNUSABLE_ID)
    return envelope


def is_prediction(envelope: Envelope) -> bool:
    """Whether the event has features. An event without them only reports a label."""
    return envelope.features is not _ABSENT


def is_table_row(envelope: Envelope) -> bool:
    return envelope.table_row is not _ABSENT


def event_time(envelope: Envelope, arrival: float) -> float:
    """The event's time in seconds since 1970, or `arrival` if the event gives no time."""
    try:
        return arrival if envelope.time is None else parse_time(envelope.time)
    except ValueError as error:
        raise Refused(str(error)) from None
    except Exception as error:
        raise as_refusal(error) from None


def record_bytes(message: bytes) -> bytes:
    """The JSON to keep in the event's record. Raises Refused unless all of it can be parsed."""
    if len(message) > 2 * MAX_EVENT_BYTES:
        raise Refused(f"Apart from images the event has over {2 * MAX_EVENT_BYTES:,} bytes.")
    text = nan_as_null(message).strip()
    decode_shallow(text)
    return text


def decode_contexts(envelopes: Sequence[Envelope]) -> tuple[list[Any], dict[int, str]]:
    """Each event's context. Also returns, by index, why a context cannot be kept."""
    texts = [envelope.context for envelope in envelopes]
    try:
        # In one list the contexts are as deep as in their events, and are decoded in one call.
        return decode_shallow(b"[%b]" % b",".join(texts)), {}
    except Refused:
        contexts: list[Any] = [None] * len(texts)
    problems = {}
    for index, text in enumerate(texts):
        try:
            [contexts[index]] = decode_shallow(b"[%b]" % bytes(text))
        except Refused as refusal:
            problems[index] = str(refusal)
    return contexts, problems


def decode_shallow(text: bytes) -> Any:
    """Raises Refused if the JSON is invalid or is nested too deeply."""
    try:
        value = msgspec.json.decode(text)
    except NOT_JSON_ERRORS as error:
        raise Refused(json_problem(error)) from None
    # Counting the brackets is quick, and clears most events without a walk through them.
    brackets = text.count(b"{") + text.count(b"[")
    if brackets > MAX_NESTING and isinstance(value, list):
        # Only one of a list's items can lie on the deepest path.
        brackets -= max(sum(type(item) is dict for item in value) - 1, 0)
    if brackets > MAX_NESTING and _is_nested_too_deeply(value):
        raise Refused(json_problem(RecursionError()))
    return value


def _is_nested_too_deeply(event: Any) -> bool:
    """Walk down one level at a time, because recursion could overflow the stack."""
    containers = [event]
    for _ in range(MAX_NESTING):
        containers = [
            value
            for container in containers
            for value in (container.values() if isinstance(container, dict) else container)
            if isinstance(value, dict | list)
        ]
    return bool(containers)


def json_problem(error: Exception) -> str:
    """A sentence for the user about one of the NOT_JSON_ERRORS."""
    if isinstance(error, RecursionError):
        return f"The event is nested more than {MAX_NESTING} levels deep."
    return "The event is not UTF-8." if isinstance(error, UnicodeDecodeError) else f"{error}."
