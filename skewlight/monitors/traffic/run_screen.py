"""A cheap first test of the latest few events, for every feature and every tenth event at once.

It is a multinomial G-test over a few *groups* of bins. Each group is expected at the larger of its
normal and its recent share, so that only something new can pass.
"""

from collections.abc import Collection

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors.breaks.comparisons import STEPS
from skewlight.monitors.constants import BURSTY_SWING
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.constants import RUN_STRIDE, RUN_VALUE_GROUPS, RUN_WINDOWS
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS, FAR_OUT, FIRST_VALUE, shares
from skewlight.stats.changes import PEAK, SHAPE
from skewlight.stats.constants import RECENT_BLOCKS

#: The groups are missing values, unseen categories, values far out of range, and then the others.
_FAR_OUT_GROUP = FIRST_VALUE
_FIRST_VALUE_GROUP = _FAR_OUT_GROUP + 1
_GROUPS = _FIRST_VALUE_GROUP + RUN_VALUE_GROUPS
_COUNTS = np.arange(max(RUN_WINDOWS) + 1)
_COUNT_LOG_COUNT = (_COUNTS * np.log(np.maximum(_COUNTS, 1))).astype(np.float32)


class RunScreen:
    def __init__(self, model: MonitoredModel, normal_counts: Array):
        """`normal_counts` has shape (scopes, tracks, BINS)."""
        self.normal_counts = normal_counts
        self._features = model.feature_count
        self._media = list(model.media)
        normal = shares(normal_counts[ALL, : self._features])
        values = shares(normal[:, FIRST_VALUE:])
        midranks = np.cumsum(values, axis=1) - values / 2
        groups = np.tile(np.arange(BINS), (self._features, 1))
        value_groups = np.minimum(midranks * RUN_VALUE_GROUPS, RUN_VALUE_GROUPS - 1)
        groups[:, FIRST_VALUE:] = _FIRST_VALUE_GROUP + value_groups
        is_numeric = ~model.bundle.binner.categorical[: self._features]
        groups[np.ix_(is_numeric, FAR_OUT)] = _FAR_OUT_GROUP
        #: For each feature and bin, the index of its group among those of all features.
        self._group_of_bin = (groups + _GROUPS * np.arange(self._features)[:, None]).ravel()
        self._first_bins = BINS * np.arange(self._features)
        self._normal_shares = self._by_group(normal)
        swings = model.habits.swings[ALL, : self._features, STEPS[0].row]
        self._has_bursts = swings[:, [PEAK, SHAPE]].max(axis=1) > BURSTY_SWING
        self._chance_agreement = (self._normal_shares**2).sum(axis=1)

    def suspect_looks(
        self,
        observation: Observation,
        events: Array,
        earlier: int,
        first_end: int,
        offset: int,
        skipped_tracks: Collection[int],
    ) -> list[tuple[int, dict[int, int]]]:
        """For each look that passes: where it ends, and each suspect track's window length.

        The first `earlier` events are those of the last block, and `offset` events came before
        them. Only looks that end at `first_end` or later are taken.
        """
        ends = np.arange(
            first_end + -(first_end + offset) % RUN_STRIDE, len(events) + 1, RUN_STRIDE
        )
        if not len(ends):
            return []
        groups = self._group_of_bin[events["bins"][:, : self._features] + self._first_bins]
        running = self._running_counts(groups, ends)
        history = observation.history
        recent = history.counts(history.window_start(RECENT_BLOCKS))[ALL, : self._features]
        expected = np.maximum(self._normal_shares, self._by_group(shares(recent)))
        # The values of a feature that follows the clock come in runs, so they count as one group.
        is_pooled = self._follows_the_clock(groups[: max(earlier - RUN_WINDOWS[0], 0)])
        for by_group in running, expected:
            pooled = by_group[..., is_pooled, _FIRST_VALUE_GROUP:].sum(axis=-1)
            by_group[..., is_pooled, _FIRST_VALUE_GROUP:] = 0
            by_group[..., is_pooled, _FIRST_VALUE_GROUP] = pooled
        log_expected = np.log(np.maximum(expected, constants.MIN_GROUP_SHARE), dtype=np.float32)

        looks: dict[int, dict[int, int]] = {}
        for length in RUN_WINDOWS:
            starts = running[-len(ends) - length // RUN_STRIDE : -length // RUN_STRIDE]
            counts = running[-len(ends) :] - starts
            terms = _COUNT_LOG_COUNT[counts] - counts * log_expected
            sizes = np.minimum(ends, length)
            deviances = 2 * (terms.sum(axis=2) - _COUNT_LOG_COUNT[sizes, None])
            deviances[:, [*self._media, *skipped_tracks]] = 0
            for look, track in np.argwhere(deviances > constants.RUN_SCREEN).tolist():
                looks.setdefault(int(ends[look]), {})[track] = length
        return sorted(looks.items())

    def _running_counts(self, groups: Array, ends: Array) -> Array:
        """Running counts at every stride, from the longest window's start to the last look.

        The shape is (strides, features, groups). They wrap around, but their differences are right.
        """
        start = int(ends[0]) - max(RUN_WINDOWS)
        first = max(start, 0)
        strides = (np.arange(first, ends[-1]) - start) // RUN_STRIDE + 1
        size = self._features * _GROUPS
        counts = np.bincount(
            (groups[first : ends[-1]] + strides[:, None] * size).ravel(),
            minlength=(strides[-1] + 1) * size,
        )
        return np.cumsum(counts.reshape(-1, self._features, _GROUPS), axis=0, dtype=np.uint8)

    def _follows_the_clock(self, groups: Array) -> Array:
        """A mask over the features. Without earlier events, any of them might."""
        if len(groups) < max(RUN_WINDOWS):
            return np.ones(self._features, bool)
        agreement = (groups[1:] == groups[:-1]).mean(axis=0)
        has_runs = agreement > self._chance_agreement + constants.NEIGHBOUR_AGREEMENT
        return np.asarray(has_runs | self._has_bursts)

    def _by_group(self, by_bin: Array) -> Array:
        """From shape (features, BINS) to (features, groups)."""
        sums = np.bincount(self._group_of_bin, by_bin.ravel(), self._features * _GROUPS)
        return sums.reshape(self._features, _GROUPS)
