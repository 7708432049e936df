"""Checking that Skewlight reproduces the answers of the untouched model.

An adapter takes a model apart so that it can be explained quickly, and may get it wrong. A
*reading* is one way to run the model: an adapter, and what its numbers are taken to mean. The
readings are tried in turn against the model as its own library runs it. The first one that agrees
is used. If none agrees, registration is refused.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from skewlight.explainers.explainer import Explainer
from skewlight.models.agreement import differing_rows, in_unit_range
from skewlight.models.base import Adapter, Emits
from skewlight.models.black_box import BlackBoxAdapter, is_tabular, model_input
from skewlight.models.untouched.base import AnswerKind, UntouchedModel, several_outputs
from skewlight.registration import output_inference
from skewlight.registration.binding import bind, reporting_model_errors
from skewlight.registration.options import Options
from skewlight.registration.sample_sizes import evenly_spaced, sample_sizes
from skewlight.registration.training import Training
from skewlight.registration.typed_training import TypedTraining
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.rows import Rows
from skewlight.tables.columns import is_untyped

#: The size of the smaller checks, each of which calls the untouched model once more.
_TRIAL_ROWS = 256
#: Two outputs are the classes of one decision if, in all but this share of the rows, the second
#: is the larger exactly when it is at least a half. Otherwise they are two separate labels.
_MOST_CONTRADICTING_SHARE = 0.05


@dataclass(frozen=True)
class UntouchedAnswers:
    """The untouched model's answers for some training rows."""

    #: The indexes of those rows among the training rows.
    chosen: Array
    #: Shape (rows, outputs).
    numbers: Array
    decisions: Array | None


@dataclass(frozen=True)
class ModelReading:
    """A bound model. The first four fields are the result of `bind`."""

    explainer: Explainer
    training: Training
    emits: Emits
    examples: Rows
    #: Skewlight's scores for the checked rows, and the untouched model's answers for the same
    #: rows. Both are None if no row could be checked.
    scores: Array | None = None
    untouched_answers: UntouchedAnswers | None = None
    black_box: bool = False


