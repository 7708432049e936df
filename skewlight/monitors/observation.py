"""What a check reads: a model's traffic up to the latest block, and what it is compared with."""

from dataclasses import dataclass

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.accepted_reference import AcceptedReference
from skewlight.monitors.history import CountHistory
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.state import DetectorState
from skewlight.schema.arrays import Array
from skewlight.stats.constants import BLOCK_EVENTS, RECENT_BLOCKS, WINDOWS


@dataclass(frozen=True)
class Observation:
    """All four parts are immutable. A window is named by `start`, the block before its first."""

    model: MonitoredModel
    normal: AcceptedReference
    history: CountHistory
    state: DetectorState

    def due_windows(self) -> list[int]:
        """The starts of the windows of counts to test now, the shortest window first."""
        history = self.history
        # The shortest windows follow each other without overlap.
        if history.now % constants.LIVE_WINDOWS[0]:
            return []
        return [
            history.window_start(length)
            for length in constants.LIVE_WINDOWS
            if history.is_due(length, constants.LOOKS_PER_WINDOW)
            and history.now > max(1, length * constants.MIN_WINDOW_FILL)
        ]

    def testable_tracks(self, start: int) -> Array:
        """A mask over the tracks: those whose last alert had ended when this window began."""
        testable = np.ones(self.model.prediction_track + 1, bool)
        for track, block in self.state.cleared.items():
            if track >= 0 and block > start:
                testable[track] = False
        return testable[self.model.alert_track]

    def cleared_at(self, track: int) -> int:
        """The block at which the last alert of this track, or of its feature, ended."""
        return self.state.cleared_at(int(self.model.alert_track[track]))

    def seasonal_allowance(self, allowances: Array, start: int) -> Array:
        """Interpolate allowances, whose last axis is WINDOWS, to the length of this window.

        Traffic that comes faster than the training rows did sees less of a season in the same
        number of events. It gets the allowance of a reference window that is as long in time.
        """
        blocks = min(self.history.now - start, self._reference_blocks(start))
        indexes = np.arange(len(WINDOWS))
        position = float(np.interp(np.log(max(blocks, 1e-9)), np.log(WINDOWS), indexes))
        lower = min(int(position), len(WINDOWS) - 2)
        fraction = position - lower
        return allowances[..., lower] * (1 - fraction) + allowances[..., lower + 1] * fraction

    def is_too_brief(self, start: int, reference_blocks: int = WINDOWS[0]) -> bool:
        """Whether this window lasts far less time than so many blocks of the reference did."""
        return self._reference_blocks(start) < reference_blocks * constants.MIN_TIME_SHARE

    def haste(self, window: int) -> float:
        """How many times as much as in the reference a feature may swing in the latest window.

        Traffic that comes faster than the training rows did sees less of the day or the season.
        """
        time_share = self._reference_blocks(self.history.window_start(window)) / window
        factor = np.sqrt(constants.MIN_TIME_SHARE / max(time_share, 1e-9))
        return float(np.clip(factor, 1, constants.MAX_HASTE_FACTOR))

    def patience(self, scope: int, window: int) -> int:
        """After how many blocks a finding that has not come again is over."""
        events_per_block = self.normal.rates[scope] * BLOCK_EVENTS
        quiet = constants.QUIET_EVENTS / max(events_per_block, constants.MIN_EVENTS_PER_BLOCK)
        return int(max(RECENT_BLOCKS, window // 2, quiet))

    def skews(self, scope: int, start: int) -> Array:
        """Each player's skew against training in this window."""
        return self.model.curves.distances(
            self.history.counts(start)[scope],
            self.model.training.counts[scope],
            self.history.sample(start) if scope == ALL else None,
        )

    def _reference_blocks(self, start: int) -> float:
        """How many of the reference's blocks would pass in the time of this window."""
        rate = float(self.model.training.rows_per_second)
        return np.inf if np.isnan(rate) else self.history.seconds_since(start) * rate / BLOCK_EVENTS
