"""Skew and drift of numbers and categories. Only a break that matters to the answers pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors import constants, decision_changes, wording
from skewlight.monitors.findings import CheckResult, Finding, Rank, examples
from skewlight.monitors.harm import (
    Harm,
    harm_of_one,
    harm_of_several,
    normal_scores,
    play_out_shift,
)
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift, differs_from_before
from skewlight.monitors.value_change import ValueChange, describe_change
from skewlight.schema.times import format_time

_RANK_OF_SCOPE = {ALL: Rank.CAUSE, RARE: Rank.CLUE}


@dataclass(frozen=True)
class _Assessment:
    shift: Shift
    alone: Harm
    #: The most harmful of several features that shifted together answers for all of them. For any
    #: other feature, `together` is the same as `alone`, and there are no companions.
    together: Harm
    companions: int


def check(observation: Observation, shifts: Sequence[Shift]) -> CheckResult:
    model = observation.model
    tabular = [
        shift
        for shift in shifts
        if shift.track < model.feature_count and shift.track not in model.media
    ]
    skews = cache(observation.skews)
    findings = []
    for assessment in _assess(observation, tabular):
        shift = assessment.shift
        urgency = max(
            _urgency(model, shift, assessment.alone), _urgency(model, shift, assessment.together)
        )
        if shift.is_doubtful:
            urgency /= constants.DOUBTFUL_HARM_FACTOR
        if urgency < 1 and abs(shift.share_change) < constants.SMALLEST_SHARE:
            continue
        skew = skews(shift.scope, shift.onset)[model.bundle.schema.player_of[shift.track]]
        findings.append(_finding(observation, assessment, urgency, float(skew)))
    return CheckResult(findings)


def _assess(observation: Observation, shifts: list[Shift]) -> list[_Assessment]:
    """One stale table can leave forty features each under the floor, so their harm is added up."""
    bundle = observation.model.bundle
    history = observation.history
    movements = [play_out_shift(bundle, shift, shift.live_counts(history)) for shift in shifts]
    scores = normal_scores(bundle, observation.normal.counts) if shifts else None
    harms = [
        harm_of_one(bundle, shift.scope, movement, scores)
        for shift, movement in zip(shifts, movements, strict=True)
    ]
    assessments = []
    for index, (shift, alone) in enumerate(zip(shifts, harms, strict=True)):
        peers = [
            peer for peer, other in enumerate(shifts) if _share_a_cause(shift, other, history.now)
        ]
        if len(peers) > 1 and index == max(peers, key=lambda peer: harms[peer].effect_size):
            together = harm_of_several(
                bundle, shift.scope, [movements[peer] for peer in peers], scores
            )
            assessments.append(_Assessment(shift, alone, together, companions=len(peers) - 1))
        else:
            assessments.append(_Assessment(shift, alone, alone, companions=0))
    return assessments


def _share_a_cause(one: Shift, other: Shift, now: int) -> bool:
    age = now - min(one.onset, other.onset)
    slack = max(constants.SAME_ONSET_BLOCKS, age * constants.SAME_CAUSE_AGE_SHARE)
    is_alike = (one.scope, one.is_break) == (other.scope, other.is_break)
    return is_alike and abs(one.onset - other.onset) <= slack


def _urgency(model: MonitoredModel, shift: Shift, harm: Harm) -> float:
    """The harm over its tolerance. From 1 up, the shift matters."""
    name = model.player_name(shift.track)
    by_decisions = harm.flipped_share / model.policy.tolerance("flips", name)
    # Rare rows are extreme, and any change moves them far. What counts there is their decision.
    if shift.scope == RARE:
        return max(0, by_decisions)
    return max(harm.effect_size / model.policy.tolerance("floor", name), by_decisions)


def _may_be_the_cause(observation: Observation, shift: Shift, change: ValueChange) -> bool:
    """Any fault changes which rows are rare, so among them only a glaring change is a cause."""
    if shift.scope != RARE:
        return True
    is_glaring = (
        change.normal_share < constants.SMALLEST_SHARE
        or change.share - change.normal_share >= constants.GLARING_SHARE
    )
    return is_glaring and differs_from_before(observation, shift)


def _finding(
    observation: Observation, assessment: _Assessment, urgency: float, skew: float
) -> Finding:
    model = observation.model
    shift = assessment.shift
    harm = assessment.together
    change = describe_change(observation, shift)
    since = observation.history.time(shift.onset)
    scope_name = model.scope_names[shift.scope]
    scope_rate = float(observation.normal.rates[shift.scope])
    gained = harm.rare_gained * scope_rate
    lost = harm.rare_lost * scope_rate
    summary = f"Since {wording.moment(since)}, {_change_in_words(observation, shift, change)}. "
    if count := assessment.companions:
        summary += f"{count} other feature{'s' if count > 1 else ''} changed with it. "
    # Which rows are rare is no part of the traffic that a person could name.
    changes = harm.changes.within(scope_rate) if shift.scope == RARE else harm.changes
    summary += decision_changes.rate_in_words(model.bundle, changes)
    is_break = shift.is_break and _may_be_the_cause(observation, shift, change)
    if shift.may_be_natural and (shift.is_brief or urgency < constants.HOLD_SHARE):
        # Nobody would act on it, and the data may well be sound.
        is_break = False
    pages = is_break and urgency >= 1 and not shift.is_brief
    return Finding(
        kind="drift" if shift.is_step else "skew",
        cause="break" if is_break else "shift",
        severity="page" if pages else "notice",
        rank=_RANK_OF_SCOPE.get(shift.scope, Rank.PARTIAL),
        summary=summary,
        feature=model.player_name(shift.track),
        scope=scope_name,
        effect=assessment.alone.effect_size,
        skew=skew,
        holds=(urgency >= constants.HOLD_SHARE or shift.scope == RARE) and not shift.has_ended,
        onset=shift.onset,
        slack=int(shift.window * constants.ONSET_SLACK_SHARE),
        since=format_time(since),
        patience=observation.patience(shift.scope, shift.window),
        track=shift.track,
        details={
            **change.details(),
            **_partner_details(model, shift),
            "output_shift": harm.mean_change,
            "changed_decisions": changes.share,
            "rare_gained": gained,
            "rare_lost": lost,
            "examples": examples(change.event_ids),
        },
    )


def _partner_details(model: MonitoredModel, shift: Shift) -> dict[str, str]:
    names = model.bundle.schema.names
    return {} if shift.partner is None else {"disagrees_with": names[shift.partner]}


def _change_in_words(observation: Observation, shift: Shift, change: ValueChange) -> str:
    names = observation.model.bundle.schema.names
    if shift.partner is not None:
        return (
            f"{names[shift.track]} no longer fits {names[shift.partner]} in the same event, as if "
            f"{wording.percent(shift.share_change)} of its values came from other events"
        )
    among = wording.among(observation.model.scope_names[shift.scope])
    return (
        f"{names[shift.track]} is {change.words} in {wording.percent(change.share)} of "
        f"events{among}, against {wording.percent(change.normal_share)} "
        f"{_base_in_words(observation, shift)}"
    )


def _base_in_words(observation: Observation, shift: Shift) -> str:
    if np.array_equal(shift.base, observation.model.training.counts[shift.scope, shift.track]):
        return "in training"
    is_normal = np.array_equal(shift.base, observation.normal.counts[shift.scope, shift.track])
    return "when last accepted" if is_normal else "before"
