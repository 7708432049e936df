"""What the curves cannot see: attributions that moved while each feature's own values did not."""

from functools import cached_property

import numpy as np

from skewlight.bundle.reference import ALL, Sample
from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.history import SAMPLED_BLOCKS
from skewlight.schema.base import Array
from skewlight.schema.times import format_time
from skewlight.stats import bins, skew

_WINDOWS = (32, SAMPLED_BLOCKS)
_FEWEST_ROWS = 30
_PERIODS = 12


class InteractionCheck:
    def __init__(self, context: Context):
        self._context = context

    @cached_property
    def _seasonal(self) -> Array:
        """How far stretches of the reference's own sample stray from the whole, beyond noise."""
        context, sample = self._context, self._context.reference.sample
        strays = [np.zeros(len(context.series_units))]
        for rows in np.array_split(np.arange(len(sample.weights)), _PERIODS):
            part = context.correction(Sample(*(array[rows] for array in vars(sample).values())))
            signal, noise = skew.disagreement(part, context.training_correction)
            strays.append(signal - 4 * noise)
        return np.asarray(4 * np.max(strays, axis=0))

    def check(self) -> list[Finding]:
        context, now = self._context, self._context.history.now
        for window in _WINDOWS:
            start = max(now - window, 0)
            if now % (window // 2) or not context.open_to(start).all():
                continue
            sample = context.history.sample(start)
            if bins.effective_size(sample.weights) < _FEWEST_ROWS:
                continue
            live = context.correction(sample)
            normal = skew.Correction(
                context.normal.correction_shape, context.normal.correction_noise
            )
            signal, noise = skew.disagreement(live, normal)
            unusual = signal > noise * context.chance / 2 + self._seasonal
            effects = context.per_player(
                skew.unexplained(live, normal, context.series_units) * unusual
            )
            effects[context.bundle.schema.player_of[list(context.bundle.schema.media)]] = 0
            player = int(effects.argmax())
            name = context.bundle.schema.players[player]
            if effects[player] >= context.policy.tolerance("floor", name):
                return [self._finding(player, float(effects[player]), start, window)]
        return []

    def _finding(self, player: int, effect: float, start: int, window: int) -> Finding:
        context = self._context
        name, since = context.bundle.schema.players[player], context.history.time(start)
        return Finding(
            kind="interaction",
            severity="notice",
            rank=Rank.CLUE,
            summary=(
                f"Since about {wording.moment(since)}, the attributions of {name} have moved by "
                f"{effect:.2g} of the output's standard deviation more than its own values "
                "explain. "
                "It now occurs with other values of other features than in training."
            ),
            feature=name,
            effect=effect,
            skew=float(context.skews(ALL, start)[player]),
            onset=start + window // 2,
            slack=window // 2,
            since=format_time(since),
            patience=window,
            track=int(context.binner.track_of_player[player]),
        )
