"""A shift of the predictions themselves. It is a symptom, and names no cause."""

from collections.abc import Sequence

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.monitors import constants, wording
from skewlight.monitors.findings import CheckResult, Finding, Rank
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift, differs_from_before, population_has_moved
from skewlight.schema.arrays import Array
from skewlight.schema.times import format_time
from skewlight.stats.bins import FIRST_VALUE, MISSING, shares
from skewlight.stats.samples import share_difference_error


def check(observation: Observation, shifts: Sequence[Shift]) -> CheckResult:
    model = observation.model
    track = model.prediction_track
    shift = next((shift for shift in shifts if (shift.scope, shift.track) == (ALL, track)), None)
    if shift is None:
        return CheckResult()
    live = shift.live_counts(observation.history)
    effect = prediction_distance(model.bundle, live, shift.base, constants.PREDICTION_CAUTION)
    floor = model.policy.tolerance("floor")
    is_new = differs_from_before(observation, shift)
    if effect < floor or (not is_new and _may_be_overfitting(model.bundle, effect)):
        return CheckResult()
    is_break = is_new and shift.is_break and not population_has_moved(observation, shifts)
    page_effect = constants.PREDICTION_PAGE_FLOORS * floor
    since = observation.history.time(shift.onset)
    movement = _movement_in_words(model.bundle, shares(live) - shares(shift.base), effect)
    finding = Finding(
        kind="output",
        cause="break" if is_break else "shift",
        severity="page" if is_break and not shift.is_brief and effect >= page_effect else "notice",
        rank=Rank.SYMPTOM,
        summary=f"Since {wording.moment(since)}, {movement}.",
        effect=effect,
        holds=effect >= page_effect * constants.HOLD_SHARE and not shift.has_ended,
        onset=shift.onset,
        slack=int(shift.window * constants.SYMPTOM_SLACK_SHARE),
        since=format_time(since),
        patience=observation.patience(ALL, shift.window),
        track=track,
    )
    return CheckResult([finding])


def prediction_distance(bundle: Bundle, live: Array, base: Array, caution: float = 0) -> float:
    """The Wasserstein-1 distance between two histograms of predictions, in standard deviations.

    Among several classes it is the share of predictions that changed class. An answer without a
    probability could lie anywhere, so this is the least distance that the counts allow. `caution`
    standard errors are taken off each difference of shares.
    """
    now = shares(live)[FIRST_VALUE:]
    before = shares(base)[FIRST_VALUE:]
    if bundle.output.task == "multiclass":
        # A prediction that changes class is counted twice: where it left, and where it went.
        gaps = np.full(len(now), 0.5)
    else:
        now = np.cumsum(now)[:-1]
        before = np.cumsum(before)[:-1]
        typical = bundle.reference.tracks.typical[-1, FIRST_VALUE:]
        gaps = np.diff(np.clip(typical, 0, 1) if bundle.output.classes else typical)
        gaps /= bundle.reference.distributions.prediction_spread
    error = share_difference_error(now, before, (live.sum(), base.sum()))
    apart = np.maximum(now - before - shares(base)[MISSING], before - now - shares(live)[MISSING])
    return float(np.maximum(apart - caution * error, 0) @ gaps)


def _may_be_overfitting(bundle: Bundle, effect: float) -> bool:
    """Models of images and texts all but know their training rows, and are less sure of others."""
    is_small = effect < constants.MAX_OVERFITTING_EFFECT
    return bool(bundle.schema.media) and bundle.output.task != "multiclass" and is_small


def _movement_in_words(bundle: Bundle, share_changes: Array, effect: float) -> str:
    typical = bundle.reference.tracks.typical[-1]
    output = bundle.output
    if output.task == "multiclass":
        class_index = round(typical[share_changes.argmax()])
        name = output.classes[int(np.clip(class_index, 0, output.width - 1))]
        return f"at least {wording.percent(effect)} of predictions changed class, most to {name}"
    direction = "up" if share_changes @ np.nan_to_num(typical) > 0 else "down"
    return (
        f"predictions have moved {direction} by at least {effect:.2g} of their standard deviation"
    )
