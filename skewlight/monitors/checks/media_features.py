"""Skew of images and texts: their attributions fall elsewhere than they did in training.

An aspect's gauge is a track like any other, so its shifts come from the common detector. The
aspect's curve says what a shift does to the attributions. The explained sample confirms that, and
it also shows changes that no gauge can.

A model is surer of its training rows than of any others. So a difference that was there from the
first event counts only if it is gross.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants, wording
from skewlight.monitors.aspect_curves import AspectCurves
from skewlight.monitors.findings import CheckResult, Finding, Rank, examples
from skewlight.monitors.history import CountHistory, ExplainedSample
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift, differs_from_before
from skewlight.monitors.value_change import describe_change
from skewlight.schema.arrays import Array
from skewlight.schema.aspects import UNKNOWN_TOKENS_ASPECT
from skewlight.schema.times import format_time
from skewlight.stats.bins import shares
from skewlight.stats.g_test import largest_value_deviance
from skewlight.stats.samples import Gap

_UNIT_IN_WORDS = {
    "output": " of the output's standard deviation",
    "share": "",
    "size": " of its usual value",
}


@dataclass(frozen=True)
class _AspectChange:
    #: The aspect that the summary names, and how far its attributions moved.
    aspect: int
    distance: float
    #: The largest distance of any aspect.
    effect: float
    onset: int
    window: int
    #: Whether it is more than the difference between training rows and all other rows.
    is_beyond_overfitting: bool
    #: Whether the explained sample or the predictions show it.
    is_confirmed: bool
    #: None if no gauge shows the change.
    shift: Shift | None = None
    #: Whether a gauge shows a break, or the change came at once or is in most of the sample.
    is_break: bool = True

    def pages(self, floor: float) -> bool:
        return self.is_break and self.is_confirmed and self.effect >= floor


def check(observation: Observation, shifts: Sequence[Shift]) -> CheckResult:
    findings = (
        _check_feature(observation, feature, shifts) for feature in observation.model.media.values()
    )
    return CheckResult([finding for finding in findings if finding])


def _check_feature(
    observation: Observation, feature: AspectCurves, shifts: Sequence[Shift]
) -> Finding | None:
    model = observation.model
    floor = model.policy.tolerance("floor", model.bundle.schema.names[feature.column])
    shift_of_aspect = {
        feature.tracks.index(shift.track): shift
        for shift in shifts
        if shift.scope == ALL and shift.track in feature.tracks
    }
    candidates = (
        _change_in_gauges(observation, feature, shift_of_aspect, floor),
        _change_in_sample(observation, feature),
    )
    gross = constants.MEDIA_GROSS_FLOORS * floor
    changes = [
        change
        for change in candidates
        if change and (change.is_beyond_overfitting or change.effect >= gross)
    ]
    if not changes:
        return None
    change = max(changes, key=lambda change: change.pages(floor))
    is_slight = not change.shift or abs(change.shift.share_change) < constants.SMALLEST_SHARE
    if is_slight and change.effect < floor:
        return None
    return _finding(observation, feature, change, floor)


def _change_in_gauges(
    observation: Observation, feature: AspectCurves, shifts: dict[int, Shift], floor: float
) -> _AspectChange | None:
    """`shifts` holds the shift of each aspect whose gauge has one."""
    if not shifts:
        return None
    model = observation.model
    history = observation.history
    counts = {aspect: (shift.live_counts(history), shift.base) for aspect, shift in shifts.items()}
    distances = {aspect: feature.distance(aspect, *counts[aspect]) for aspect in shifts}
    largest = max(distances.values())
    # A change in one region also moves the whole image's gauges, though less surely.
    weighty = [aspect for aspect in shifts if distances[aspect] >= min(largest, floor)]
    leader = max(weighty, key=lambda aspect: largest_value_deviance(*counts[aspect]))
    shift = shifts[leader]

    is_new = differs_from_before(observation, shift)
    # Overfitting changes how the attributions are shared out, but not those in the output's units.
    moves_the_output = any(
        distance >= floor and feature.aspects[aspect].unit == "output"
        for aspect, distance in distances.items()
    )
    has_lost_tokens = _rise_in_unknown_tokens(feature, counts) >= constants.GROSS_UNKNOWN_SHARE

    gaps = _gaps_to_normal(observation, feature, _representative_sample(history, shift.onset))
    confirming = {
        aspect: gap
        for aspect, gap in enumerate(gaps)
        if gap.deviance > model.confirmation_limit
        and (is_new or gap.moved_share >= constants.GLARING_SHARE)
    }
    # Beyond the training range a curve says nothing, but the sample does.
    distance = max(distances[leader], confirming[leader].distance if leader in confirming else 0)
    if distance < floor:
        sure = [
            (gap.distance, aspect)
            for aspect, gap in confirming.items()
            if gap.deviance > model.chance_limit
        ]
        distance, leader = max([(distance, leader), *sure])
    return _AspectChange(
        aspect=leader,
        distance=distance,
        effect=max(distance, largest),
        onset=shift.onset,
        window=shift.window,
        is_beyond_overfitting=is_new or moves_the_output or has_lost_tokens,
        is_confirmed=bool(confirming) or _have_predictions_moved(observation, shift.onset),
        shift=shift,
        is_break=has_lost_tokens or any(shift.is_break for shift in shifts.values()),
    )


def _change_in_sample(observation: Observation, feature: AspectCurves) -> _AspectChange | None:
    model = observation.model
    history = observation.history
    for window in constants.MEDIA_WINDOWS:
        start = history.window_start(window)
        is_due = history.is_due(window, constants.MEDIA_LOOKS_PER_WINDOW)
        if not is_due or not observation.testable_tracks(start)[feature.column]:
            continue
        sample = _representative_sample(history, start)
        gaps = _gaps_to_normal(observation, feature, sample)
        limits = model.chance_limit + len(sample) * feature.seasonal_allowance
        unusual = [aspect for aspect, gap in enumerate(gaps) if gap.deviance > limits[aspect]]
        if not unusual:
            continue
        leader = max(unusual, key=lambda aspect: gaps[aspect].distance)
        remembered = history.sample(0)
        earlier = remembered[remembered.blocks <= start]
        steps = feature.gaps(sample.summaries, sample.weights, earlier.summaries, earlier.weights)
        is_new = steps[leader].deviance > model.confirmation_limit
        if is_new or gaps[leader].moved_share >= constants.GLARING_SHARE:
            return _AspectChange(
                aspect=leader,
                distance=gaps[leader].distance,
                effect=gaps[leader].distance,
                onset=start,
                window=window,
                is_beyond_overfitting=is_new,
                is_confirmed=True,
            )
    return None


def _representative_sample(history: CountHistory, start: int) -> ExplainedSample:
    """The explained rows since `start`, or none if by chance nearly all of them are rare."""
    sample = history.sample(start)
    events = history.counts(max(start, history.now - constants.SAMPLED_BLOCKS))[ALL, -1].sum()
    return sample if sample.weights.sum() >= constants.MIN_SAMPLE_COVERAGE * events else sample[:0]


def _gaps_to_normal(
    observation: Observation, feature: AspectCurves, sample: ExplainedSample
) -> list[Gap]:
    normal = observation.normal
    return feature.gaps(sample.summaries, sample.weights, normal.summaries, normal.summary_weights)


def _have_predictions_moved(observation: Observation, start: int) -> bool:
    """Answers without a probability are counted as missing, so only the values are compared."""
    model = observation.model
    live = observation.history.counts(start)[ALL, model.prediction_track]
    normal = observation.normal.counts[ALL, model.prediction_track]
    return largest_value_deviance(live, normal) > model.confirmation_limit


def _rise_in_unknown_tokens(feature: AspectCurves, counts: dict[int, tuple[Array, Array]]) -> float:
    """By how much a text's mean share of unknown tokens has risen."""
    bundle = feature.bundle
    if not bundle.schema.features[feature.column].text or UNKNOWN_TOKENS_ASPECT not in counts:
        return 0
    live, base = counts[UNKNOWN_TOKENS_ASPECT]
    typical = np.nan_to_num(bundle.reference.tracks.typical[feature.tracks[UNKNOWN_TOKENS_ASPECT]])
    return float((shares(live) - shares(base)) @ typical.clip(0, 1))


