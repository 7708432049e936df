"""Many CUSUM tests at once (Page, 1954), each for a rise in one signal.

A test adds up the log likelihood ratio of a material rise against a harmless one, and starts again
at zero. So it may be looked at after every block (Lorden, 1971), and it keeps no history.

Real outcomes swing more than chance explains. Each signal's swings are measured as the variance
between blocks (DerSimonian and Laird, 1986). They weaken each block's evidence, and they widen the
range that is harmless.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.monitors.decay import constants
from skewlight.schema.arrays import Array

_TINY = 1e-12
_SIZES = np.array(constants.CHANGE_SIZES)[:, None]


@dataclass
class Cusums:
    """The last axis of each array has the signals. The field names are a stored format."""

    #: The `_moments` of the blocks that give the usual value, of all blocks that were found
    #: harmless, and of those since the evidence was last zero.
    usual: Array
    harmless: Array
    undecided: Array
    #: For each of CHANGE_SIZES: the evidence, and the time at which it last left zero.
    evidence: Array
    began: Array
    #: What the current burst has added to the evidence, its length in blocks, and its day.
    burst_evidence: Array
    burst_blocks: Array
    day: int
    is_alarmed: Array

    @classmethod
    def start(cls, signals: int) -> "Cusums":
        moments = np.zeros((3, 5, signals))
        by_size = np.zeros((3, len(_SIZES), signals))
        return cls(
            usual=moments[0],
            harmless=moments[1],
            undecided=moments[2],
            evidence=by_size[0],
            began=by_size[1],
            burst_evidence=by_size[2],
            burst_blocks=np.zeros(signals),
            day=0,
            is_alarmed=np.zeros(signals, bool),
        )

    @property
    def usual_values(self) -> Array:
        return _means(self.usual)

    def usual_variances(self) -> Array:
        """The squared standard errors of the usual values."""
        return _mean_variances(self.usual, self.swing_variances())

    def swing_variances(self) -> Array:
        """The variance between blocks, as far as it is more than one standard error from none."""
        blocks, weights, sums, squares, squared_weights = self.harmless
        weights = np.maximum(weights, _TINY)
        excess = squares - sums**2 / weights - blocks - np.sqrt(2 * blocks)
        return np.maximum(excess, 0) / np.maximum(weights - squared_weights / weights, _TINY)

    def variance_ratios(self) -> Array:
        """How many times as much a block varies as chance explains."""
        blocks, weights = self.harmless[:2]
        return 1 + self.swing_variances() * weights / np.maximum(blocks, 1)

    def onset(self, signals: Array) -> float:
        """The earliest time at which the evidence for one of these signals began to grow."""
        strongest = self.evidence.argmax(axis=0)
        return float(self.began[strongest, np.arange(len(strongest))][signals].min())

    def learn(self, values: Array, weights: Array) -> None:
        """Take in a block of the reference. A weight is the inverse of a value's variance."""
        self.usual = self.usual + _moments(values, weights)
        self.harmless = self.usual

    def look(
        self,
        values: Array,
        weights: Array,
        material: Array | float,
        start: float,
        opposites: Array | None = None,
        learning_blocks: int = constants.LEARNING_BLOCKS,
        burst_share: float = constants.BURST_SHARE,
        least_score: float = -np.inf,
    ) -> None:
        """Judge the block that begins at `start`. A signal of weight 0 was not measured.

        `opposites` has, for each signal, the one that measures the same the other way round, or
        itself. A change that is under test in one direction is not learnt as a swing in the other.
        Among hundreds of signals, some usual values are far off by chance. So a change must also
        have `least_score` standard errors. If it goes on without reaching those, it is learnt.
        """
        limit = constants.EVIDENCE_LIMIT
        steps = self._log_likelihood_ratios(values, weights, material)
        steps = self._within_burst(steps, start, burst_share * limit)
        recovery = np.where(self.is_alarmed, constants.RECOVERY_SHARE * limit, limit)
        self.began = np.where(self.evidence > 0, self.began, start)
        self.evidence = np.clip(self.evidence + np.maximum(steps, -recovery), 0, limit)

        undecided = self.undecided + _moments(values, weights)
        swings = self.swing_variances()
        errors = np.sqrt(_mean_variances(undecided, swings) + _mean_variances(self.usual, swings))
        is_sure = _means(undecided) - self.usual_values >= least_score * errors
        self.evidence = self.evidence * (
            is_sure | self.is_alarmed | (undecided[0] <= 2 * self.usual[0])
        )
        strongest = self.evidence.max(axis=0)
        self.is_alarmed = ((strongest >= limit) & is_sure) | (self.is_alarmed & (strongest > 0))
        either = np.arange(len(values)) if opposites is None else opposites
        is_clear = (strongest == 0) & (strongest[either] == 0)
        is_harmful = self.is_alarmed | self.is_alarmed[either]
        self.usual = self.usual + undecided * (is_clear & (self.usual[0] < learning_blocks))
        self.harmless = self.harmless + undecided * is_clear
        self.undecided = undecided * ~(is_clear | is_harmful)

    def forget(self, signals: Array | bool) -> None:
        """Let the evidence fade for signals that no longer apply."""
        fading = constants.RECOVERY_SHARE * constants.EVIDENCE_LIMIT
        self.evidence = np.maximum(self.evidence - fading * signals, 0)
        self.is_alarmed = self.is_alarmed & self.evidence.any(axis=0)

    def _log_likelihood_ratios(
        self, values: Array, weights: Array, material: Array | float
    ) -> Array:
        blocks = self.usual[0]
        swings = self.swing_variances()
        errors = np.sqrt(_mean_variances(self.usual, swings))
        margins = constants.SWING_MARGIN * np.sqrt(swings) + constants.ERROR_MARGIN * errors
        boundaries = material * (_SIZES + constants.HARMLESS_SIZE) / 2 + margins
        boundaries *= np.where(self.is_alarmed, constants.HOLD_SHARE, 1)
        precisions = weights / (1 + weights * swings) * (blocks >= constants.FEWEST_BLOCKS)
        gaps = material * (_SIZES - constants.HARMLESS_SIZE)
        return precisions * gaps * (values - self.usual_values - boundaries)

    def _within_burst(self, steps: Array, start: float, most: float) -> Array:
        """A burst lasts as many blocks as count for one independent block, and at most a day."""
        day = int(start // 86_400)
        goes_on = (self.burst_blocks + 1 <= self.variance_ratios()) & (day == self.day)
        so_far = self.burst_evidence * goes_on
        steps = np.minimum(steps, most - so_far)
        self.burst_evidence = np.maximum(so_far + steps, 0)
        self.burst_blocks = self.burst_blocks * goes_on + 1
        self.day = day
        return steps


def _moments(values: Array, weights: Array) -> Array:
    return np.array([weights > 0, weights, weights * values, weights * values**2, weights**2])


def _means(moments: Array) -> Array:
    return moments[2] / np.maximum(moments[1], _TINY)


def _mean_variances(moments: Array, swings: Array) -> Array:
    return 1 / np.maximum(moments[1], _TINY) + swings / np.maximum(moments[0], 1)
