"""Working out what a model answers: its task, its classes, and which predictions are rare.

Many model files do not say whether their numbers are logits or probabilities, or what their
classes are called. The options, the scores and the labels fill in what is not said.
"""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from skewlight.models.agreement import in_unit_range
from skewlight.models.base import LINKS, ONE_VS_REST, Emits, Signature
from skewlight.registration.options import Options
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import category_key
from skewlight.schema.outputs import Calibrator, Output, Rarity, Task
from skewlight.schema.rows import Rows
from skewlight.tables.reading import read_text

MAX_CLASSES = 1_000
#: The least predicted classes are rare as long as they make up less than this share of the rows.
_RARE_SHARE = 0.05
#: Without a rare class, this share of the predictions is rare: half at each extreme.
_OUTER_SHARE = 0.01
#: How far from 1 the sum of a softmax may be in 16-bit floats.
_SUM_ERROR = 0.01
#: Class names are in the wrong order if another order raises the accuracy by this much.
_CLEAR_ACCURACY_GAIN = 0.5


def label_names(labels: Rows | None) -> tuple[str, ...]:
    """The distinct labels in sorted order, if they can be classes."""
    if labels is None:
        return ()
    if labels.features[0].categorical:
        return labels.features[0].categories
    distinct = np.unique(labels.values[~np.isnan(labels.values)])
    whole = len(distinct) <= MAX_CLASSES and not (distinct % 1).any()
    return tuple(category_key(value) for value in distinct.tolist()) if whole else ()


def is_one_vs_rest(numbers: Array) -> bool:
    """Whether these are several probabilities to a row that do not sum to 1."""
    sums_to_one = np.allclose(numbers.sum(axis=1), 1, atol=_SUM_ERROR)
    return numbers.shape[1] > 1 and in_unit_range(numbers) and not sums_to_one


def guess_emits(raw: Array, labels: Rows | None, options: Options) -> Emits:
    """Guess whether `raw`, of shape (rows, outputs), holds values, probabilities or logits."""
    is_bounded = in_unit_range(raw)
    if raw.shape[1] > 1:
        if options.task == "regression":
            raise SkewlightError(f"The model has {raw.shape[1]} outputs; regression takes one.")
        if is_one_vs_rest(raw):
            return "class-probability"
        return "probability" if is_bounded else "logit"
    if not _is_classifier(labels, options, is_bounded):
        return "value"
    return "probability" if is_bounded else "logit"


def _is_classifier(labels: Rows | None, options: Options, is_bounded: bool) -> bool:
    """For a model with one output. `is_bounded` says whether that output stays within 0..1."""
    if options.task is not None:
        return options.task == "binary"
    names_classes = options.rare or options.classes or options.positive is not None
    if names_classes or options.threshold not in (None, Output.threshold):
        return True
    return len(label_names(labels)) == 2 if labels else is_bounded


def describe_output(
    scores: Array, emits: Emits, signature: Signature, labels: Rows | None, options: Options
) -> Output:
    """The output in the model's own order of classes. `scores` has shape (rows, outputs)."""
    width = scores.shape[1]
    task: Task = "binary" if width == 1 else "multiclass"
    if emits in ("value", "log"):
        task = "regression"
    if task == "regression" and width > 1:
        raise SkewlightError(f"The model has {width} outputs; regression takes one.")
    if options.task not in (None, task):
        raise SkewlightError(f"--task is {options.task}, but this is a {task} model.")
    if options.threshold is not None and not 0 < options.threshold < 1:
        raise SkewlightError(f"--threshold must lie between 0 and 1, not {options.threshold}.")
    count = 0 if task == "regression" else max(width, 2)
    if count > MAX_CLASSES:
        raise SkewlightError(f"The model has {count:,} classes; the limit is {MAX_CLASSES:,}.")
    classes = tuple(options.classes) or signature.classes or _infer_classes(scores, labels, count)
    if len(set(classes)) != count:
        raise SkewlightError(f"The model has {count} classes, which cannot be {quoted(classes)}.")
    calibrator = _read_calibrator(options.calibrator)
    if calibrator and calibrator.x and task == "multiclass":
        raise SkewlightError("A table calibrates one number. For several classes give a slope.")
    one_vs_rest = emits in ONE_VS_REST and task == "multiclass"
    output = Output(task, LINKS[emits], classes, calibrator=calibrator, one_vs_rest=one_vs_rest)
    if len(signature.classes) == count and signature.classes != classes:
        output = replace(output, original_classes=signature.classes)
    if options.classes and labels and set(label_names(labels)) == set(classes):
        _require_order(output, scores, labels)
    return output


