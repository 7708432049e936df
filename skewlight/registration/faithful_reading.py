"""Choosing a reading of the model that gives the untouched model's own answers, or refusing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skewlight.explainers.explainer import Explainer
from skewlight.models.agreement import differing_rows, in_unit_range
from skewlight.models.base import Adapter, Emits
from skewlight.models.black_box import BlackBoxAdapter, is_tabular, model_input
from skewlight.models.untouched.base import AnswerKind, UntouchedModel, several_outputs
from skewlight.registration import output_inference
from skewlight.registration.binding import as_misfit, bind
from skewlight.registration.options import Options
from skewlight.registration.sample_sizes import sample_sizes
from skewlight.registration.training import Training
from skewlight.registration.typed_training import TypedTraining
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.rows import Rows
from skewlight.tables.columns import is_untyped

_MIXED_ROWS = 256
#: Two outputs are one yes-or-no answer if the larger is above a half in nearly all rows.
_MOST_CONTRADICTIONS = 0.05


@dataclass(frozen=True)
class OwnAnswers:
    """What the untouched model says about some training rows."""

    #: Their places among the training rows.
    chosen: Array
    #: Shape (rows, outputs).
    numbers: Array
    decisions: Array | None


@dataclass(frozen=True)
class ModelReading:
    explainer: Explainer
    training: Training
    emits: Emits
    examples: Rows
    #: The checked rows' scores, and the model's own answers for them.
    scores: Array | None = None
    own_answers: OwnAnswers | None = None
    black_box: bool = False


class _Difference(SkewlightError):
    """A reading does not give the model's own answers."""


