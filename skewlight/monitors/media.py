"""Images and texts: whether their attributions fall elsewhere than they did in training.

A gauge of all the traffic shows quickly that an aspect is unusual, and the reference's sample says
what that does to the aspect's attributions. The live sample bears it out, and also shows what no
gauge can. A model is surer of its training rows than of any others, so a difference in the
sample that was there from the first traffic counts only if it is gross.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.history import SAMPLED_BLOCKS, ExplainedSample
from skewlight.monitors.shift_detection import Surprise, differs_from_before
from skewlight.schema.aspects import UNKNOWN, aspects
from skewlight.schema.base import Array
from skewlight.schema.times import format_time
from skewlight.stats import samples
from skewlight.stats.bins import FIRST_VALUE, shares
from skewlight.stats.g_test import deviance, set_counts
from skewlight.stats.samples import Gap

_WINDOWS = (2, 8, 32, SAMPLED_BLOCKS)
_GROSS_FLOORS, _GLARING_SHARE, _SMALLEST_SHARE = 4, 0.5, 0.01
_PERIODS, _EXAMPLES = 8, 3
_LEAST_COVERED = 0.3
#: A vocabulary fits its training texts better than others, but not by this share of the tokens.
_GROSS_UNKNOWN = 0.1


@dataclass(frozen=True)
class _Lead:
    """The aspect that an alert is told by."""

    aspect: int
    #: That aspect's distance, and the largest of any.
    distance: float
    effect: float
    onset: int
    window: int
    #: Whether it is more than training rows' difference from all others.
    is_real: bool
    #: Whether the explained sample or the predictions show it.
    confirmed: bool
    surprise: Surprise | None = None


def _surest(live: Array, base: Array) -> float:
    """Answers without a probability are counted as missing, which is no sign of a change."""
    return float(deviance(*set_counts(live), *set_counts(base))[FIRST_VALUE:].max())


class MediaCheck:
    """For one image or text."""

    def __init__(self, context: Context, column: int):
        self._context, self.column = context, column
        self._name = context.bundle.schema.names[column]
        self._aspects = aspects(context.bundle.schema.features[column])
        every = context.binner.aspect_tracks
        self._tracks, first = every[column], sum(len(every[j]) for j in every if j < column)
        self._own = slice(first, first + len(self._tracks))

    @cached_property
    def _units(self) -> Array:
        sample, spread = self._context.reference.sample, self._context.distributions.output_spread
        sizes = np.nan_to_num(sample.summaries[:, self._own].mean(axis=0), nan=1).clip(1e-30)
        units = [
            {"output": spread.mean(), "share": 1, "size": size}[a.unit]
            for a, size in zip(self._aspects, sizes, strict=True)
        ]
        return np.array(units)

    def _scaled(self, summaries: Array) -> Array:
        """Shape (aspects, rows), in the output's standard deviations or as shares."""
        return (summaries[:, self._own] / self._units).T

    @cached_property
    def _curves(self) -> list[Array]:
        sample = self._context.reference.sample
        both = zip(self._tracks, np.nan_to_num(self._scaled(sample.summaries)), strict=True)
        return [samples.mean_by_bin(sample.bins[:, t], own, sample.weights) for t, own in both]

    @cached_property
    def _seasonal(self) -> Array:
        """Each aspect's surprise per row that stretches of the reference show beyond chance."""
        sample, allowed = self._context.reference.sample, np.zeros(len(self._tracks))
        for rows in np.array_split(np.arange(len(sample.weights)), _PERIODS):
            gaps = self._gaps(
                sample.summaries[rows], sample.weights[rows], sample.summaries, sample.weights
            )
            excess = np.array([own.surprise for own in gaps]) - self._context.chance / 2
            allowed = np.maximum(allowed, 2 * excess / max(len(rows), 1))
        return allowed

    def _gaps(self, live: Array, weights: Array, base: Array, base_weights: Array) -> list[Gap]:
        both = zip(self._scaled(live), self._scaled(base), strict=True)
        return [samples.gap(now, weights, before, base_weights) for now, before in both]

    def _since(self, start: int) -> ExplainedSample:
        """The explained rows. If by chance nearly all are rare, they stand for nothing."""
        history = self._context.history
        sample = history.sample(start)
        events = history.counts(max(start, history.now - SAMPLED_BLOCKS))[ALL, -1].sum()
        return sample if sample.weights.sum() >= _LEAST_COVERED * events else sample[:0]

    def _against_normal(self, sample: ExplainedSample) -> list[Gap]:
        normal = self._context.normal
        return self._gaps(
            sample.summaries, sample.weights, normal.summaries, normal.summary_weights
        )

    def _through_curve(self, aspect: int, live: Array, base: Array) -> float:
        sizes = live.sum(), base.sum()
        return samples.sure_distance(self._curves[aspect], shares(live), shares(base), sizes)

    def distance(self, counts: Array, base: Array) -> float:
        """The largest over the aspects, between two sets of counts of shape (tracks, BINS)."""
        return max(self._through_curve(a, counts[t], base[t]) for a, t in enumerate(self._tracks))

    def check(self, surprises: list[Surprise]) -> list[Finding]:
        own = [s for s in surprises if s.scope == ALL and s.track in self._tracks]
        floor = self._context.policy.tolerance("floor", self._name)
        found = self._by_gauge(own, floor) if own else None, self._by_sample()
        leads = [f for f in found if f and (f.is_real or f.effect >= _GROSS_FLOORS * floor)]
        if not leads:
            return []
        lead = max(leads, key=lambda lead: lead.confirmed and lead.effect >= floor)
        slight = not lead.surprise or abs(lead.surprise.share_change) < _SMALLEST_SHARE
        return [] if slight and lead.effect < floor else [self._finding(lead, floor)]

    def _by_gauge(self, surprises: list[Surprise], floor: float) -> _Lead:
        context, history = self._context, self._context.history
        by_aspect = {self._tracks.index(own.track): own for own in surprises}
        counts = {a: (history.counts(s.onset)[ALL, s.track], s.base) for a, s in by_aspect.items()}
        effects = {aspect: self._through_curve(aspect, *both) for aspect, both in counts.items()}
        largest = max(effects.values())
        # A change in one region also moves the whole image's gauges, though less surely.
        weighty = [aspect for aspect, own in effects.items() if own >= min(largest, floor)]
        aspect = max(weighty, key=lambda aspect: _surest(*counts[aspect]))
        surprise, distance = by_aspect[aspect], effects[aspect]
        is_new = differs_from_before(context, surprise)
        # Only the shares of tokens differ between training texts and others by the model's doing.
        is_real = is_new or any(
            own >= floor and self._aspects[a].unit == "output" for a, own in effects.items()
        )
        is_real = is_real or self._lost_tokens(counts) >= _GROSS_UNKNOWN
        sure = {
            a: gap
            for a, gap in enumerate(self._against_normal(self._since(surprise.onset)))
            if gap.surprise > context.chance / 2 and (is_new or gap.moved >= _GLARING_SHARE)
        }
        # Beyond the training range a curve says nothing, and the sample does.
        distance = max(distance, sure[aspect].distance if aspect in sure else 0)
        if distance < floor:
            others = [(gap.distance, a) for a, gap in sure.items() if gap.surprise > context.chance]
            distance, aspect = max([(distance, aspect), *others])
        answers = history.counts(surprise.onset)[ALL, -1], context.normal.counts[ALL, -1]
        confirmed = bool(sure) or _surest(*answers) > context.chance / 2
        effect, when = max(distance, largest), (surprise.onset, surprise.window)
        return _Lead(aspect, distance, effect, *when, is_real, confirmed, surprise)

    def _lost_tokens(self, counts: dict[int, tuple[Array, Array]]) -> float:
        """By how much a text's mean share of unknown tokens has risen."""
        if not self._context.bundle.schema.features[self.column].text or UNKNOWN not in counts:
            return 0
        typical = np.nan_to_num(self._context.reference.tracks.typical[self._tracks[UNKNOWN]])
        return float((shares(counts[UNKNOWN][0]) - shares(counts[UNKNOWN][1])) @ typical.clip(0, 1))

    def _by_sample(self) -> _Lead | None:
        context, history = self._context, self._context.history
        for window in _WINDOWS:
            start = max(history.now - window, 0)
            if history.now % max(1, window // 4) or not context.open_to(start)[self.column]:
                continue
            sample = self._since(start)
            gaps = self._against_normal(sample)
            limits = context.chance + len(sample) * self._seasonal
            if not (unusual := [a for a, own in enumerate(gaps) if own.surprise > limits[a]]):
                continue
            aspect = max(unusual, key=lambda a: gaps[a].distance)
            earlier = history.sample(0)
            earlier = earlier[earlier.blocks <= start]
            step = self._gaps(sample.summaries, sample.weights, earlier.summaries, earlier.weights)
            is_new, distance = step[aspect].surprise > context.chance / 2, gaps[aspect].distance
            if is_new or gaps[aspect].moved >= _GLARING_SHARE:
                return _Lead(aspect, distance, distance, start, window, is_new, True)
        return None

    def _finding(self, lead: _Lead, floor: float) -> Finding:
        context, history, aspect = self._context, self._context.history, self._aspects[lead.aspect]
        since, sample = history.time(lead.onset), history.sample(lead.onset)
        values, normal = self._scaled(sample.summaries)[lead.aspect], context.normal
        usual = np.average(
            self._scaled(normal.summaries)[lead.aspect], weights=normal.summary_weights
        )
        details: dict[str, Any] = {"aspect": aspect.summary}
        summary = (
            f"Since {'' if lead.surprise else 'about '}{wording.moment(since)}, in {self._name}, "
        )
        telling = np.argsort(np.abs(values - usual), kind="stable")
        if surprise := lead.surprise:
            gauged = self._aspects[self._tracks.index(surprise.track)]
            live = history.counts(lead.onset)[ALL, surprise.track]
            gained, words = wording.surplus(
                context, surprise.track, surprise.changed, live, surprise.base
            )
            share, before = (float(shares(own)[gained].sum()) for own in (live, surprise.base))
            summary += (
                f"{gauged.gauge} is {words} in {wording.percent(share)} of events, against "
                f"{wording.percent(before)} normally. With that, "
            )
            details |= {
                "aspect": gauged.summary,
                "values": words,
                "share": share,
                "normal_share": before,
            }
            telling = np.flatnonzero(gained[sample.bins[:, surprise.track]])
        of = {
            "output": " of the output's standard deviation",
            "share": "",
            "size": " of its usual value",
        }
        if lead.effect < floor:
            summary += f"{aspect.summary} has hardly moved."
        else:
            summary += (
                f"{aspect.summary} has moved by at least {lead.distance:.2g}{of[aspect.unit]}."
            )
            summary += "" if lead.confirmed else " The predictions do not show it so far."
        return Finding(
            kind="skew",
            severity="page" if lead.confirmed and lead.effect >= floor else "notice",
            rank=Rank.CAUSE,
            summary=summary,
            feature=context.player_name(self.column),
            effect=lead.effect,
            skew=lead.effect,
            holds=lead.effect >= floor / 2 and not (surprise and surprise.ended),
            onset=lead.onset,
            slack=lead.window // (4 if surprise else 1),
            since=format_time(since),
            patience=context.patience(ALL, lead.window),
            track=self.column,
            details=details | {"examples": sample.ids[telling[-_EXAMPLES:]].tolist()},
        )
