"""Working out what a model answers: its task, its classes, and which predictions are rare."""

from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from skewlight.models.agreement import in_unit_range
from skewlight.models.base import LINKS, ONE_VS_REST, Emits, Signature
from skewlight.registration.options import Options
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.features import category_key
from skewlight.schema.outputs import Calibrator, Output, Rarity, Task
from skewlight.schema.rows import Rows
from skewlight.tables.reading import read_text

MAX_CLASSES = 1_000
_RARE_SHARE, _OUTER_SHARE = 0.05, 0.01
#: How far from 1 the sum of a softmax may be in 16-bit floats.
_SUM_ERROR = 0.01
#: Class names are in the wrong order if another order gets this share more of the labels right.
_CLEARLY_BETTER = 0.5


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
    """For a model that does not say what its numbers are, from some of them and the labels."""
    bounded = in_unit_range(raw)
    if raw.shape[1] > 1:
        if options.task == "regression":
            raise SkewlightError(f"The model has {raw.shape[1]} outputs; regression takes one.")
        if is_one_vs_rest(raw):
            return "class-probability"
        return "probability" if bounded else "logit"
    classifies = options.task == "binary"
    if options.task is None:
        hinted = options.rare or options.classes or options.positive is not None
        hinted = hinted or options.threshold not in (None, Output.threshold)
        classifies = bool(hinted) or (len(label_names(labels)) == 2 if labels else bounded)
    return "value" if not classifies else "probability" if bounded else "logit"


def describe_output(
    scores: Array, emits: Emits, signature: Signature, labels: Rows | None, options: Options
) -> Output:
    width = scores.shape[1]
    task: Task = (
        "regression" if emits in ("value", "log") else "binary" if width == 1 else "multiclass"
    )
    if task == "regression" and width > 1:
        raise SkewlightError(f"The model has {width} outputs; regression takes one.")
    if options.task not in (None, task):
        raise SkewlightError(f"--task is {options.task}, but this is a {task} model.")
    if options.threshold is not None and not 0 < options.threshold < 1:
        raise SkewlightError(f"--threshold must lie between 0 and 1, not {options.threshold}.")
    count = 0 if task == "regression" else max(width, 2)
    if count > MAX_CLASSES:
        raise SkewlightError(f"The model has {count:,} classes; the limit is {MAX_CLASSES:,}.")
    classes = tuple(options.classes) or signature.classes or _classes(scores, labels, count)
    if len(set(classes)) != count:
        raise SkewlightError(f"The model has {count} classes, which cannot be {quoted(classes)}.")
    calibrator = _read_calibrator(options.calibrator)
    if calibrator and calibrator.x and task == "multiclass":
        raise SkewlightError("A table calibrates one number. For several classes give a slope.")
    one_vs_rest = emits in ONE_VS_REST and task == "multiclass"
    output = Output(task, LINKS[emits], classes, calibrator=calibrator, one_vs_rest=one_vs_rest)
    if options.classes and labels and set(label_names(labels)) == set(classes):
        _require_order(output, scores, labels)
    return output


def _require_order(output: Output, scores: Array, labels: Rows) -> None:
    """Refuse class names that the labels show to be in another order than the outputs."""
    centered = scores - 0.5 if output.link == "identity" else scores
    inferred = _classes(centered, labels, len(output.classes))
    truth = label_values(labels, output)
    decisions = output.decisions(output.predictions(scores))
    reordered = np.array([output.classes.index(name) for name in inferred])[decisions]
    if np.mean(reordered == truth) - np.mean(decisions == truth) > _CLEARLY_BETTER:
        raise SkewlightError(
            f"--classes lists {quoted(output.classes)}, but the labels show that the model's own "
            f"order is {quoted(inferred)}. Keep that order; --positive chooses the positive class."
        )


def _classes(scores: Array, labels: Rows | None, count: int) -> tuple[str, ...]:
    from scipy.optimize import linear_sum_assignment

    names = label_names(labels)
    if labels is None or len(names) != count or not count:
        return tuple(map(str, range(count)))
    if not labels.features[0].categorical:
        return names
    # The file does not say which output is which label, but the outputs do.
    both = (
        np.hstack([-scores, scores])
        if scores.shape[1] == 1
        else scores - scores.mean(1, keepdims=True)
    )
    fits = [
        (both - both.mean(axis=0))[labels.values[:, 0] == code].sum(axis=0) for code in range(count)
    ]
    _, label_of_output = linear_sum_assignment(np.transpose(fits), maximize=True)
    return tuple(names[code] for code in label_of_output)


def _read_calibrator(source: Any) -> Calibrator | None:
    if source is None or isinstance(source, Calibrator):
        return source
    if hasattr(source, "X_thresholds_"):
        return Calibrator(
            x=tuple(source.X_thresholds_.tolist()), y=tuple(source.y_thresholds_.tolist())
        )
    try:
        given = (
            msgspec.json.decode(read_text(Path(source)))
            if isinstance(source, str | PathLike)
            else source
        )
        calibrator = msgspec.convert(given, Calibrator)
    except (OSError, msgspec.DecodeError) as error:
        raise SkewlightError(f"Cannot read the calibrator {source}: {error}") from error
    if unknown := set(given) - set(vars(calibrator)):
        raise SkewlightError(
            f"A calibrator has slope and intercept, or x and y; not {quoted(unknown)}."
        )
    return calibrator


def choose_rarity(output: Output, predictions: Array, weights: Array, options: Options) -> Rarity:
    if options.rare:
        return Rarity(tuple(sorted({output.class_index(name) for name in options.rare})))
    if output.classes:
        mass = np.bincount(output.decisions(predictions), weights, len(output.classes))
        order = np.argsort(mass, kind="stable")
        least = order[np.cumsum(mass[order]) < _RARE_SHARE * mass.sum()]
        if len(least):
            return Rarity(tuple(sorted(least.tolist())))
    # Servers answer in 32 bits, where a saturated probability is exactly 1.
    top = predictions.max(axis=1).astype(np.float32).astype(float)
    tails = [_OUTER_SHARE / 2, 1 - _OUTER_SHARE / 2]
    low, high = np.quantile(top, tails, weights=weights, method="inverted_cdf")
    spread = float(top.std())
    return Rarity(low=float(low - _slack(low, spread)), high=float(high + _slack(high, spread)))


def _slack(limit: float, spread: float) -> float:
    """A server adds its trees in 32 bits, so many rows at a limit may come out a little past it."""
    return max(abs(limit) * 1e-7, min(abs(limit) * 1e-5, spread * 1e-3))


def label_values(labels: Rows, output: Output) -> Array:
    """Class indexes, or for regression the values; NaN where there is no label."""
    if output.task == "regression":
        if labels.features[0].categorical:
            raise SkewlightError(
                f"Column {labels.features[0].name!r} must hold numbers for a regression."
            )
        return labels.values[:, 0]
    _, firsts, inverse = np.unique(labels.values[:, 0], return_index=True, return_inverse=True)
    names = [next(iter(row.values())) for row in labels[firsts].to_dicts()]
    try:
        return np.array([np.nan if name is None else output.class_index(name) for name in names])[
            inverse
        ]
    except SkewlightError as error:
        raise SkewlightError(
            f"Column {labels.features[0].name!r}: {error} Name them in order with --classes."
        ) from error