def _require_order(output: Output, scores: Array, labels: Rows) -> None:
    """Refuse class names that the labels show to be in another order than the outputs."""
    centered = scores - 0.5 if output.link == "identity" else scores
    inferred = _infer_classes(centered, labels, len(output.classes))
    truth = label_values(labels, output)
    decisions = output.decisions(output.predictions(scores))
    reordered = np.array([output.classes.index(name) for name in inferred])[decisions]
    if np.mean(reordered == truth) - np.mean(decisions == truth) > _CLEAR_ACCURACY_GAIN:
        raise SkewlightError(
            f"--classes lists {quoted(output.classes)}, but the labels show that the model's own "
            f"order is {quoted(inferred)}. Keep that order; --positive chooses the positive class."
        )


def _infer_classes(scores: Array, labels: Rows | None, count: int) -> tuple[str, ...]:
    """A name for each of `count` classes: the labels if they fit, and otherwise 0, 1, 2 and on.

    Labels that are text are paired with the outputs by linear assignment, so that each output gets
    the label on whose rows it is highest.
    """
    from scipy.optimize import linear_sum_assignment

    names = label_names(labels)
    if labels is None or len(names) != count or not count:
        return tuple(map(str, range(count)))
    if not labels.features[0].categorical:
        return names
    if scores.shape[1] == 1:
        class_scores = np.hstack([-scores, scores])
    else:
        class_scores = scores - scores.mean(axis=1, keepdims=True)
    centred = class_scores - class_scores.mean(axis=0)
    affinity = [centred[labels.values[:, 0] == code].sum(axis=0) for code in range(count)]
    _, label_of_output = linear_sum_assignment(np.transpose(affinity), maximize=True)
    return tuple(names[code] for code in label_of_output)


def _read_calibrator(source: Any) -> Calibrator | None:
    """Read a `Calibrator`, a fitted IsotonicRegression, a JSON file, or such a file's content."""
    if source is None or isinstance(source, Calibrator):
        return source
    if hasattr(source, "X_thresholds_"):
        return Calibrator(
            x=tuple(source.X_thresholds_.tolist()), y=tuple(source.y_thresholds_.tolist())
        )
    try:
        is_file = isinstance(source, str | PathLike)
        fields = msgspec.json.decode(read_text(Path(source))) if is_file else source
        calibrator = msgspec.convert(fields, Calibrator)
    except (OSError, msgspec.DecodeError) as error:
        raise SkewlightError(f"Cannot read the calibrator {source}: {error}") from error
    if unknown := set(fields) - set(vars(calibrator)):
        raise SkewlightError(
            f"A calibrator has slope and intercept, or x and y; not {quoted(unknown)}."
        )
    return calibrator


def choose_rarity(output: Output, predictions: Array, weights: Array, options: Options) -> Rarity:
    """Which predictions are rare: those of --rare, of seldom predicted classes, or the extremes."""
    if options.rare:
        return Rarity(tuple(sorted({output.class_index(name) for name in options.rare})))
    if output.classes:
        class_weights = np.bincount(output.decisions(predictions), weights, len(output.classes))
        order = np.argsort(class_weights, kind="stable")
        rare_classes = order[np.cumsum(class_weights[order]) < _RARE_SHARE * class_weights.sum()]
        if len(rare_classes):
            return Rarity(tuple(sorted(rare_classes.tolist())))
    # Servers answer in 32 bits, where a saturated probability is exactly 1.
    top = predictions.max(axis=1).astype(np.float32).astype(float)
    tails = [_OUTER_SHARE / 2, 1 - _OUTER_SHARE / 2]
    low, high = np.quantile(top, tails, weights=weights, method="inverted_cdf")
    spread = float(top.std())
    return Rarity(
        low=float(low - _rounding_margin(low, spread)),
        high=float(high + _rounding_margin(high, spread)),
    )


def _rounding_margin(limit: float, spread: float) -> float:
    """A margin around a limit, since a server that computes in 32 bits may land just past it."""
    return max(abs(limit) * 1e-7, min(abs(limit) * 1e-5, spread * 1e-3))


def label_values(labels: Rows, output: Output) -> Array:
    """Class indexes, or for regression the values; NaN where there is no label."""
    if output.task == "regression":
        if labels.features[0].categorical:
            raise SkewlightError(
                f"Column {labels.features[0].name!r} must hold numbers for a regression."
            )
        return labels.values[:, 0]
    _, first_rows, label_of_row = np.unique(
        labels.values[:, 0], return_index=True, return_inverse=True
    )
    names = [row[labels.features[0].name] for row in labels[first_rows].to_dicts()]
    try:
        indexes = [np.nan if name is None else output.class_index(name) for name in names]
        return np.array(indexes)[label_of_row]
    except SkewlightError as error:
        raise SkewlightError(
            f"Column {labels.features[0].name!r}: {error} Name them in order with --classes."
        ) from error
