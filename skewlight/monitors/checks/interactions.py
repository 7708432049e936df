"""Attributions that moved while each feature's own values did not, as after a broken join."""

from collections.abc import Sequence

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants, wording
from skewlight.monitors.findings import CheckResult, Finding, Rank
from skewlight.monitors.history import ExplainedSample
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.schema.arrays import Array
from skewlight.schema.times import format_time
from skewlight.stats import skew
from skewlight.stats.bins import effective_size


def check(observation: Observation, shifts: Sequence[Shift]) -> CheckResult:
    model = observation.model
    history = observation.history
    for window in constants.INTERACTION_WINDOWS:
        start = history.window_start(window)
        is_due = history.is_due(window, constants.INTERACTION_LOOKS_PER_WINDOW)
        if not is_due or not observation.testable_tracks(start).all():
            continue
        sample = history.sample(start)
        if effective_size(sample.weights) < constants.INTERACTION_MIN_ROWS:
            continue
        effects = _unexplained_effects(observation, sample)
        player = int(effects.argmax())
        if effects[player] >= model.policy.tolerance("floor", model.bundle.schema.players[player]):
            return CheckResult([_finding(observation, player, float(effects[player]), window)])
    return CheckResult()


def _unexplained_effects(observation: Observation, sample: ExplainedSample) -> Array:
    """For each player, the skew that its curve does not explain. It is 0 if it may be chance."""
    model = observation.model
    curves = model.curves
    live = curves.correction(sample)
    normal = skew.Correction(
        observation.normal.correction_shape, observation.normal.correction_noise
    )
    signal, noise = skew.disagreement(live, normal)
    # A small sample may miss the few rows in which features interact, and so seem free of noise.
    # If nothing has changed, its noise is the reference's, scaled to the smaller size.
    size_ratio = effective_size(model.bundle.reference.sample.weights) / effective_size(
        sample.weights
    )
    noise = np.maximum(noise, normal.noise + curves.training_correction.noise * size_ratio)
    is_unusual = signal > noise * model.confirmation_limit + curves.seasonal_allowance
    effects = curves.by_player(skew.unexplained(live, normal, curves.units) * is_unusual)
    # The check of images and texts already looks at their explained sample.
    effects[model.bundle.schema.player_of[list(model.media)]] = 0
    return effects


def _finding(observation: Observation, player: int, effect: float, window: int) -> Finding:
    bundle = observation.model.bundle
    name = bundle.schema.players[player]
    start = observation.history.window_start(window)
    since = observation.history.time(start)
    return Finding(
        kind="interaction",
        severity="notice",
        rank=Rank.CLUE,
        summary=(
            f"Since about {wording.moment(since)}, the attributions of {name} have moved by "
            f"{effect:.2g} of the output's standard deviation more than its own values explain. "
            "It now occurs with other values of other features than in training."
        ),
        feature=name,
        effect=effect,
        skew=float(observation.skews(ALL, start)[player]),
        # No change point is known, so the onset may be anywhere in the window.
        onset=start + window // 2,
        slack=window // 2,
        since=format_time(since),
        patience=window,
        track=int(bundle.binner.track_of_player[player]),
    )
