"""Decodes one model's prediction events into arrays, a batch at a time.

The loop in `EventDecoder._read_events` runs once for every event, so it is written for speed.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.class_labels import ZeroOneReader, class_index
from skewlight.consumer.envelopes import NOT_JSON_ERRORS, Envelope, event_time, json_problem
from skewlight.consumer.feature_readers import not_a_number, reader_for
from skewlight.consumer.media_events import FeatureUnpacker, needs_unpacking
from skewlight.consumer.prediction_field import PredictionReader
from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows

NOT_STATED = -1
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


@dataclass(frozen=True)
class Predictions:
    """The valid events of one model in a batch. Each array has one entry for each event."""

    #: The index of each event among the envelopes that were decoded.
    places: Array
    rows: Rows
    times: Array
    #: What the server answered, shape (events, outputs). It is NaN where only a class was given.
    served: Array
    #: The index of the class that was acted on: the event's own, or else by the threshold.
    decisions: Array

    def without(self, rows: Collection[int]) -> "Predictions":
        if not rows:
            return self
        is_kept = np.ones(len(self.places), bool)
        is_kept[list(rows)] = False
        return Predictions(
            self.places[is_kept],
            self.rows[is_kept],
            self.times[is_kept],
            self.served[is_kept],
            self.decisions[is_kept],
        )

    def counted_decisions(self, output: Output) -> Array:
        """The decisions to compare with the reference, shape (events,).

        The reference applies the threshold, so this does too wherever there is a probability.
        """
        return np.where(np.isnan(self.served[:, 0]), self.decisions, output.decisions(self.served))

    def counted_answers(self, output: Output) -> Array:
        """The answers to count in histograms, shape (events, outputs).

        Of a multiclass answer only the top class is counted, so a bare label is enough.
        """
        if output.task != "multiclass":
            return self.served
        return np.asarray(self.counted_decisions(output)[:, None] == np.arange(output.width))


@dataclass
class Answers:
    """What some rows give as `prediction` and `decision`, before it is checked."""

    #: Shape (rows, outputs).
    values: Array
    #: The index of the class that each row states, or NOT_STATED.
    stated_classes: Array
    #: Whether a row gives a class and no probability.
    is_class_only: Array
    #: By row, an answer of exactly 0 or 1, which may be a class or a probability.
    zeros_and_ones: dict[int, int | float] = field(default_factory=dict)

    @classmethod
    def absent(cls, rows: int, output: Output) -> "Answers":
        values = np.full((rows, output.width), np.nan)
        return cls(values, np.full(rows, NOT_STATED), np.zeros(rows, bool))


@dataclass
class _ParsedEvents:
    """A batch as Python lists, before it becomes arrays. A row is an index into these lists."""

    places: list[int] = field(default_factory=list)
    feature_values: list[tuple[Any, ...]] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    #: By row, the index of the class that the event states.
    stated_classes: dict[int, int] = field(default_factory=dict)
    #: By row, an answer of exactly 0 or 1, which may be a class or a probability.
    zeros_and_ones: dict[int, int | float] = field(default_factory=dict)
    #: The rows that give a class and no probability.
    label_rows: list[int] = field(default_factory=list)
    #: By place among the envelopes, why an event has no row.
    refused: dict[int, str] = field(default_factory=dict)


class EventDecoder:
    """Decodes one model's events. A bad event is refused, and the rest of its batch goes on."""

    def __init__(
        self,
        features: tuple[Feature, ...],
        output: Output,
        training_predictions: Array | None = None,
    ):
        self.prediction_reader = PredictionReader(output)
        self.readers = [reader_for(feature) for feature in features]
        self._zeros_and_ones = ZeroOneReader(training_predictions)
        self._no_probability = np.nan if output.width == 1 else [np.nan] * output.width
        self.features = features
        self.output = output
        self._all_missing = (None,) * len(features)
        self.unpacker = FeatureUnpacker(features) if needs_unpacking(features) else None
        needs_conversion = self.unpacker or any(feature.is_time for feature in features)
        self._decode_typed: Any = None if needs_conversion else _typed_decoder(features)

    def decode(
        self,
        envelopes: Sequence[Envelope],
        arrivals: Array,
        stored: Mapping[str, bytes] | None = None,
    ) -> tuple[Predictions, dict[int, str]]:
        """Return the valid events, and the reason for each other one by its index in `envelopes`.

        `stored` is None for new events. For the events of stored records it holds their images,
        by digest.
        """
        events = self._read_events(envelopes, arrivals, stored)
        rows, problems = self._readable_rows(events.feature_values)
        answers = Answers.absent(len(rows), self.output)
        answers.values = np.array(events.answers, float).reshape(answers.values.shape)
        answers.stated_classes[list(events.stated_classes)] = list(events.stated_classes.values())
        answers.is_class_only[events.label_rows] = True
        answers.zeros_and_ones = events.zeros_and_ones
        predictions, problems = self.combine(rows, np.array(events.times), answers, problems)
        places = np.array(events.places, int)
        refused = events.refused | {events.places[row]: reason for row, reason in problems.items()}
        return replace(predictions, places=places[predictions.places]), refused

    def combine(
        self, rows: Rows, times: Array, answers: Answers, problems: dict[int, str]
    ) -> tuple[Predictions, dict[int, str]]:
        """Check the answers and decide. Returns the valid rows, and the problems of all others.

        Events and tables share this last step. It changes `answers`.
        """
        output = self.output
        served = answers.values
        stated_classes = answers.stated_classes
        checked = np.where(answers.is_class_only[:, None], 0, served)
        problems = self.prediction_reader.impossible(checked) | problems
        if output.task == "binary":
            class_rows = np.array(
                self._zeros_and_ones.labels(served[:, 0], answers.zeros_and_ones), int
            )
            unstated_rows = class_rows[stated_classes[class_rows] == NOT_STATED]
            for answer in np.unique(served[unstated_rows, 0]).tolist():
                rows_with_answer = unstated_rows[served[unstated_rows, 0] == answer]
                stated_classes[rows_with_answer] = output.class_index(int(answer))
            served[class_rows] = np.nan
        decisions = np.where(stated_classes == NOT_STATED, output.decisions(served), stated_classes)
        predictions = Predictions(np.arange(len(rows)), rows, times, served, decisions)
        return predictions.without(problems), problems

    def rows_from_json(self, texts: Sequence[bytes]) -> tuple[Rows, dict[int, str]]:
        """A row for each JSON object of features, and by row why one cannot be used."""
        values = []
        unreadable = {}
        for row, text in enumerate(texts):
            try:
                values.append(self._decode_leniently(msgspec.Raw(text), None))
            except Exception as error:
                values.append(self._all_missing)
                unreadable[row] = event_problem(error)
        rows, problems = self._readable_rows(values)
        return rows, problems | unreadable

    def _read_events(
        self, envelopes: Sequence[Envelope], arrivals: Array, stored: Mapping[str, bytes] | None
    ) -> _ParsedEvents:
        events = _ParsedEvents()
        # Local names are quicker to look up than attributes.
        decode_typed = self._decode_typed
        astuple = msgspec.structs.astuple
        all_missing = self._all_missing
        places = events.places
        is_regression = self.output.task == "regression"
        is_binary = self.output.task == "binary"
        # Consecutive events often have the same time, which is then parsed only once.
        last_time = None
        seconds = 0.0
        for place, envelope in enumerate(envelopes):
            try:
                try:
                    row_values = astuple(decode_typed(envelope.features))
                except (*NOT_JSON_ERRORS, TypeError):
                    # The TypeError means that this model has no typed decoder.
                    row_values = all_missing
                if row_values == all_missing:
                    row_values = self._decode_leniently(envelope.features, stored)
                if envelope.time != last_time or last_time is None:
                    seconds = event_time(envelope, arrivals[place])
                    last_time = envelope.time
                answer: Any = envelope.prediction
                label = envelope.decision
                zero_or_one = None
                # The usual answer is one float that needs no interpretation.
                if not (type(answer) is float and (0 < answer < 1 if is_binary else is_regression)):
                    answer, label, zero_or_one = self.prediction_reader.read(
                        answer, label, is_new=stored is None
                    )
                if label is not None and not is_regression:
                    events.stated_classes[len(places)] = class_index(self.output, label)
            except Exception as error:
                events.refused[place] = event_problem(error)
                continue
            if answer is None:
                events.label_rows.append(len(places))
                answer = self._no_probability
            elif zero_or_one is not None:
                events.zeros_and_ones[len(places)] = zero_or_one
            places.append(place)
            events.feature_values.append(row_values)
            events.times.append(seconds)
            events.answers.append(answer)
        return events

    def _decode_leniently(
        self, text: msgspec.Raw, stored: Mapping[str, bytes] | None
    ) -> tuple[Any, ...]:
        """The slow path. It converts values such as numbers in quotes, or gives a clear reason."""
        try:
            by_name = self.unpacker.values(text, stored) if self.unpacker else _decode_object(text)
        except NOT_JSON_ERRORS as error:
            raise Refused(f"In the features: {json_problem(error)}") from None
        if not any(feature.name in by_name for feature in self.features):
            raise Refused(lacks_features(self.features))
        return tuple([reader.value(by_name.get(reader.feature.name)) for reader in self.readers])

    def _readable_rows(self, values: list[tuple[Any, ...]]) -> tuple[Rows, dict[int, str]]:
        """Encode the batch. If one row makes that fail, refuse only that row."""
        try:
            return self._to_rows(values)
        except Exception:
            unreadable = {}
        for row, row_values in enumerate(values):
            try:
                self._to_rows([row_values])
            except Exception as error:
                unreadable[row] = event_problem(error)
                values[row] = self._all_missing
        rows, problems = self._to_rows(values)
        return rows, problems | unreadable

    def _to_rows(self, values: list[tuple[Any, ...]]) -> tuple[Rows, dict[int, str]]:
        """Encode the values column by column. Also returns the reason for each unfit row."""
        matrix = np.empty((len(values), len(self.features)), order="F")
        unseen = {}
        media = {}
        problems: dict[int, str] = {}
        for index, column_values in enumerate(zip(*values, strict=True)):
            column = self.readers[index].column(column_values)
            matrix[:, index] = column.numbers
            if column.unseen:
                unseen[index] = column.unseen
            if column.items:
                media[index] = column.items
            for row in column.unfit_rows:
                problems[row] = not_a_number(self.features[index], column_values[row])
        return Rows(self.features, matrix, unseen, media), problems


def _typed_decoder(features: tuple[Feature, ...]) -> Callable[[msgspec.Raw], Any] | None:
    """The fast path: a decoder from JSON to a struct that has one field for each feature."""
    fields: list[Any] = []
    json_names = {}
    for index, feature in enumerate(features):
        value_type = str | bool | int | float if feature.categorical else float | bool
        fields.append((f"f{index}", value_type | None, None))
        json_names[f"f{index}"] = feature.name
    try:
        struct = msgspec.defstruct("Features", fields, rename=json_names, gc=False)
        return msgspec.json.Decoder(struct).decode
    except ValueError:
        # msgspec allows no quote or backslash in a field's name. Such models take the slow path.
        return None


def lacks_features(features: Sequence[Feature]) -> str:
    """The reason for refusing an event that seems to be for another model."""
    return f"The event has none of the model's features, such as {features[0].name!r}."


def event_problem(error: Exception) -> str:
    """The reason for refusing an event, from any error that reading it has raised."""
    return str(error if isinstance(error, SkewlightError) else as_refusal(error))
