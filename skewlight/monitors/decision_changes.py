"""Count the decisions that a fault changes, and say the counts in words.

A classifier's decision is its class at the registered threshold. A regression has no classes, so
its prediction counts as changed once it is off by more than a tolerance.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.drawing import formats
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output

#: A regression's tolerance, in standard deviations of its predictions in training.
REGRESSION_TOLERANCE = 0.1
#: What becomes of a regression's prediction. These take the place of classes.
UNCHANGED, TOO_LOW, TOO_HIGH = range(3)
#: A sentence names at most this many ways in which decisions changed.
_NAMED_CHANGES = 3
#: Rates are given for this many events, so that small ones come out as whole numbers.
_RATE_BASE = 10_000


@dataclass(frozen=True)
class DecisionChanges:
    #: Entry [i, j] is how many decisions were j, and would have been i without the fault. It is an
    #: expected number, so it need not be whole. The diagonal holds the unchanged decisions.
    counts: Array

    @property
    def decisions(self) -> float:
        return float(self.counts.sum())

    @property
    def changed(self) -> float:
        return float(self.counts[~np.eye(len(self.counts), dtype=bool)].sum())

    @property
    def share(self) -> float:
        return self.changed / self.decisions if self.decisions else 0.0

    def __add__(self, other: "DecisionChanges") -> "DecisionChanges":
        return DecisionChanges(self.counts + other.counts)

    def within(self, share: float) -> "DecisionChanges":
        """The same changes, if they cover this share of a traffic whose rest is unchanged."""
        counts = self.counts * share
        counts[0, 0] += self.decisions * (1 - share)
        return DecisionChanges(counts)

    def scaled(self, decisions: float) -> "DecisionChanges":
        """The same shares among another number of decisions."""
        return DecisionChanges(self.counts * decisions / max(self.decisions, 1e-12))


def regression_tolerance(bundle: Bundle) -> float:
    """How far off a prediction must be to count, in its own unit and to two digits."""
    spread = float(bundle.reference.distributions.prediction_spread)
    return float(f"{REGRESSION_TOLERANCE * spread:.2g}")


def outcomes(bundle: Bundle, sound: Array, faulty: Array) -> tuple[Array, Array]:
    """The decisions for predictions without and with a fault, both of shape (..., outputs)."""
    output = bundle.output
    if output.classes:
        return output.decisions(sound), output.decisions(faulty)
    errors = faulty[..., 0] - sound[..., 0]
    tolerance = regression_tolerance(bundle)
    faulty_outcomes = TOO_LOW * (errors < -tolerance) + TOO_HIGH * (errors > tolerance)
    return np.full_like(faulty_outcomes, UNCHANGED), faulty_outcomes


def tally(output: Output, sound: Array, faulty: Array, weights: Array) -> DecisionChanges:
    """Add up pairs of decisions. The three arrays are broadcast to one shape.

    >>> output = Output("binary", "logit", ("paid", "blocked"))
    >>> tally(output, np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1]), np.ones(4)).share
    0.25
    """
    size = len(output.classes) or TOO_HIGH + 1
    cells, weights = np.broadcast_arrays(sound * size + faulty, weights)
    return DecisionChanges(
        np.bincount(cells.ravel(), weights.ravel(), size**2).astype(float).reshape(size, size)
    )


def rate_in_words(bundle: Bundle, changes: DecisionChanges) -> str:
    """A sentence for an estimate from the histograms, which gives a rate and no total."""
    changes = changes.scaled(_RATE_BASE)
    if round(changes.changed) == 0:
        return f"That changes almost no {_noun(bundle)}."
    verb = "change" if bundle.output.classes else f"are {_off_by(bundle)}"
    return (
        f"By an estimate from the counts, {changes.changed:,.0f} in {_RATE_BASE:,} "
        f"{_noun(bundle)}s {verb}: {_directions(bundle.output, changes, 'go', 'are')}."
    )


def total_in_words(
    bundle: Bundle, changes: DecisionChanges, is_exact: bool, has_ended: bool
) -> str:
    """A sentence for the decisions that have changed since a fault began."""
    opening = "In all" if has_ended else "So far"
    decisions = f"{changes.decisions:,.0f} {_noun(bundle)}s"
    changed = round(changes.changed)
    if bundle.output.classes:
        has_changed = "changed" if has_ended else f"{'has' if changed < 2 else 'have'} changed"
    else:
        has_changed = f"{'was' if changed < 2 else 'were'} {_off_by(bundle)}"
    if changed == 0:
        return f"{opening} {'' if is_exact else 'probably '}none of {decisions} {has_changed}."
    return (
        f"{opening} {'' if is_exact else 'about '}{changed:,} of {decisions} {has_changed}: "
        f"{_directions(bundle.output, changes, 'went', 'were')}."
    )


def _noun(bundle: Bundle) -> str:
    return "decision" if bundle.output.classes else "prediction"


def _off_by(bundle: Bundle) -> str:
    return f"off by more than {formats.number(regression_tolerance(bundle))}"


def _directions(output: Output, changes: DecisionChanges, go: str, are: str) -> str:
    """The commonest ways in which decisions changed. `go` and `are` give the tense."""
    counts = changes.counts * (1 - np.eye(len(changes.counts)))
    commonest = np.argsort(-counts, axis=None, kind="stable")[:_NAMED_CHANGES]
    phrases: list[str] = []
    for sound, faulty in zip(*np.unravel_index(commonest, counts.shape), strict=True):
        count = round(counts[sound, faulty])
        if phrases and count == 0:
            break
        if output.classes:
            verb = go
            change = f"from {_class_in_words(output, sound)} to {_class_in_words(output, faulty)}"
        else:
            verb = are
            change = "too low" if faulty == TOO_LOW else "too high"
        if count == 1:
            verb = {"go": "goes", "are": "is", "were": "was"}.get(verb, verb)
        phrases.append(f"{count:,} {change}" if phrases else f"{count:,} {verb} {change}")
    return formats.listed(phrases)


def _class_in_words(output: Output, index: int) -> str:
    name = output.classes[index]
    return repr(name) if any(map(str.isalpha, name)) else f"class {name}"