def _most_unusual_last(
    observation: Observation, feature: AspectCurves, change: _AspectChange
) -> Array:
    """The ids of the explained events, by how far their aspect is from its usual value."""
    normal = observation.normal
    sample = observation.history.sample(change.onset)
    values = feature.scaled(sample.summaries)[change.aspect]
    normal_values = feature.scaled(normal.summaries)[change.aspect]
    usual = np.average(normal_values, weights=normal.summary_weights)
    return sample.ids[np.argsort(np.abs(values - usual), kind="stable")]


def _finding(
    observation: Observation, feature: AspectCurves, change: _AspectChange, floor: float
) -> Finding:
    model = observation.model
    name = model.bundle.schema.names[feature.column]
    aspect = feature.aspects[change.aspect]
    since = observation.history.time(change.onset)
    details: dict[str, Any]
    if shift := change.shift:
        gauged = feature.aspects[feature.tracks.index(shift.track)]
        values = describe_change(observation, shift)
        summary = (
            f"Since {wording.moment(since)}, in {name}, {gauged.gauge} is {values.words} in "
            f"{wording.percent(values.share)} of events, against "
            f"{wording.percent(values.normal_share)} normally. With that, "
        )
        details = {"aspect": gauged.summary, **values.details()}
        event_ids = values.event_ids
        slack = int(change.window * constants.ONSET_SLACK_SHARE)
    else:
        summary = f"Since about {wording.moment(since)}, in {name}, "
        details = {"aspect": aspect.summary}
        event_ids = _most_unusual_last(observation, feature, change)
        slack = change.window
    if change.effect < floor:
        summary += f"{aspect.summary} has hardly moved."
    else:
        unit = _UNIT_IN_WORDS[aspect.unit]
        summary += f"{aspect.summary} has moved by at least {change.distance:.2g}{unit}."
        if not change.is_confirmed:
            summary += " The predictions do not show it so far."
    return Finding(
        kind="skew",
        cause="break" if change.is_break else "shift",
        severity="page" if change.pages(floor) else "notice",
        rank=Rank.CAUSE,
        summary=summary,
        feature=model.player_name(feature.column),
        effect=change.effect,
        skew=change.effect,
        holds=change.effect >= floor * constants.HOLD_SHARE and not (shift and shift.has_ended),
        onset=change.onset,
        slack=slack,
        since=format_time(since),
        patience=observation.patience(ALL, change.window),
        track=feature.column,
        details=details | {"examples": examples(event_ids)},
    )
