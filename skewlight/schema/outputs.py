"""What a model answers: its scores, the prediction a server makes of them, and which are rare."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError, Value, quoted
from skewlight.schema.features import Feature

Task = Literal["regression", "binary", "multiclass"]
#: How a score relates to the prediction: the same, its logit, or its logarithm.
Link = Literal["identity", "logit", "log"]

#: The spacing of 32-bit floats below 1: a served probability says nothing finer.
PROBABILITY_CLIP = 2.0**-24
#: A probability this near the threshold is a tie, whatever order its votes were added in.
_TIE_WIDTH = 1e-12


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: Array) -> Array:
    clipped = np.clip(probabilities, PROBABILITY_CLIP, 1 - PROBABILITY_CLIP)
    return np.log(clipped) - np.log1p(-clipped)


def unlink(scores: Array, link: Link, one_vs_rest: bool = False) -> Array:
    """Predictions from scores, both of shape (..., outputs)."""
    if link == "identity":
        return scores
    if link == "log":
        return np.exp(scores)
    if one_vs_rest or scores.shape[-1] == 1:
        return sigmoid(scores)
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Calibrator:
    """What the server does to a model's answer.

    Either a table, `x` to `y` with linear steps between (isotonic regression), or a line through
    the score, taken before the link (Platt scaling; temperature scaling is a slope alone).
    """

    slope: float = 1.0
    intercept: float = 0.0
    x: tuple[float, ...] = ()
    y: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.x) != len(self.y) or np.any(np.diff(self.x) < 0):
            raise SkewlightError("A calibrator's x and y need the same length, and x must ascend.")


@dataclass(frozen=True)
class Output:
    """A model's answer. Scores have one column, or one per class when there are three or more.

    Of two `classes` the second is the positive one, which the score and the threshold are about.
    """

    task: Task
    link: Link
    classes: tuple[str, ...] = ()
    threshold: float = defaults.THRESHOLD
    calibrator: Calibrator | None = None
    #: Whether the model itself lists the positive class first, the reverse of `classes`.
    positive_first: bool = False
    #: Whether a probability of exactly the threshold is a positive decision.
    threshold_inclusive: bool = True
    #: Whether each class has a sigmoid of its own, so that the probabilities need not sum to 1.
    one_vs_rest: bool = False

    @property
    def model_classes(self) -> tuple[str, ...]:
        """The classes in the order in which the model, and so its server, lists them."""
        return self.classes[::-1] if self.positive_first else self.classes

    def positive_probability(self, pair: Sequence[float]) -> float:
        """The positive class's probability, from a binary model's two in its own order."""
        return pair[0] if self.positive_first else pair[1]

    @property
    def width(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    @property
    def scale(self) -> str:
        if self.link == "identity":
            return "value" if self.task == "regression" else "probability"
        centered = self.task == "multiclass" and not self.one_vs_rest
        return "centered-logit" if centered else self.link

    def predictions(self, scores: Array) -> Array:
        """What a server answers for these scores."""
        calibrator = self.calibrator or Calibrator()
        calibrated = scores * calibrator.slope + calibrator.intercept
        served = unlink(calibrated, self.link, self.one_vs_rest)
        return np.interp(served, calibrator.x, calibrator.y) if calibrator.x else served

    def decisions(self, predictions: Array) -> Array:
        """Class indexes; zeros for regression."""
        if self.task == "binary" and self.threshold_inclusive:
            return (predictions[..., 0] >= self.threshold).astype(int)
        if self.task == "binary":
            return (predictions[..., 0] > self.threshold + _TIE_WIDTH).astype(int)
        return predictions.argmax(axis=-1)

    def contrast(self, classes: Array, against: int | None = None) -> Array:
        """Weights, shape (rows, outputs), that turn scores into the explained output."""
        if self.task != "multiclass":
            return np.ones((len(classes), 1))
        weights = np.zeros((len(classes), self.width))
        weights[np.arange(len(classes)), classes] = 1
        if against is not None:
            weights[:, against] -= 1
        elif self.scale == "centered-logit":
            weights -= 1 / self.width
        return weights

    def residuals(self, labels: Array, predictions: Array) -> Array:
        """What happened less what was predicted, in the predictions' shape."""
        if self.task == "multiclass":
            return np.asarray((labels[:, None] == np.arange(self.width)) - predictions)
        return np.asarray(labels[:, None] - predictions)

    def losses(self, labels: Array, predictions: Array) -> Array:
        """Log-loss, or for a regression the squared error; NaN without a label."""
        residuals = self.residuals(labels, predictions)
        if not self.classes:
            return residuals[:, 0] ** 2
        missed = np.abs(residuals[:, 0]) if self.width == 1 else residuals.max(axis=1)
        return np.where(np.isnan(labels), np.nan, -np.log(np.maximum(1 - missed, PROBABILITY_CLIP)))

    @cached_property
    def _class_names(self) -> Feature:
        return Feature("class", "categorical", "text", self.classes)

    def class_index(self, name: Value) -> int:
        """The class with this name, or failing that at this position in the model's order."""
        index = self._class_names.code(name)
        if index is None and isinstance(name, int | float) and name in range(len(self.classes)):
            index = 1 - int(name) if self.positive_first else int(name)
        if index is None:
            known = f"its classes are {quoted(self.classes)}" if self.classes else "it has none"
            raise SkewlightError(f"{name!r} is not a class of this model: {known}.")
        return index

    def class_value(self, index: int) -> Value:
        """A class as JSON shows it: a number where its name is one, and null for regression."""
        if not self.classes:
            return None
        name = self.classes[index]
        return int(name) if name.isdecimal() and str(int(name)) == name else name


@dataclass(frozen=True)
class Rarity:
    """Which predictions are rare: some classes, or else those outside `low` to `high`."""

    classes: tuple[int, ...] = ()
    low: float = 0.0
    high: float = 0.0
    #: Whether those below `low` are what an outlier detector calls anomalies.
    anomalies: bool = False

    def flags(self, predictions: Array, decisions: Array) -> Array:
        if self.classes:
            return np.any([decisions == index for index in self.classes], axis=0)
        top = predictions.max(axis=-1)
        return (top < self.low) | (top > self.high)

    def describe(self, output: Output) -> str:
        if self.anomalies:
            return "the rows that the model calls anomalies (a prediction below 0)"
        if not self.classes:
            what = "a top probability" if output.task == "multiclass" else "a prediction"
            return f"{what} below {self.low:.4g} or above {self.high:.4g}"
        names = "class " + ", ".join(output.classes[index] for index in self.classes)
        if output.task != "binary":
            return names
        sides = ("below", "at or above") if output.threshold_inclusive else ("at most", "above")
        side = sides[self.classes == (1,)]
        return f"{names} (a probability {side} {output.threshold:.4g})"