class ReadingChooser:
    """Tries the adapter, then the adapter under another link, then the model as a black box."""

    def __init__(
        self, adapter: Adapter, untouched: UntouchedModel, typed: TypedTraining, options: Options
    ):
        self._adapter = adapter
        self._untouched = untouched
        self._typed = typed
        self._options = options

    def choose(self) -> ModelReading:
        failures: list[SkewlightError] = []
        for adapter, emits, kind in self._candidates():
            try:
                reading = ModelReading(*bind(adapter, self._typed.training, self._options, emits))
                return self._checked(reading, kind, isinstance(adapter, BlackBoxAdapter))
            except SkewlightError as failure:
                failures.append(failure)
        raise self._with_hint(failures[-1] if isinstance(failures[0], _Difference) else failures[0])

    def _with_hint(self, failure: SkewlightError) -> SkewlightError:
        table = self._typed.training.table
        texts = [
            feature.name
            for feature in self._typed.training.schema.features
            if feature.storage == "text"
            and feature.name in table.column_names
            and is_untyped(table, feature.name)
        ]
        if texts and failure.__cause__:
            return SkewlightError(
                f"{failure}\nThe CSV gives {quoted(texts)} as plain text. If the model was fitted "
                "on dates or pandas categories there, give the table as Parquet."
            )
        return failure

    def _candidates(self) -> Iterator[tuple[Adapter, Emits | None, AnswerKind]]:
        adapter, untouched = self._adapter, self._untouched
        declared = adapter.signature.emits
        numbers = self._first_answers()
        kind = untouched.kind if numbers is None else self._kind_of(numbers)
        usual = _emits_of(kind, numbers)
        if not untouched.detects_outliers:
            yield adapter, declared or usual, kind
            if kind == "value" and declared in (None, "logit"):
                yield adapter, "value" if declared else "log", kind
            if declared == "logit" and (
                numbers is None or output_inference.is_one_vs_rest(numbers)
            ):
                yield adapter, "class-logit", kind
        if usual is None and declared == "logit" and numbers is not None:
            usual = _emits_of("probability" if in_unit_range(numbers) else "margin", numbers)
        yield BlackBoxAdapter(untouched, replace(adapter.signature, emits=None)), usual, kind

    def _first_answers(self) -> Array | None:
        """The model's answers for the most complete rows, if it takes them as they are."""
        rows = self._typed.training.rows
        if rows.media and self._untouched.kind == "unknown":
            # The range of an image's pixels is not known before the model is bound.
            return None
        chosen = _rows_to_check(rows)
        gaps = np.isnan(rows.values[chosen]).sum(axis=1)
        try:
            data = self._input(self._typed.training, chosen[gaps == gaps.min()][:_MIXED_ROWS])
            numbers = self._untouched.predict(data)
        except Exception:
            # Binding says which column is at fault.
            return None
        with as_misfit(rows):
            # A model of several labels shows here, before an adapter stumbles over it.
            self._untouched.decide(data)
        if numbers.shape[1] == 2 and output_inference.is_one_vs_rest(numbers):
            contradicts = numbers.argmax(axis=1) != (numbers[:, 1] >= 0.5)
            if contradicts.mean() > _MOST_CONTRADICTIONS:
                raise several_outputs(2)
        return numbers

    def _kind_of(self, numbers: Array) -> AnswerKind:
        """A sigmoid's output is a probability or a share, as the user and the labels say."""
        untouched, task = self._untouched, self._options.task
        if untouched.classes or untouched.detects_outliers or numbers.shape[1] > 1:
            return untouched.kind
        if task == "regression" or (task is None and _has_fractions(self._typed.training.labels)):
            return "value"
        has_sigmoid = self._adapter.signature.emits == "logit" and in_unit_range(numbers)
        if untouched.kind == "value" and (task == "binary" or has_sigmoid):
            return "unknown"
        return untouched.kind

    def _input(self, training: Training, chosen: Array) -> Any:
        if self._typed.columns and is_tabular(training.rows):
            return replace(self._typed, training=training).frame(chosen)
        return model_input(self._untouched, self._adapter.signature, training.rows[chosen])

    def _checked(self, reading: ModelReading, kind: AnswerKind, black_box: bool) -> ModelReading:
        training, explainer = reading.training, reading.explainer
        chosen = _rows_to_check(training.rows)
        # Where the baseline's value stands in, the model has no answer of its own to compare with.
        substituted = explainer.acceptable(training.rows[chosen])[1].any(axis=1)
        if substituted.any() and not (black_box or explainer.model.network):
            self._require_no_answer(self._input(training, chosen[substituted][:_MIXED_ROWS]))
        chosen = chosen[~substituted]
        if not len(chosen):
            return replace(reading, black_box=black_box)
        rows, data = training.rows[chosen], self._input(training, chosen)
        with as_misfit(rows):
            scores = explainer.scores(rows)
            own_answers = OwnAnswers(
                chosen, self._untouched.predict(data), self._untouched.decide(data)
            )
        # Scoring the whole table names the column behind an output that is not finite.
        finite = np.isfinite(scores).all(axis=1) | np.isfinite(own_answers.numbers).all(axis=1)
        differs = finite & differing_rows(
            scores, reading.emits, own_answers.numbers, kind, self._untouched.rounding
        )
        if differs.any():
            raise _Difference(self._describe(rows, data, own_answers.numbers, differs))
        if not black_box and self._typed.columns and is_tabular(rows):
            self._check_mixes(reading, rows, data, kind)
        return replace(reading, scores=scores, own_answers=own_answers, black_box=black_box)

    def _require_no_answer(self, data: Any) -> None:
        try:
            numbers = self._untouched.predict(data)
        except Exception:
            return
        if np.isfinite(numbers).all():
            raise _Difference("The model takes missing values that its adapter does not.")

    def _check_mixes(self, reading: ModelReading, rows: Rows, frame: Any, kind: AnswerKind) -> None:
        """Explainers mix encoded rows, which must come to the same as mixing the table's rows."""
        model = reading.explainer.model
        count = min(len(rows), _MIXED_ROWS)
        donors = np.random.default_rng(0).integers(count, size=(count, len(rows.features)))
        mixed = frame[:count].copy()
        for column, name in enumerate(frame):
            mixed[name] = frame[name].iloc[donors[:, column]].reset_index(drop=True)
        try:
            numbers = self._untouched.predict(mixed)
        except Exception:
            # The model need not take rows that never occur.
            return
        with as_misfit(rows):
            encoded = model.encode(rows[:count])
            scores = encoded.score(np.take_along_axis(encoded.matrix, donors[:, model.owner], 0))
        differs = differing_rows(scores, reading.emits, numbers, kind, self._untouched.rounding)
        if (differs & np.isfinite(numbers).all(axis=1)).any():
            raise _Difference("The model's encoding mixes its columns.")

    def _describe(self, rows: Rows, data: Any, numbers: Array, differs: Array) -> str:
        problem = (
            f"Skewlight cannot reproduce the model's own answers for {differs.sum():,} of "
            f"{len(differs):,} rows"
        )

        def changes(other: Any) -> bool:
            with as_misfit(rows):
                return not np.allclose(self._untouched.predict(other), numbers, equal_nan=True)

        if changes(data):
            return f"{problem}: the model answers differently each time that it is given a row."
        if hasattr(data, "iloc") and not rows.media:
            rebuilt = rows.to_pandas()
            for name in data:
                if changes(data.assign(**{name: rebuilt[name]})):
                    return (
                        f"{problem}: column {name!r} ({data[name].dtype}) has values that an event "
                        "cannot carry unchanged. If they are ids, name it with --categorical."
                    )
        if numbers.shape[1] > 1 and self._untouched.kind == "value":
            return str(several_outputs(numbers.shape[1]))
        return f"{problem}: its answer for a row depends on the other rows that it is given."


def _emits_of(kind: AnswerKind, numbers: Array | None) -> Emits | None:
    """What a model emits when it is called whole; None where the labels have to tell."""
    if kind == "probability" and numbers is not None:
        if output_inference.is_one_vs_rest(numbers):
            return "class-probability"
        return "vote" if np.isin(numbers, (0, 1)).all() else "probability"
    by_kind: dict[AnswerKind, Emits] = {
        "probability": "probability",
        "margin": "logit",
        "value": "value",
    }
    return by_kind.get(kind)


def _has_fractions(labels: Rows | None) -> bool:
    if labels is None or labels.features[0].categorical:
        return False
    return bool(np.nansum(labels.values % 1))


def _rows_to_check(rows: Rows) -> Array:
    """An even sample, with each column's extremes, a missing value and each of its categories."""
    most = sample_sizes(rows).checked_rows
    if len(rows) <= most:
        return np.arange(len(rows))
    chosen = [np.linspace(0, len(rows) - 1, most).astype(int)]
    for feature, values in zip(() if rows.media else rows.features, rows.values.T, strict=False):
        filled = np.nan_to_num(values)
        chosen.append(np.array([filled.argmin(), filled.argmax(), np.isnan(values).argmax()]))
        if feature.categorical:
            chosen.append(np.unique(filled, return_index=True)[1][:most])
    return np.unique(np.concatenate(chosen))
