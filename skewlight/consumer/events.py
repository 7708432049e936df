"""Decoding prediction events and labels, a batch at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np

from skewlight.consumer.class_labels import ZeroOneReader, as_number, class_index, is_class
from skewlight.consumer.media_events import Unpacker, needs_unpacking
from skewlight.consumer.refusals import Refused as Refused
from skewlight.consumer.refusals import as_refusal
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
    except _NOT_JSON as error:
        raise Refused(_reason(error)) from None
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
    #: What the server answered, shape (events, outputs). It is NaN where only a class was given.
    served: Array
    decisions: Array

    def counted_decisions(self, output: Output) -> Array:
        """Decisions by the threshold, as in the reference, wherever there is a probability."""
        return np.where(np.isnan(self.served[:, 0]), self.decisions, output.decisions(self.served))

    def counted_answers(self, output: Output) -> Array:
        """What goes into bins. Among several classes only the top one counts, so a label serves."""
        if output.task != "multiclass":
            return self.served
        return np.asarray(self.counted_decisions(output)[:, None] == np.arange(output.width))


class EventDecoder:
    """Reads one model's events. An event that it cannot read never costs its neighbours."""

    def __init__(
        self,
        features: tuple[Feature, ...],
        output: Output,
        training_predictions: Array | None = None,
    ):
        self._zeros_and_ones = ZeroOneReader(training_predictions)
        self._no_probability = np.nan if output.width == 1 else [np.nan] * output.width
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
        if self.unpacker or any(feature.is_time for feature in features):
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
        output = self._output
        refused: dict[int, str] = {}
        places: list[int] = []
        values, times, served = [], [], []
        stated: dict[int, int] = {}
        doubtful: dict[int, int | float] = {}
        label_rows: list[int] = []
        is_regression = output.task == "regression"
        is_binary = output.task == "binary"
        last_time, last_seconds = None, 0.0
        for place, envelope in enumerate(envelopes):
            try:
                try:
                    row_values = astuple(typed(envelope.features))
                except (*_NOT_JSON, TypeError):
                    row_values = blank
                if row_values == blank:
                    row_values = self._leniently(envelope.features, stored)
                if envelope.time != last_time or last_time is None:
                    last_seconds = event_time(envelope, arrivals[place])
                    last_time = envelope.time
                answer: Any = envelope.prediction
                label = envelope.decision
                zero_or_one = None
                if not (type(answer) is float and (0 < answer < 1 if is_binary else is_regression)):
                    answer, label, zero_or_one = self._answer(answer, label, stored is None)
                if label is not None and not is_regression:
                    stated[len(places)] = class_index(output, label)
            except Exception as error:
                refused[place] = _event_problem(error)
                continue
            if answer is None:
                label_rows.append(len(places))
                answer = self._no_probability
            elif zero_or_one is not None:
                doubtful[len(places)] = zero_or_one
            places.append(place)
            values.append(row_values)
            times.append(last_seconds)
            served.append(answer)
        rows, problems = self._readable_rows(values)
        answers = np.array(served, float).reshape(len(places), output.width)
        impossible = self._impossible(answers)
        for row in label_rows:
            del impossible[row]
        problems |= impossible
        for row in self._zeros_and_ones.labels(answers[:, 0], doubtful) if is_binary else ():
            stated.setdefault(row, output.class_index(doubtful[row]))
            answers[row] = np.nan
        decisions = output.decisions(answers)
        decisions[list(stated)] = list(stated.values())
        good = np.ones(len(places), bool)
        good[list(problems)] = False
        refused |= {places[row]: reason for row, reason in problems.items()}
        predictions = Predictions(
            places=np.array(places, int)[good],
            rows=rows[good],
            times=np.array(times)[good],
            served=answers[good],
            decisions=decisions[good],
        )
        return predictions, refused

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

    def _answer(
        self, prediction: Any, decision: Any, is_new: bool
    ) -> tuple[Any, Any, int | float | None]:
        """The event's numbers or None; its class or None; and a 0 or 1 that may be either."""
        output = self._output
        if isinstance(prediction, list):
            if len(prediction) != 1:
                return self._numbers(prediction, is_new), decision, None
            (prediction,) = prediction
        if prediction is None:
            if decision is None or not output.classes:
                also = " and no decision" if output.classes else ""
                raise Refused(f"The event has no prediction{also}.")
            return None, decision, None
        number = as_number(prediction)
        if not output.classes:
            return self._numbers([number], is_new)[0], decision, None
        if output.task == "binary" and type(number) in (int, float) and 0 <= number <= 1:
            # A float beside a decision is not that decision once more.
            is_sure = 0 < number < 1 or (type(number) is float and decision is not None)
            if is_sure or (type(number) is float and not self._may_be_class(number)):
                return number, decision, None
            return number, decision, number
        label = prediction if is_class(output, prediction) else number
        if type(label) in (int, float) and not is_class(output, label):
            return self._numbers([number], is_new)[0], decision, None
        class_index(output, label)
        return None, label if decision is None else decision, None

    def _may_be_class(self, number: float) -> bool:
        """Where the classes are 1 and 2, a 0.0 is none of them."""
        names = [as_number(name) for name in self._output.classes]
        return number in names or any(isinstance(name, str) for name in names)

    def _numbers(self, values: list[Any], is_new: bool) -> Any:
        """A pair of probabilities gives the second; anything else must have the model's width."""
        output = self._output
        if not output.classes and any(type(value) is bool for value in values):
            raise Refused("The prediction must be a number, not true or false.")
        try:
            numbers = [float(value) for value in values]
        except (ValueError, OverflowError):
            raise Refused(f"The prediction must hold numbers, not {str(values)[:40]}.") from None
        if output.task == "binary" and len(numbers) == 2:
            # A stored record is never refused for this, since the first release accepted it.
            if is_new and abs(sum(numbers) - 1) > 0.02 and not {0, 1}.isdisjoint(numbers):
                raise Refused(
                    "The prediction looks like a class and a probability. Give the probability as "
                    "`prediction` and the class as `decision`."
                )
            return output.positive_probability(numbers)
        if len(numbers) != output.width:
            raise Refused(
                f"The prediction has {len(numbers)} numbers; the model gives {output.width}."
            )
        return numbers

    def _impossible(self, answers: Array) -> dict[int, str]:
        if self._output.classes:
            fine, what = (answers >= 0) & (answers <= 1 + 1e-6), "a probability"
        else:
            fine, what = np.abs(answers) <= MAX_MAGNITUDE, "a finite number"
        rows = np.flatnonzero(~fine.all(axis=1)).tolist()
        return dict.fromkeys(rows, f"The prediction is not {what}.")

    def _readable_rows(self, values: list[tuple[Any, ...]]) -> tuple[Rows, dict[int, str]]:
        """If one row's values make the whole batch fail, that row alone is refused."""
        try:
            return self._to_rows(values)
        except Exception:
            unreadable = {}
        for row, row_values in enumerate(values):
            try:
                self._to_rows([row_values])
            except Exception as error:
                unreadable[row] = _event_problem(error)
                values[row] = self._blank
        rows, problems = self._to_rows(values)
        return rows, problems | unreadable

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


def _event_problem(error: Exception) -> str:
    return str(error if isinstance(error, SkewlightError) else as_refusal(error))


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
        return None if value == "" else parse_time(value) if feature.is_time else float(value)
    except (ValueError, OverflowError) as error:
        if feature.is_time:
            raise Refused(f"Feature {feature.name!r} must be a time: {error}") from None
        raise Refused(_not_a_number(feature, value)) from None


def _not_a_number(feature: Feature, value: Any) -> str:
    return f"Feature {feature.name!r} must be a number that fits 32 bits, not {str(value)[:40]!r}."
