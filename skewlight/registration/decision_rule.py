"""Which class is positive, and from which probability on the model itself decides for it."""

from dataclasses import replace

import numpy as np

from skewlight.models.agreement import count_disagreements
from skewlight.models.untouched.base import UntouchedModel
from skewlight.registration.options import Options
from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.outputs import Calibrator, Output


def with_own_threshold(
    output: Output, untouched: UntouchedModel, predictions: Array, decided: Array
) -> Output:
    """The threshold that gives the model's own decisions, for its second class."""
    declared = [threshold for threshold in untouched.thresholds if 0 < threshold < 1]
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
    """The point between two probabilities that best parts the model's decisions."""
    values, level = np.unique(probabilities, return_inverse=True)
    if len(values) < 2:
        return defaults.THRESHOLD
    below = np.cumsum(np.bincount(level, 1 - 2.0 * decided))[:-1]
    return float(values[below.argmax() :][:2].mean())


def choose_positive(output: Output, options: Options, usual: str | None) -> int:
    """The positive class's position in the model's order: as the user says, or the model."""
    if options.positive is None:
        return 0 if output.task == "binary" and usual == output.classes[0] else 1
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
    """The same decisions, told by the first class's probability."""
    return replace(
        output,
        classes=output.classes[::-1],
        positive_first=True,
        threshold=round(1 - output.threshold, 15),
        threshold_inclusive=not output.threshold_inclusive,
        calibrator=output.calibrator and _mirrored(output.calibrator, output.link == "identity"),
    )


def _mirrored(calibrator: Calibrator, on_probability: bool) -> Calibrator:
    return Calibrator(
        calibrator.slope,
        on_probability * (1 - calibrator.slope) - calibrator.intercept,
        tuple(1 - x for x in reversed(calibrator.x)),
        tuple(1 - y for y in reversed(calibrator.y)),
    )
