"""Decoding prediction events and labels, a batch at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from skewlight.consumer.media_events import Unpacker, needs_unpacking
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE, Feature, Schema, encode_categories
from skewlight.schema.json_text import nan_as_null
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows
from skewlight.schema.times import parse_time

MAX_EVENT_BYTES, MAX_MEDIA_EVENT_BYTES = 1 << 20, 1 << 24
MAX_NESTING = 32
MAX_ID_LENGTH = 256
_ABSENT = msgspec.Raw()
_NOT_JSON = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)


class Envelope(msgspec.Struct, gc=False):
    """An event whose features are still bytes: which model reads them is not yet known."""

    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
    index: Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)] = 0
    time: str | float | None = None
    features: msgspec.Raw = _ABSENT
    prediction: float | list[float] | None = None
    model: str | None = None
    version: str | int | float | None = None
    decision: str | bool | int | float | None = None
    label: str | bool | int | float | None = None


_decode_envelope = msgspec.json.Decoder(Envelope, strict=False).decode


class Refused(Exception):
    """Why one message is set aside."""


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
    except _NOT_JSON as error:
        raise Refused(_reason(error)) from None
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
    except (ValueError, OverflowError):
        raise Refused(f"The time {envelope.time!r} is neither ISO 8601 nor an epoch.") from None


def record_bytes(message: bytes) -> bytes:
    """The bytes to keep in a record, once all of them are found readable."""
    if len(message) > 2 * MAX_EVENT_BYTES:
        raise Refused(f"Apart from images the event has over {2 * MAX_EVENT_BYTES:,} bytes.")
    text = nan_as_null(message).strip()
    try:
        event = msgspec.json.decode(text)
    except _NOT_JSON as error:
        raise Refused(_reason(error)) from None
    if text.count(b"{") + text.count(b"[") > MAX_NESTING:
        level = [event]
        for _ in range(MAX_NESTING):
            inner = (own.values() if isinstance(own, dict) else own for own in level)
            level = [
                value for values in inner for value in values if isinstance(value, dict | list)
            ]
        if level:
            raise Refused(_reason(RecursionError()))
    return text


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"The event is nested more than {MAX_NESTING} levels deep."
    return "The event is not UTF-8." if isinstance(error, UnicodeDecodeError) else f"{error}."


@dataclass(frozen=True)
class Predictions:
    """The events of one model that it can take."""

    #: Their places among the envelopes that were decoded.
    places: Array
    rows: Rows
    times: Array
    #: What the server answered, shape (events, outputs).
    served: Array
    decisions: Array


class EventDecoder:
    def __init__(self, features: tuple[Feature, ...], output: Output):
        self._features, self._output = features, output
        fields = [
            (f"f{j}", (str | bool | int | float if f.categorical else float | bool) | None, None)
            for j, f in enumerate(features)
        ]
        names = {f"f{j}": feature.name for j, feature in enumerate(features)}
        self._loose = msgspec.json.Decoder(dict[str, Any]).decode
        try:
            shape = msgspec.defstruct("Features", fields, rename=names, gc=False)
            self._typed: Any = msgspec.json.Decoder(shape).decode
        except ValueError:
            # A name with a quote or a backslash cannot be a field; such models take the slow way.
            self._typed = None
        self._blank = (None,) * len(features)
        self.unpacker = Unpacker(features) if needs_unpacking(features) else None
        if self.unpacker:
            self._typed = None

    def decode(
        self,
        envelopes: Sequence[Envelope],
        arrivals: Array,
        stored: Mapping[str, bytes] | None = None,
    ) -> tuple[Predictions, dict[int, str]]:
        """The good events, and by place the reason for each of the others.

        `stored` holds the images that records name by their digests.
        """
        typed, astuple, blank = self._typed, msgspec.structs.astuple, self._blank
        refused: dict[int, str] = {}
        places: list[int] = []
        values, times, served, stated = [], [], [], {}
        single = self._output.width == 1
        last_time, last_seconds = None, 0.0
        for place, envelope in enumerate(envelopes):
            try:
                try:
                    own = astuple(typed(envelope.features))
                except (*_NOT_JSON, TypeError):
                    own = blank
                if own == blank:
                    own = self._leniently(envelope.features, stored)
                answer = envelope.prediction
                if not (single and type(answer) is float):
                    answer = self._answer(answer)
                if envelope.time != last_time or last_time is None:
                    last_seconds = event_time(envelope, arrivals[place])
                    last_time = envelope.time
                if envelope.decision is not None and self._output.classes:
                    stated[len(places)] = self._output.class_index(envelope.decision)
            except (Refused, SkewlightError) as error:
                refused[place] = str(error)
                continue
            places.append(place)
            values.append(own)
            times.append(last_seconds)
            served.append(answer)
        rows, problems = self._to_rows(values)
        answers = np.array(served, float).reshape(len(places), self._output.width)
        problems |= self._impossible(answers)
        decisions = self._output.decisions(answers)
        decisions[list(stated)] = list(stated.values())
        good = np.ones(len(places), bool)
        good[list(problems)] = False
        refused |= {places[row]: reason for row, reason in problems.items()}
        found = (
            np.array(places, int)[good],
            rows[good],
            np.array(times)[good],
            answers[good],
            decisions[good],
        )
        return Predictions(*found), refused

    def _leniently(self, text: msgspec.Raw, stored: Mapping[str, bytes] | None) -> tuple[Any, ...]:
        """For what the typed decoder refuses: numbers in quotes, or else a clear reason."""
        try:
            given = self.unpacker.values(text, stored) if self.unpacker else self._loose(text)
        except _NOT_JSON as error:
            raise Refused(f"In the features: {_reason(error)}") from None
        if not any(feature.name in given for feature in self._features):
            raise Refused(
                f"The event has none of the model's features, such as {self._features[0].name!r}."
            )
        return tuple(_scalar(feature, given.get(feature.name)) for feature in self._features)

    def _answer(self, prediction: float | list[float] | None) -> Any:
        if prediction is None:
            raise Refused("The event has no prediction.")
        given = prediction if isinstance(prediction, list) else [prediction]
        if self._output.task == "binary" and len(given) == 2:
            return self._output.positive_probability(given)
        if len(given) != self._output.width:
            raise Refused(
                f"The prediction has {len(given)} numbers; the model gives {self._output.width}."
            )
        return given[0] if len(given) == 1 else given

    def _impossible(self, answers: Array) -> dict[int, str]:
        if self._output.classes:
            fine, what = (answers >= 0) & (answers <= 1 + 1e-6), "a probability"
        else:
            fine, what = np.abs(answers) <= MAX_MAGNITUDE, "a finite number"
        rows = np.flatnonzero(~fine.all(axis=1)).tolist()
        return dict.fromkeys(rows, f"The prediction is not {what}.")

    def _to_rows(self, values: list[tuple[Any, ...]]) -> tuple[Rows, dict[int, str]]:
        matrix = np.empty((len(values), len(self._features)), order="F")
        unseen, problems, media = {}, {}, {}
        for j, column in enumerate(zip(*values, strict=True)):
            feature = self._features[j]
            if feature.is_media:
                matrix[:, j], media[j] = np.arange(len(column)), column
                continue
            if feature.categorical:
                distinct = list(dict.fromkeys(column))
                codes, new = encode_categories(feature, distinct)
                code_of = dict(zip(distinct, codes.tolist(), strict=True))
                matrix[:, j] = np.fromiter(map(code_of.__getitem__, column), float, len(column))
                if new:
                    unseen[j] = new
                odd = [
                    len(feature.categories) + i
                    for i, name in enumerate(new)
                    if not _fits(feature, name)
                ]
                bad = np.isin(matrix[:, j], odd) if odd else ()
            else:
                matrix[:, j] = np.array(column, float)
                if feature.sparse:
                    matrix[np.isnan(matrix[:, j]), j] = 0
                bad = np.abs(matrix[:, j]) > MAX_MAGNITUDE
            for row in np.flatnonzero(bad).tolist():
                problems[row] = _not_a_number(feature, column[row])
        return Rows(self._features, matrix, unseen, media), problems


def _fits(feature: Feature, category: str) -> bool:
    try:
        feature.typed(category)
    except ValueError:
        return False
    return True


def _scalar(feature: Feature, value: Any) -> Any:
    if feature.is_media:
        return value
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list | dict):
        raise Refused(f"Feature {feature.name!r} must be one value, not a list or an object.")
    if feature.categorical or value is None:
        return value
    try:
        return None if value == "" else float(value)
    except (ValueError, OverflowError):
        raise Refused(_not_a_number(feature, value)) from None


def _not_a_number(feature: Feature, value: Any) -> str:
    return f"Feature {feature.name!r} must be a number that fits 32 bits, not {str(value)[:40]!r}."
