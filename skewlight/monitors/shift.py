"""A shift is a histogram that differs from normal by more than chance and the season explain.

Whether a shift matters is for the checks to say.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.findings import finding_key
from skewlight.monitors.history import CountHistory
from skewlight.monitors.observation import Observation
from skewlight.schema.arrays import Array
from skewlight.stats.constants import RECENT_BLOCKS
from skewlight.stats.g_test import deviance


@dataclass(frozen=True)
class Shift:
    scope: int
    track: int
    #: A mask over the bins: the set whose share changed most surely.
    changed_bins: Array
    share_change: float
    #: A mask over FAMILIES: whether missing values, unseen categories and values changed.
    families: Array
    #: The block at which it began.
    onset: int
    #: The length of the shortest window that shows it.
    window: int
    has_ended: bool
    #: The counts that it differs from: the normal ones, or for a break those from before it.
    base: Array
    is_step: bool = False
    #: Whether the data look broken. If not, the population has moved.
    is_break: bool = True
    #: Whether a break may still prove to be a glitch that is over at once.
    is_brief: bool = False
    #: Whether a moving population might have made this break, and whether it is small too.
    may_be_natural: bool = False
    is_doubtful: bool = False
    #: Whether a number's values seem to have moved along, as by a factor or an offset.
    keeps_order: bool = False
    #: The feature that it disagrees with, if that is what shows the break. `share_change` is then
    #: the share of the rows that disagree.
    partner: int | None = None

    def live_counts(self, history: CountHistory) -> Array:
        """The track's counts since the onset, shape (BINS,)."""
        return history.counts(self.onset)[self.scope, self.track]


def differs_from_before(observation: Observation, shift: Shift) -> bool:
    """Whether live traffic itself has changed, and has not differed from training all along.

    A model is surer of the rows it was trained on, so its outputs differ a little from the start.
    """
    history = observation.history
    lookback = constants.LOOKBACK_WINDOWS * (history.now - shift.onset) + RECENT_BLOCKS
    before = history.counts(max(shift.onset - lookback, 0), shift.onset)[shift.scope, shift.track]
    live = shift.live_counts(history)
    changed = shift.changed_bins
    sums = np.array([live[changed].sum(), live.sum(), before[changed].sum(), before.sum()], float)
    return bool(deviance(*sums) > observation.model.confirmation_limit)


def population_has_moved(observation: Observation, shifts: Sequence[Shift]) -> bool:
    """Whether the inputs move by themselves, which explains a change of the predictions.

    They do if the predictions had seasons in training, or if a feature has shifted without a break.
    """
    model = observation.model
    features = range(model.feature_count)
    broken = {known.track for known in observation.state.breaks if known.ended is None}
    has_shifted = any(
        shift.scope == ALL and shift.track in features and not shift.is_break for shift in shifts
    )
    is_known_to_have = any(
        finding_key("skew", track, None) in observation.state.known
        for track in features
        if track not in broken
    )
    has_seasons = model.training.allowances[ALL, model.prediction_track].any()
    return bool(has_shifted or is_known_to_have or has_seasons)
