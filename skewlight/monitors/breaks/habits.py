"""What each track did by itself in the reference: its swings and its trend."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL, Distributions
from skewlight.monitors import constants
from skewlight.schema.arrays import Array
from skewlight.stats.bins import (
    BINS,
    FIRST_ABOVE,
    FIRST_INSIDE,
    FIRST_VALUE,
    LADDER,
    OUT_OF_RANGE,
    shares,
)
from skewlight.stats.changes import (
    DISTANCE,
    NOVEL,
    NULLS,
    PEAK,
    SHAPE,
    SIGNS,
    STUCK,
    angles,
    onward_trend,
)
from skewlight.stats.constants import WINDOWS
from skewlight.stats.swings import FIRST_START_ROW, RAMP_ROW, WINDOW_OF_ROW

_QUANTILES = 200
#: Rounding gives smaller angles than this, and a single quantile a larger one.
_SLIGHT_ANGLE = 0.01


@dataclass(frozen=True)
class Habits:
    #: Shape (scopes, tracks, SWING_ROWS, SIGNS).
    swings: Array
    #: How far the trend may carry the angle of each bin and of each edge, shape (tracks, ...).
    trend: tuple[Array, Array]
    #: In which direction each track counts, if it is a counter. Shape (tracks,).
    directions: Array

    @cached_property
    def has_wild_bursts(self) -> Array:
        """A mask over the tracks: those whose values change wholesale within a short window."""
        return np.asarray(self.swings[ALL, :, 0, SHAPE] > constants.WILD_SWING)

    @cached_property
    def trend_bins(self) -> Array:
        """The bins outside the training range that the trend reaches, shape (tracks, BINS)."""
        by_edge = self.trend[1] * (self.directions == 0)[:, None]
        bins = np.zeros((len(by_edge), BINS), bool)
        bins[:, FIRST_VALUE:FIRST_INSIDE] = by_edge[:, : len(LADDER)] > _SLIGHT_ANGLE
        bins[:, FIRST_ABOVE:] = by_edge[:, -len(LADDER) :] < -_SLIGHT_ANGLE
        return bins

    @staticmethod
    def of(bundle: Bundle) -> "Habits":
        movements = bundle.reference.movements
        if not movements.directions.size:
            swings = _swings_from_allowances(bundle.reference.distributions)
            tracks = swings.shape[1]
            return Habits(swings, _trend(np.zeros((2, tracks, BINS))), np.zeros(tracks))
        by_bin, by_edge = _trend(movements.ends)
        is_trending = np.abs(by_edge).max(axis=1) >= constants.SMALLEST_SLOW_CHANGE[SHAPE]
        for track in np.flatnonzero(is_trending & ~bundle.binner.categorical):
            moved = _moved_along(movements.ends[:, track], bundle.reference.tracks.typical[track])
            by_edge[track] = np.where(np.abs(moved) > np.abs(by_edge[track]), moved, by_edge[track])
            # Values that move along fill the bins that they move into.
            inflow = np.maximum(np.abs(np.r_[0, moved]), np.abs(np.r_[moved, 0]))
            by_bin[track, FIRST_VALUE:] = np.maximum(by_bin[track, FIRST_VALUE:], inflow)
        onward_by_bin, onward_by_edge = onward_trend(movements.directions)
        # A range that has been growing brings new values just past its ends.
        is_open = movements.swings[ALL, :, -1, NOVEL, None] >= np.float32(np.pi)
        by_bin[:, OUT_OF_RANGE] += np.pi * is_open
        trend = by_bin + onward_by_bin, by_edge + onward_by_edge
        return Habits(movements.swings, trend, movements.directions)


def _trend(ends: Array) -> tuple[Array, Array]:
    """The change from the first rows to the last, less what chance could give, carried on."""
    error = np.sqrt((1 / np.maximum(ends.sum(axis=-1, keepdims=True), 1)).sum(axis=0))

    def carried_on(first_and_last: Array) -> Array:
        change = first_and_last[1] - first_and_last[0]
        sure = np.maximum(np.abs(change) - constants.TREND_CAUTION * error, 0)
        return np.asarray(np.sign(change) * sure * constants.TREND_REACH, np.float32)

    by_bin, by_edge = angles(ends)
    return carried_on(by_bin), carried_on(by_edge)


def _moved_along(ends: Array, typical: Array) -> Array:
    """The change of each edge's angle if a number's quantiles go on moving as they have.

    This carries a trend on to values that the reference hardly had, as when a cohort ages.
    """
    values = typical[FIRST_VALUE:]
    levels = np.linspace(0, 1, _QUANTILES + 2)[1:-1]
    cumulative = np.cumsum(shares(ends[:, FIRST_VALUE:]), axis=1)
    first, last = (np.interp(levels, shares_below, values) for shares_below in cumulative)
    onward = np.sort(last + (last - first) * constants.TREND_REACH)
    below = np.searchsorted(onward, (values[:-1] + values[1:]) / 2) / _QUANTILES
    usual = cumulative.mean(axis=0)[:-1].clip(0, 1)
    return np.asarray(2 * (np.arcsin(np.sqrt(below)) - np.arcsin(np.sqrt(usual))))


def _swings_from_allowances(training: Distributions) -> Array:
    """Swings for a bundle that was registered before they were measured.

    A seasonal allowance is a deviance per event, which is about the square of a change of angle.
    The allowances and the step limits already include a margin, which is taken out again.
    """
    nearest = np.asarray(np.searchsorted(WINDOWS, WINDOW_OF_ROW, side="right")) - 1
    by_family = np.sqrt(training.allowances[:, :, nearest]) / constants.OLD_BUNDLE_MARGIN
    # An allowance compares a window with all the rest. Two windows may lie to either side of that.
    by_family[:, :, :FIRST_START_ROW] *= constants.OLD_BUNDLE_MARGIN
    missing, unseen, values = np.moveaxis(by_family, -1, 0)
    swings = np.zeros((*values.shape, len(SIGNS)))
    swings[..., NULLS] = missing
    swings[..., NOVEL] = np.maximum(unseen, values)
    swings[..., STUCK] = np.pi
    swings[..., PEAK:DISTANCE] = values[..., None]
    # No distance was measured between far times, so there it is taken as the angle allows.
    swings[..., DISTANCE] = np.minimum(values, 1)
    step_limits = training.step_limits[:, nearest[:RAMP_ROW]] / constants.JUMP_SWING_FACTOR
    swings[:, :, :RAMP_ROW, DISTANCE] = np.minimum(swings[:, :, :RAMP_ROW, DISTANCE], step_limits)
    return swings
