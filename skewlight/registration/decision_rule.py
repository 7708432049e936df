"""The decision rule of a binary model: which class is positive, and at which threshold."""

from dataclasses import replace

import numpy as np

from skewlight.models.agreement import count_disagreements
from skewlight.models.untouched.base import UntouchedModel
from skewlight.registration.options import Options
from skewlight.schema import defaults
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.outputs import Calibrator, Output


def with_model_threshold(
    output: Output, untouched: UntouchedModel, predictions: Array, decided: Array
) -> Output:
    """The output with the threshold that best reproduces the model's decisions.

    `predictions` has the second class's probabilities, with shape (rows, 1). `decided` has the
    model's class index for each row. The candidates are the thresholds that the model declares, the
    default, and the best fit to the rows. The earliest of equally good candidates wins.
    """
    declared = [threshold for threshold in untouched.thresholds if 0 < threshold < 1]
    # A rule is a threshold, and whether a probability equal to it decides for the second class.
    if untouched.positive in untouched.classes[:1]:
        rules = [(1 - threshold, False) for threshold in declared]
    else:
        rules = [(threshold, True) for threshold in declared]
    # A forest's vote often ties, and scikit-learn then decides for the first class.
    ties_first = output.link == "identity"
    rules += [(defaults.THRESHOLD, not ties_first), (defaults.THRESHOLD, ties_first)]
    rules.append((_best_cut(predictions[:, 0], decided), True))
    outputs = [
        replace(output, threshold=threshold, threshold_inclusive=inclusive)
        for threshold, inclusive in rules
    ]
    return min(outputs, key=lambda candidate: count_disagreements(candidate, predictions, decided))


def _best_cut(probabilities: Array, decided: Array) -> float:
    """The midpoint between two neighbouring probabilities that best separates the decisions.

    >>> _best_cut(np.array([0.1, 0.25, 0.75, 0.9]), np.array([0, 0, 1, 1]))
    0.5
    """
    levels, level_of_row = np.unique(probabilities, return_inverse=True)
    if len(levels) < 2:
        return defaults.THRESHOLD
    votes = np.where(decided, -1.0, 1.0)
    # For a cut above each level: the negative decisions below the cut, less the positive ones.
    net_correct = np.cumsum(np.bincount(level_of_row, votes))[:-1]
    best = net_correct.argmax()
    return float(levels[best : best + 2].mean())


def choose_positive(output: Output, options: Options, model_positive: str | None) -> int:
    """The index of the positive class in the model's order. --positive overrides the model."""
    if options.positive is None:
        return 0 if output.task == "binary" and model_positive == output.classes[0] else 1
    if output.task != "binary":
        kind = "a regression" if output.task == "regression" else f"one of {quoted(output.classes)}"
        raise SkewlightError(
            f"--positive is for a model of two classes, but this model predicts {kind}. "
            "With more classes, name those that matter with --rare."
        )
    try:
        return output.class_index(options.positive)
    except SkewlightError as error:
        raise SkewlightError(f"--positive: {error}") from None


def with_first_class_positive(output: Output) -> Output:
    """An output that makes the same decisions, but reports the first class's probability."""
    return replace(
        output,
        classes=output.classes[::-1],
        positive_first=True,
        threshold=round(1 - output.threshold, 15),
        threshold_inclusive=not output.threshold_inclusive,
        calibrator=output.calibrator and _mirrored(output.calibrator, output.link == "identity"),
    )


def _mirrored(calibrator: Calibrator, on_probability: bool) -> Calibrator:
    """The same calibration for the other class, whose score is 1 - p, or minus the logit."""
    # The other class's score is `mirror - score`.
    mirror = 1 if on_probability else 0
    return Calibrator(
        calibrator.slope,
        mirror * (1 - calibrator.slope) - calibrator.intercept,
        tuple(1 - x for x in reversed(calibrator.x)),
        tuple(1 - y for y in reversed(calibrator.y)),
    )
