"""Which tracks are unusual now: against what is normal, or as a step from recent traffic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors.context import Context
from skewlight.schema.base import Array
from skewlight.stats import change_point
from skewlight.stats.bins import FIRST_VALUE, shares
from skewlight.stats.g_test import (
    FAMILIES,
    FAMILY_OF_SET,
    bins_of_set,
    deviance,
    most_moved,
    range_relief,
    set_counts,
    step_sizes,
)
from skewlight.stats.tolerances import RECENT_BLOCKS, WINDOWS

#: A change that is already over is reported only by windows up to this long: it was a spike.
_SPIKE_BLOCKS = 8
#: A step stays open while traffic is this near to its limit, measured from before the step.
_STEP_HOLD = 0.75


@dataclass(frozen=True)
class Surprise:
    scope: int
    track: int
    #: The bins whose share changed most surely, and by how much.
    changed: Array
    share_change: float
    families: Array
    onset: int
    #: The shortest window that shows it, in blocks.
    window: int
    ended: bool
    #: What it is unusual against: the normal counts, or for a step those from before it.
    base: Array
    is_step: bool = False


class Surprises:
    def __init__(self, context: Context):
        self._context = context

    @cached_property
    def _scales(self) -> Array:
        """The operator's multipliers, shape (tracks, FAMILIES and then the step)."""
        context = self._context
        names = [
            context.bundle.schema.names[track] if track < context.features else None
            for track in context.owner.tolist()
        ]
        return np.array(
            [
                [context.policy.tolerance(kind, name) for kind in (*FAMILIES, "step")]
                for name in names
            ]
        )

    @cached_property
    def _relief(self) -> Array:
        return np.where(self._context.binner.categorical[:, None], 1, range_relief())

    @cached_property
    def _doubts(self) -> Array:
        """How far each set's normal count may be off, shape (scopes, tracks, SETS)."""
        context = self._context
        # Counts that an operator accepted were observed, and are no forecast.
        forecast = (context.normal.counts == context.distributions.counts).all(axis=2)
        return np.abs(set_counts(context.distributions.doubts * forecast[:, :, None])[0])

    def ratios(self, start: int) -> Array:
        """Surprise over its tolerance for each set since `start`, shape (scopes, tracks, SETS)."""
        context = self._context
        inside, among = set_counts(context.history.counts(start))
        base_inside, base_among = set_counts(context.normal.counts)
        # Pearson's statistic, at least half the deviance, clears most sets without a logarithm.
        pooled = (inside + base_inside) / np.maximum(among + base_among, 1e-9)
        variance = pooled * (1 - pooled) * among * base_among / np.maximum(among + base_among, 1e-9)
        pearson = (inside - among * pooled) ** 2 / np.maximum(variance, 1e-9)
        ratios = np.zeros(inside.shape)
        at = np.nonzero(pearson > 4)
        scope, track, chosen = at
        family = FAMILY_OF_SET[chosen]
        allowances = np.moveaxis(context.distributions.allowances, 2, -1)
        allowed = (
            context.seasonal(allowances, start)[scope, track, family] * self._relief[track, chosen]
        )
        in_range = self._relief[track, chosen] == 1
        if context.blocks_in_time(start) < WINDOWS[0] / 4:
            # In so short a time a feature that follows the clock may show one value only.
            allowed[(allowed > 0) & in_range] = np.inf
        if context.distributions.rate_allowances[RARE].any():
            # Where rare predictions come in bursts, each burst has values of its own.
            allowed[(scope == RARE) & in_range & ((family == FIRST_VALUE) | (allowed > 0))] = np.inf
        # Chance alone seldom gives several values a whole range beyond all of training.
        chance = np.where(self._relief[track, chosen] < 0.1, context.chance / 2, context.chance)
        tolerance = (chance + among[at] * allowed) * self._scales[track, family]
        # Where the reference is in doubt, traffic is compared with the nearest that it allows.
        excess = inside[at] / among[at] * base_among[at] - base_inside[at]
        nearest = base_inside[at] + np.clip(excess, -self._doubts[at], self._doubts[at])
        ratios[at] = deviance(inside[at], among[at], nearest, base_among[at]) / tolerance
        return ratios

    def find(self) -> list[Surprise]:
        context, now = self._context, self._context.history.now
        seen: dict[tuple[int, int], list[tuple[int, Array]]] = {}
        for start in context.due_windows():
            ratios = self.ratios(start) * context.open_to(start)[:, None]
            # A group's own track only serves to measure it: its members are what is tested.
            ratios[:, context.features : context.features + len(context.bundle.schema.groups)] = 0
            for scope, track in np.argwhere(ratios.max(axis=2) > 1).tolist():
                seen.setdefault((scope, track), []).append((start, ratios[scope, track]))
        found = [
            self._locate(*key, windows)
            for key, windows in seen.items()
            if self._is_due(*key, windows)
        ]
        current = [own for own in found if not own.ended or own.window <= _SPIKE_BLOCKS]
        covered = {track for scope, track in seen if scope == ALL}
        steps = self._steps() if now > RECENT_BLOCKS else []
        return current + [step for step in steps if step.track not in covered]

    def _is_due(self, scope: int, track: int, windows: list[tuple[int, Array]]) -> bool:
        """What has been known for a while is measured again only now and then."""
        context, now = self._context, self._context.history.now
        kind = "output" if track == context.prediction_track else "skew"
        since = context.memory.known.get(
            f"{kind}:{context.owner[track]}:{context.scope_names[scope] or ''}"
        )
        return since is None or now - since < RECENT_BLOCKS or now % 4 == 0

    def _locate(self, scope: int, track: int, windows: list[tuple[int, Array]]) -> Surprise:
        context, now = self._context, self._context.history.now
        start, ratios = max(windows, key=lambda window: window[1].max())
        chosen, base = int(ratios.argmax()), context.normal.counts[scope, track]
        reach = max(
            now - max(2 * (now - start), RECENT_BLOCKS),
            context.memory.cleared.get(int(context.owner[track]), 0),
            0,
        )
        blocks, pieces = context.history.pieces(scope, track, reach)
        inside, among = (counts[:, chosen] for counts in set_counts(pieces))
        base_inside, base_among = (float(counts[chosen]) for counts in set_counts(base))
        first = change_point.onset(inside, among, base_inside, base_among)
        base_share = base_inside / max(base_among, 1e-9)
        # A feature that follows the clock looks mended every night.
        seasonal = context.distributions.allowances[scope, track, 0, FAMILY_OF_SET[chosen]] > 0
        quiet_blocks = RECENT_BLOCKS if seasonal else 1
        families = np.zeros(len(FAMILIES), bool)
        families[FAMILY_OF_SET[np.max([own for _, own in windows], axis=0) > 1]] = True
        return Surprise(
            scope,
            track,
            bins_of_set(chosen),
            float(inside[first:].sum() / max(among[first:].sum(), 1) - base_share),
            families,
            blocks[first],
            now - windows[0][0],
            change_point.has_ended(inside[first:], among[first:], base_share, quiet_blocks),
            base,
        )

    def _steps(self) -> list[Surprise]:
        """Features that jumped. A summer in Celsius looks like a winter in Fahrenheit, but not
        like last week."""
        context, history, anchors = (
            self._context,
            self._context.history,
            self._context.memory.anchors,
        )
        features, gaps = slice(context.features), context.binner.gaps[: context.features]
        found: dict[int, Surprise] = {}
        for start in context.due_windows():
            length = history.now - start
            before_start = start - max(length, RECENT_BLOCKS)
            if length not in WINDOWS or before_start < 0:
                continue
            live, before = (
                history.counts(start)[ALL, features],
                history.counts(before_start, start)[ALL, features],
            )
            limits = (
                context.distributions.step_limits[features, WINDOWS.index(length)]
                * self._scales[features, -1]
            )
            if context.blocks_in_time(start) < length / 4:
                continue
            jumped = (step_sizes(live, before, gaps) > limits) & context.open_to(before_start)[
                features
            ]
            jumped[list(context.bundle.schema.media)] = False
            for track in np.flatnonzero(jumped).tolist():
                if track in anchors and anchors[track][0] <= before_start:
                    # A second step: mended, though the season may have moved on meanwhile.
                    del anchors[track]
                    context.memory.cleared[track] = history.now
                elif track not in anchors and self._is_sure(live[track], before[track]):
                    anchors[track] = (
                        self._step_onset(track, before_start, before[track]),
                        before[track].tolist(),
                    )
            for track, (onset, counts) in anchors.items():
                base = np.array(counts, float)
                if (
                    track not in found
                    and step_sizes(live[track], base, gaps[track]) > limits[track] * _STEP_HOLD
                ):
                    changed = shares(live[track]) > shares(base)
                    changed[:FIRST_VALUE] = False
                    families = np.arange(len(FAMILIES)) == FIRST_VALUE
                    found[track] = Surprise(
                        ALL, track, changed, 1.0, families, onset, length, False, base, True
                    )
        return list(found.values())

    def _is_sure(self, live: Array, before: Array) -> bool:
        """A change of unit moves nearly every value; a downpour moves some of them far."""
        surprise = deviance(*set_counts(live), *set_counts(before))[FIRST_VALUE:].max()
        return surprise > self._context.chance and most_moved(live, before)

    def _step_onset(self, track: int, reach: int, before: Array) -> int:
        blocks, pieces = self._context.history.pieces(ALL, track, reach)
        inside, among = set_counts(pieces)
        base_inside, base_among = set_counts(before)
        chosen = FIRST_VALUE + int(
            deviance(inside[-1], among[-1], base_inside, base_among)[FIRST_VALUE:].argmax()
        )
        return blocks[
            change_point.onset(
                inside[:, chosen], among[:, chosen], base_inside[chosen], base_among[chosen]
            )
        ]


def differs_from_before(context: Context, surprise: Surprise) -> bool:
    """Whether live traffic itself has changed, rather than differing from training all along.

    A model is surer of the rows it was trained on, so its outputs differ a little from the start.
    """
    history, at = context.history, (surprise.scope, surprise.track)
    earlier = max(surprise.onset - 2 * (history.now - surprise.onset) - RECENT_BLOCKS, 0)
    live, before = history.counts(surprise.onset)[at], history.counts(earlier, surprise.onset)[at]
    sums = live[surprise.changed].sum(), live.sum(), before[surprise.changed].sum(), before.sum()
    return bool(deviance(*np.array(sums, float)) > context.chance / 2)
