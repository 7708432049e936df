"""Shifts in the predictions themselves and in the share that is rare. They name no cause."""

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors import wording
from skewlight.monitors.context import Context
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.shift_detection import Surprise, differs_from_before
from skewlight.schema.base import Array
from skewlight.schema.times import format_time
from skewlight.stats import change_point
from skewlight.stats.bins import FIRST_VALUE, MISSING, shares
from skewlight.stats.g_test import deviance
from skewlight.stats.tolerances import RECENT_BLOCKS, WINDOWS

#: The output's own shift pages from this many floors, since no cause backs it up.
_FLOORS = 4
#: The rare rate pages when it has surely changed by this many times the tolerance for flips.
_FLIPS = 2.5
#: The largest shift, in standard deviations, that is put down to overfitting.
_OVERFITTING = 0.5
#: Under this key the monitor remembers the last block in which the server gave classes only.
_LAST_BLOCK_OF_LABELS = -2


def output_shift(context: Context, live: Array, base: Array, caution: float = 0) -> float:
    """The distance between two sets of prediction counts, in the prediction's standard deviations.

    Among several classes it is the share of predictions that changed class. An answer without a
    probability could lie anywhere, so this is the least distance that the counts allow.
    """
    now = shares(live)[FIRST_VALUE:]
    before = shares(base)[FIRST_VALUE:]
    if context.bundle.output.task == "multiclass":
        gaps = np.full(len(now), 0.5)
    else:
        now, before = np.cumsum(now)[:-1], np.cumsum(before)[:-1]
        typical = context.reference.tracks.typical[context.prediction_track, FIRST_VALUE:]
        gaps = np.diff(np.clip(typical, 0, 1) if context.bundle.output.classes else typical)
        gaps /= context.distributions.prediction_spread
    middle = np.clip((now + before) / 2, 0, 1)
    noise = np.sqrt(middle * (1 - middle) * (1 / max(live.sum(), 1) + 1 / max(base.sum(), 1)))
    apart = np.maximum(now - before - shares(base)[MISSING], before - now - shares(live)[MISSING])
    return float(np.maximum(apart - caution * noise, 0) @ gaps)


def check_output(context: Context, surprises: list[Surprise]) -> list[Finding]:
    findings = []
    for surprise in surprises:
        if (surprise.scope, surprise.track) != (ALL, context.prediction_track):
            continue
        live = context.history.counts(surprise.onset)[ALL, surprise.track]
        effect, floor = (
            output_shift(context, live, surprise.base, caution=2),
            context.policy.tolerance("floor"),
        )
        if effect < floor or _is_overfitting(context, surprise, effect):
            continue
        since = context.history.time(surprise.onset)
        if context.bundle.output.task == "multiclass":
            gained = int((shares(live) - shares(surprise.base)).argmax())
            index = round(context.reference.tracks.typical[surprise.track, gained])
            name = context.bundle.output.classes[
                int(np.clip(index, 0, context.bundle.output.width - 1))
            ]
            what = (
                f"at least {wording.percent(effect)} of predictions changed class, most to {name}"
            )
        else:
            typical = np.nan_to_num(context.reference.tracks.typical[surprise.track])
            way = "up" if (shares(live) - shares(surprise.base)) @ typical > 0 else "down"
            what = (
                f"predictions have moved {way} by at least {effect:.2g} of their standard deviation"
            )
        pages = effect >= _FLOORS * floor and differs_from_before(context, surprise)
        findings.append(
            Finding(
                kind="output",
                severity="page" if pages else "notice",
                rank=Rank.SYMPTOM,
                summary=f"Since {wording.moment(since)}, {what}.",
                effect=effect,
                holds=effect >= _FLOORS * floor / 2 and not surprise.ended,
                onset=surprise.onset,
                slack=surprise.window // 2,
                since=format_time(since),
                patience=context.patience(ALL, surprise.window),
                track=surprise.track,
            )
        )
    return findings


def _is_overfitting(context: Context, surprise: Surprise, effect: float) -> bool:
    """Models of images and texts all but know their training rows, and are less sure of others."""
    bundle = context.bundle
    possible = bundle.schema.media and bundle.output.task != "multiclass" and effect < _OVERFITTING
    return bool(possible and not differs_from_before(context, surprise))


