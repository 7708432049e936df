"""A change in the share of predictions that are rare. It is a symptom, and names no cause."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors import constants, wording
from skewlight.monitors.findings import CheckResult, Finding, Rank
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift, population_has_moved
from skewlight.monitors.state import CLASSES_ONLY_TRACK
from skewlight.schema.arrays import Array
from skewlight.schema.times import format_time
from skewlight.stats import change_point
from skewlight.stats.bins import MISSING
from skewlight.stats.constants import RECENT_BLOCKS
from skewlight.stats.g_test import deviance


class _Tally(NamedTuple):
    rare: float
    events: float


def check(observation: Observation, shifts: Sequence[Shift]) -> CheckResult:
    if has_classes_only(observation):
        # No window may include this block, so there is nothing to test now.
        state = observation.state.with_cleared([CLASSES_ONLY_TRACK], observation.history.now)
        return CheckResult(state=state)
    for start in observation.due_windows():
        if _is_comparable(observation, start) and _is_unusual(observation, start):
            finding = _measure(observation, shifts, window=observation.history.now - start)
            return CheckResult([finding] if finding else [])
    return CheckResult()


def has_classes_only(observation: Observation) -> bool:
    """Whether the latest block lacks probabilities that are needed to tell which rows are rare.

    Where rare means an extreme probability, an answer that is only a class is never rare.
    """
    model = observation.model
    history = observation.history
    output = model.bundle.output
    if model.bundle.manifest.rarity.classes or not output.classes:
        return False
    if output.task == "binary":
        return bool(history.counts(history.now - 1)[ALL, model.prediction_track, MISSING])
    served = history.samples[-1].served
    if len(served):
        return bool(np.isnan(served).any())
    # Among several classes, the counts hold the top class only. Without a sample nothing is new.
    return observation.state.cleared_at(CLASSES_ONLY_TRACK) == history.now - 1


def _is_comparable(observation: Observation, start: int) -> bool:
    model = observation.model
    comes_in_bursts = model.training.rate_allowances[RARE, 0]
    return bool(
        start >= observation.state.cleared_at(CLASSES_ONLY_TRACK)
        and observation.testable_tracks(start)[model.prediction_track]
        and not (comes_in_bursts and observation.is_too_brief(start))
    )


def _is_unusual(observation: Observation, start: int) -> bool:
    model = observation.model
    live = _live_tally(observation, start)
    allowance = observation.seasonal_allowance(model.training.rate_allowances[RARE], start)
    limit = model.chance_limit + live.events * allowance
    return bool(_deviance(live, _normal_tally(observation)) > limit)


def may_be_unusual(observation: Observation, rare: Array, events: Array) -> Array:
    """A mask over windows with these counts. It goes by the least allowance that any could get."""
    model = observation.model
    limits = model.chance_limit + events * model.training.rate_allowances[RARE].min()
    return np.asarray(deviance(rare, events, *np.array(_normal_tally(observation))) > limits)


def _live_tally(observation: Observation, start: int, end: int | None = None) -> _Tally:
    counts = observation.history.counts(start, end)[:, observation.model.prediction_track]
    return _Tally(counts[RARE].sum(), counts[ALL].sum())


def _normal_tally(observation: Observation) -> _Tally:
    normal = observation.normal
    events = float(normal.counts[ALL, observation.model.prediction_track].sum())
    return _Tally(float(normal.rates[RARE]) * events, events)


def _deviance(one: _Tally, other: _Tally) -> float:
    return float(deviance(*np.array([*one, *other])))


def _measure(observation: Observation, shifts: Sequence[Shift], window: int) -> Finding | None:
    """Find when the rate changed and by how much. None if the change is over or is too small."""
    model = observation.model
    history = observation.history
    track = model.prediction_track
    search_start = max(
        history.now - constants.LOOKBACK_WINDOWS * window - RECENT_BLOCKS,
        observation.state.cleared_at(track),
        observation.state.cleared_at(CLASSES_ONLY_TRACK),
    )
    blocks, counts = history.intervals(slice(RARE + 1), track, search_start)
    events, rare = counts.sum(axis=2).T.astype(float)
    normal = _normal_tally(observation)
    normal_rate = float(observation.normal.rates[RARE])
    first = change_point.onset(rare, events, *normal)
    if change_point.has_ended(rare[first:], events[first:], normal_rate):
        return None

    live = _Tally(rare[first:].sum(), events[first:].sum())
    rate = live.rare / live.events
    error = np.sqrt(max(rate, normal_rate) / live.events)
    sure_change = abs(rate - normal_rate) - constants.PREDICTION_CAUTION * error
    relative_change = sure_change / max(normal_rate, 1 / normal.events)
    page_change = constants.RARE_RATE_PAGE_FLIPS * model.policy.tolerance("flips")
    if relative_change < page_change * constants.HOLD_SHARE:
        return None
    just_before = _Tally(rare[:first].sum(), events[:first].sum())
    is_new = _deviance(live, just_before) > model.confirmation_limit
    if model.media and not (is_new or model.bundle.manifest.rarity.classes):
        # Rare then means unsure, which such a model seldom is of its own training rows.
        return None

    since = history.time(blocks[first])
    summary = (
        f"Since {wording.moment(since)}, {wording.percent(rate)} of predictions are rare, "
        f"against {wording.percent(normal_rate)} in the reference."
    )
    all_before = _live_tally(observation, 0, blocks[first])
    if _deviance(live, all_before) < model.chance_limit * constants.UNCHANGED_RATE_SHARE:
        summary += (
            " It has been so from the first traffic. If the training table was downsampled, "
            "register it again with --weight."
        )
    is_break = is_new and not population_has_moved(observation, shifts)
    return Finding(
        kind="rare-rate",
        cause="break" if is_break else "shift",
        severity="page" if is_break and relative_change >= page_change else "notice",
        rank=Rank.SYMPTOM,
        summary=summary,
        effect=float(abs(rate - normal_rate)),
        onset=blocks[first],
        slack=int(window * constants.SYMPTOM_SLACK_SHARE),
        since=format_time(since),
        patience=observation.patience(RARE, window),
        track=track,
        details={"share": float(rate), "normal_share": normal_rate},
    )
