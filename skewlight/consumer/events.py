"""Decoding one model's prediction events, a batch at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.class_labels import ZeroOneReader, class_index
from skewlight.consumer.envelopes import NOT_JSON_ERRORS, Envelope, event_time, json_problem
from skewlight.consumer.feature_readers import not_a_number, reader_for
from skewlight.consumer.media_events import Unpacker, needs_unpacking
from skewlight.consumer.prediction_field import PredictionReader
from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows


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
        self._predictions = PredictionReader(output)
        self._readers = [reader_for(feature) for feature in features]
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
                except (*NOT_JSON_ERRORS, TypeError):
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
                    answer, label, zero_or_one = self._predictions.read(
                        answer, label, stored is None
                    )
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
        impossible = self._predictions.impossible(answers)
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
        except NOT_JSON_ERRORS as error:
            raise Refused(f"In the features: {json_problem(error)}") from None
        if not any(feature.name in given for feature in self._features):
            raise Refused(
                f"The event has none of the model's features, such as {self._features[0].name!r}."
            )
        return tuple(reader.value(given.get(reader.feature.name)) for reader in self._readers)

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
        unseen = {}
        media = {}
        problems: dict[int, str] = {}
        for j, given in enumerate(zip(*values, strict=True)):
            column = self._readers[j].column(given)
            matrix[:, j] = column.numbers
            if column.unseen:
                unseen[j] = column.unseen
            if column.items:
                media[j] = column.items
            for row in column.unfit_rows:
                problems[row] = not_a_number(self._features[j], given[row])
        return Rows(self._features, matrix, unseen, media), problems


def _event_problem(error: Exception) -> str:
    return str(error if isinstance(error, SkewlightError) else as_refusal(error))