class _MismatchError(SkewlightError):
    """A reading does not give the untouched model's answers."""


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
        """The first reading that agrees with the untouched model. Raises if there is none."""
        failures: list[SkewlightError] = []
        for adapter, emits, kind in self._candidates():
            try:
                reading = ModelReading(*bind(adapter, self._typed.training, self._options, emits))
                return self._checked(reading, kind, isinstance(adapter, BlackBoxAdapter))
            except SkewlightError as failure:
                failures.append(failure)
        # A mismatch of the adapter is not the user's problem. The black box, tried last, says why.
        reported = failures[-1] if isinstance(failures[0], _MismatchError) else failures[0]
        raise self._with_csv_hint(reported)

    def _with_csv_hint(self, failure: SkewlightError) -> SkewlightError:
        """Add advice if the model itself raised, and a CSV may have lost a column's type."""
        table = self._typed.training.table
        text_columns = [
            feature.name
            for feature in self._typed.training.schema.features
            if feature.storage == "text"
            and feature.name in table.column_names
            and is_untyped(table, feature.name)
        ]
        if text_columns and failure.__cause__:
            return SkewlightError(
                f"{failure}\nThe CSV gives {quoted(text_columns)} as plain text. If the model "
                "was fitted on dates or pandas categories there, give the table as Parquet."
            )
        return failure

    def _candidates(self) -> Iterator[tuple[Adapter, Emits | None, AnswerKind]]:
        """The readings, best first: an adapter, what it emits, and the kind of answer."""
        adapter = self._adapter
        untouched = self._untouched
        if untouched.kind not in get_args(AnswerKind):
            raise SkewlightError(
                f"The format's kind must be one of {quoted(get_args(AnswerKind))}, "
                f"not {untouched.kind!r}."
            )
        declared = adapter.signature.emits
        numbers = self._first_answers()
        kind = untouched.kind if numbers is None else self._kind_of(numbers)
        whole_emits = _emits_of(kind, numbers)
        # The table need not hold the marker, so a comparison might not show the difference.
        if not (untouched.detects_outliers or untouched.has_missing_marker):
            yield adapter, declared or whole_emits, kind
            if kind == "value" and declared in (None, "logit"):
                yield adapter, "value" if declared else "log", kind
            if declared == "logit" and (
                numbers is None or output_inference.is_one_vs_rest(numbers)
            ):
                yield adapter, "class-logit", kind
        if whole_emits is None and declared == "logit" and numbers is not None:
            whole_emits = _emits_of("probability" if in_unit_range(numbers) else "margin", numbers)
        yield BlackBoxAdapter(untouched, replace(adapter.signature, emits=None)), whole_emits, kind

    def _first_answers(self) -> Array | None:
        """The model's answers for the most complete rows, if it takes them as they are."""
        rows = self._typed.training.rows
        if rows.media and self._untouched.kind == "unknown":
            # The range of an image's pixels is not known before the model is bound.
            return None
        chosen = _rows_to_check(rows)
        missing_counts = np.isnan(rows.values[chosen]).sum(axis=1)
        try:
            data = self._model_input(
                self._typed.training, chosen[missing_counts == missing_counts.min()][:_TRIAL_ROWS]
            )
            numbers = self._untouched.predict(data)
        except Exception:
            # `bind` will fail too, and its error names the column at fault.
            return None
        if np.ndim(numbers) != 2:
            raise SkewlightError(
                f"The format's predict must return shape (rows, outputs), not {np.shape(numbers)}."
            )
        with reporting_model_errors(rows):
            # This refuses a multi-label model clearly, before an adapter fails on it obscurely.
            self._untouched.decide(data)
        if numbers.shape[1] == 2 and output_inference.is_one_vs_rest(numbers):
            contradicts = numbers.argmax(axis=1) != (numbers[:, 1] >= 0.5)
            if contradicts.mean() > _MOST_CONTRADICTING_SHARE:
                raise several_outputs(2)
        return numbers

    def _kind_of(self, numbers: Array) -> AnswerKind:
        """What the answers are. The task and the labels tell a probability from a fraction."""
        untouched = self._untouched
        task = self._options.task
        if untouched.classes or untouched.detects_outliers or numbers.shape[1] > 1:
            return untouched.kind
        if task == "regression" or (task is None and _has_fractions(self._typed.training.labels)):
            return "value"
        has_sigmoid = self._adapter.signature.emits == "logit" and in_unit_range(numbers)
        if untouched.kind == "value" and (task == "binary" or has_sigmoid):
            return "unknown"
        return untouched.kind

    def _model_input(self, training: Training, chosen: Array) -> Any:
        """These training rows in the form that the untouched model takes."""
        if self._typed.columns and is_tabular(training.rows):
            return replace(self._typed, training=training).frame(chosen)
        return model_input(self._untouched, self._adapter.signature, training.rows[chosen])

    def _checked(self, reading: ModelReading, kind: AnswerKind, black_box: bool) -> ModelReading:
        """The reading with the answers that it was checked against. Raises if they differ."""
        training = reading.training
        explainer = reading.explainer
        chosen = _rows_to_check(training.rows)
        # A value that the adapter cannot take is replaced by the baseline's. Such rows cannot be
        # compared, and the untouched model should refuse them too.
        substituted = explainer.substitute_refused(training.rows[chosen])[1].any(axis=1)
        if substituted.any() and not (black_box or explainer.model.network):
            self._require_no_answer(self._model_input(training, chosen[substituted][:_TRIAL_ROWS]))
        chosen = chosen[~substituted]
        if not len(chosen):
            return replace(reading, black_box=black_box)
        rows = training.rows[chosen]
        data = self._model_input(training, chosen)
        with reporting_model_errors(rows):
            scores = explainer.scores(rows)
            untouched_answers = UntouchedAnswers(
                chosen, self._untouched.predict(data), self._untouched.decide(data)
            )
        # Rows without a finite answer are left to `score_all`, which names the column at fault.
        finite = np.isfinite(scores).all(axis=1) | np.isfinite(untouched_answers.numbers).all(
            axis=1
        )
        differs = finite & differing_rows(
            scores, reading.emits, untouched_answers.numbers, kind, self._untouched.rounding
        )
        if differs.any():
            raise _MismatchError(
                self._mismatch_message(rows, data, untouched_answers.numbers, differs)
            )
        if not black_box and self._typed.columns and is_tabular(rows):
            self._check_mixes(reading, rows, data, kind)
        return replace(
            reading, scores=scores, untouched_answers=untouched_answers, black_box=black_box
        )

    def _require_no_answer(self, data: Any) -> None:
        try:
            numbers = self._untouched.predict(data)
        except Exception:
            return
        if np.isfinite(numbers).all():
            raise _MismatchError("The model takes missing values that its adapter does not.")

    def _check_mixes(self, reading: ModelReading, rows: Rows, frame: Any, kind: AnswerKind) -> None:
        """Explainers mix encoded rows, which must come to the same as mixing the table's rows."""
        model = reading.explainer.model
        count = min(len(rows), _TRIAL_ROWS)
        # Each cell of a mixed row comes from a randomly chosen donor row.
        donors = np.random.default_rng(0).integers(count, size=(count, len(rows.features)))
        mixed = frame[:count].copy()
        for column, name in enumerate(frame):
            mixed[name] = frame[name].iloc[donors[:, column]].reset_index(drop=True)
        try:
            numbers = self._untouched.predict(mixed)
        except Exception:
            # The model need not take rows that never occur.
            return
        with reporting_model_errors(rows):
            encoded = model.encode(rows[:count])
            scores = encoded.score(np.take_along_axis(encoded.matrix, donors[:, model.owner], 0))
        differs = differing_rows(scores, reading.emits, numbers, kind, self._untouched.rounding)
        if (differs & np.isfinite(numbers).all(axis=1)).any():
            raise _MismatchError("The model's encoding mixes its columns.")

    def _mismatch_message(self, rows: Rows, data: Any, numbers: Array, differs: Array) -> str:
        """Find the likely cause: randomness, a lossy column, or rows that affect each other."""
        problem = (
            f"Skewlight cannot reproduce the model's own answers for {differs.sum():,} of "
            f"{len(differs):,} rows"
        )

        def changes_answers(other: Any) -> bool:
            with reporting_model_errors(rows):
                return not np.allclose(self._untouched.predict(other), numbers, equal_nan=True)

        if changes_answers(data):
            return f"{problem}: the model answers differently each time that it is given a row."
        if hasattr(data, "iloc") and not rows.media:
            rebuilt = rows.to_pandas()
            for name in data:
                if changes_answers(data.assign(**{name: rebuilt[name]})):
                    return (
                        f"{problem}: column {name!r} ({data[name].dtype}) has values that an event "
                        "cannot carry unchanged. If they are ids, name it with --categorical."
                    )
        if numbers.shape[1] > 1 and self._untouched.kind == "value":
            return str(several_outputs(numbers.shape[1]))
        return f"{problem}: its answer for a row depends on the other rows that it is given."


def _emits_of(kind: AnswerKind, numbers: Array | None) -> Emits | None:
    """What the model emits when it is run as a black box, or None if the labels must decide."""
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
    chosen = [evenly_spaced(len(rows), most)]
    if rows.media:
        return chosen[0]
    for feature, values in zip(rows.features, rows.values.T, strict=True):
        filled = np.nan_to_num(values)
        chosen.append(np.array([filled.argmin(), filled.argmax(), np.isnan(values).argmax()]))
        if feature.categorical:
            chosen.append(np.unique(filled, return_index=True)[1][:most])
    return np.unique(np.concatenate(chosen))