def check_rare_rate(context: Context) -> list[Finding]:
    history, track, rate = (
        context.history,
        context.prediction_track,
        float(context.normal.rates[RARE]),
    )
    size = float(context.normal.counts[ALL, track].sum())
    allowances = context.distributions.rate_allowances[RARE]
    earliest = _earliest_comparable_block(context)
    for start in context.due_windows():
        if start < earliest:
            continue
        if not context.open_to(start)[track] or (
            allowances[0] and context.blocks_in_time(start) < WINDOWS[0] / 4
        ):
            continue
        events, rare = history.counts(start)[[ALL, RARE], track].sum(axis=1)
        surprise = deviance(*np.array([rare, events, rate * size, size]))
        if surprise > context.chance + events * context.seasonal(allowances, start):
            return _rare_rate_finding(context, start, rate, size)
    return []


def _earliest_comparable_block(context: Context) -> int:
    """Where rare means an extreme probability, a class alone is never rare, which is no change."""
    bundle = context.bundle
    if bundle.manifest.rarity.classes or not bundle.output.classes:
        return 0
    history = context.history
    latest = history.samples[-1].served
    if bundle.output.task == "binary":
        has_labels = history.counts(history.now - 1)[ALL, context.prediction_track, MISSING] > 0
    elif len(latest):
        has_labels = np.isnan(latest).any()
    else:
        # These labels are counted as top classes, so without a sample nothing new is known.
        has_labels = context.memory.cleared.get(_LAST_BLOCK_OF_LABELS, 0) == history.now - 1
    if has_labels:
        context.memory.cleared[_LAST_BLOCK_OF_LABELS] = history.now
    return context.memory.cleared.get(_LAST_BLOCK_OF_LABELS, 0)


def _rare_rate_finding(context: Context, start: int, rate: float, size: float) -> list[Finding]:
    history, track, window = context.history, context.prediction_track, context.history.now - start
    reach = max(history.now - 2 * window - RECENT_BLOCKS, context.memory.cleared.get(track, 0), 0)
    reach = max(reach, context.memory.cleared.get(_LAST_BLOCK_OF_LABELS, 0))
    blocks, pieces = history.pieces(slice(RARE + 1), track, reach)
    events, rare = pieces.sum(axis=2).T.astype(float)
    first = change_point.onset(rare, events, rate * size, size)
    if change_point.has_ended(rare[first:], events[first:], rate):
        return []
    live = rare[first:].sum() / events[first:].sum()
    change = (abs(live - rate) - 2 * np.sqrt(max(live, rate) / events[first:].sum())) / max(
        rate, 1 / size
    )
    needed = _FLIPS * context.policy.tolerance("flips")
    if change < needed / 2:
        return []
    sums = rare[first:].sum(), events[first:].sum(), rare[:first].sum(), events[:first].sum()
    is_new, since = deviance(*np.array(sums)) > context.chance / 2, history.time(blocks[first])
    if context.bundle.schema.media and not (is_new or context.bundle.manifest.rarity.classes):
        # Rare then means unsure, which such a model seldom is of its own training rows.
        return []
    summary = (
        f"Since {wording.moment(since)}, {wording.percent(live)} of predictions are rare, "
        f"against {wording.percent(rate)} in the reference."
    )
    all_events, all_rare = history.counts(0, blocks[first])[[ALL, RARE], track].sum(axis=1)
    if deviance(*np.array([*sums[:2], all_rare, all_events])) < context.chance / 4:
        summary += (
            " It has been so from the first traffic. If the training table was downsampled, "
            "register it again with --weight."
        )
    return [
        Finding(
            kind="rare-rate",
            severity="page" if is_new and change >= needed else "notice",
            rank=Rank.SYMPTOM,
            summary=summary,
            effect=float(abs(live - rate)),
            onset=blocks[first],
            slack=window // 2,
            since=format_time(since),
            patience=context.patience(RARE, window),
            track=track,
            details={"share": float(live), "normal_share": rate},
        )
    ]
