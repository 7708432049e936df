"""A cheap first test of the latest few events, for every feature and every tenth event at once.

It is a multinomial G-test over a few *groups* of bins. Each group is expected at the larger of its
normal and its recent share, so that only something new can pass.
"""

from collections.abc import Collection, Iterator, Sequence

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
from skewlight.stats.constants import BLOCK_EVENTS, RECENT_BLOCKS
from skewlight.store import binned_events

#: The groups are missing values, unseen categories, values far out of range, and then the others.
_FAR_OUT_GROUP = FIRST_VALUE
_FIRST_VALUE_GROUP = _FAR_OUT_GROUP + 1
_GROUPS = _FIRST_VALUE_GROUP + RUN_VALUE_GROUPS
#: About this many values are screened at once, so that they stay in the processor's cache.
_VALUES_AT_ONCE = 60_000
#: It stands in for a share of 0, whose logarithm is not finite.
_TINY_SHARE = 1e-12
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

    def suspect_blocks(self, blocks: Sequence[Array], earlier: Array, offset: int) -> Array:
        """A mask over blocks of binned events. In the others, `suspect_looks` finds nothing.

        Only the normal shares are expected here, which gives the larger deviance. The `earlier`
        events precede the blocks, and `offset` events came before those.
        """
        events = binned_events.concatenate([earlier, *blocks], earlier.dtype)
        all_ends = _look_ends(len(earlier) + 1, len(events), offset)
        looks_at_once = max(_VALUES_AT_ONCE // self._features, BLOCK_EVENTS) // RUN_STRIDE
        is_suspect = np.zeros(len(all_ends), bool)
        for first in range(0, len(all_ends), looks_at_once):
            ends = all_ends[first : first + looks_at_once]
            start = max(ends[0] - max(RUN_WINDOWS), 0)
            groups = self._groups(events[start : ends[-1]])
            expected = self._normal_shares.copy()
            for _, passes in self._test(
                groups, ends - start, expected, self._has_bursts, _TINY_SHARE
            ):
                is_suspect[first : first + looks_at_once] |= passes.any(axis=1)
        block_ends = len(earlier) + np.cumsum([len(block) for block in blocks])
        return np.isin(np.arange(len(blocks)), np.searchsorted(block_ends, all_ends[is_suspect]))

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
        ends = _look_ends(first_end, len(events), offset)
        if not len(ends):
            return []
        groups = self._groups(events)
        history = observation.history
        recent = history.counts(history.window_start(RECENT_BLOCKS))[ALL, : self._features]
        expected = np.maximum(self._normal_shares, self._by_group(shares(recent)))
        # The values of a feature that follows the clock come in runs, so they count as one group.
        is_pooled = self._follows_the_clock(groups[: max(earlier - RUN_WINDOWS[0], 0)])
        looks: dict[int, dict[int, int]] = {}
        for length, passes in self._test(
            groups, ends, expected, is_pooled, constants.MIN_GROUP_SHARE
        ):
            passes[:, list(skipped_tracks)] = False
            for look, track in np.argwhere(passes).tolist():
                looks.setdefault(int(ends[look]), {})[track] = length
        return sorted(looks.items())

    def _groups(self, events: Array) -> Array:
        return self._group_of_bin.take(events["bins"][:, : self._features] + self._first_bins)

    def _test(
        self, groups: Array, ends: Array, expected: Array, is_pooled: Array, least_share: float
    ) -> Iterator[tuple[int, Array]]:
        """Each window's length, and a mask of shape (looks, features). It changes `expected`."""
        running = self._running_counts(groups, ends)
        for by_group in running, expected:
            pooled = by_group[..., is_pooled, _FIRST_VALUE_GROUP:].sum(axis=-1)
            by_group[..., is_pooled, _FIRST_VALUE_GROUP:] = 0
            by_group[..., is_pooled, _FIRST_VALUE_GROUP] = pooled
        log_expected = np.log(np.maximum(expected, least_share), dtype=np.float32)
        for length in RUN_WINDOWS:
            starts = running[-len(ends) - length // RUN_STRIDE : -length // RUN_STRIDE]
            counts = running[-len(ends) :] - starts
            terms = _COUNT_LOG_COUNT.take(counts) - counts * log_expected
            sizes = np.minimum(ends, length)
            deviances = 2 * (np.einsum("lfg->lf", terms) - _COUNT_LOG_COUNT[sizes, None])
            deviances[:, self._media] = 0
            yield length, deviances > constants.RUN_SCREEN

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


def _look_ends(first: int, last: int, offset: int) -> Array:
    """After how many of some events each look comes, if `offset` events came before them."""
    return np.arange(first + -(first + offset) % RUN_STRIDE, last + 1, RUN_STRIDE)
