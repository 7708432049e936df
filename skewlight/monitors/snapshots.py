"""The figures that dashboards show, whether or not anything is wrong."""

from typing import Any

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors.checks.predictions import prediction_distance
from skewlight.monitors.constants import FIRST_SNAPSHOT_BLOCK, SNAPSHOT_BLOCKS, SNAPSHOT_DENSITY
from skewlight.monitors.history import ExplainedSample, lifetime
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.quartiles import quartile_figures
from skewlight.monitors.shift_detection import limit_ratios
from skewlight.schema.arrays import Array
from skewlight.schema.features import Schema
from skewlight.schema.times import format_time
from skewlight.stats import bins, skew
from skewlight.store.monitor_state import Snapshot


def take_snapshot(observation: Observation) -> Snapshot | None:
    """None unless a snapshot is due at the latest block."""
    now = observation.history.now
    if now % SNAPSHOT_BLOCKS and now != FIRST_SNAPSHOT_BLOCK:
        return None
    expires = now + lifetime(now, SNAPSHOT_DENSITY)
    return Snapshot(now, observation.history.time(now), _figures(observation), expires)


def _figures(observation: Observation) -> dict[str, Any]:
    model = observation.model
    history = observation.history
    schema = model.bundle.schema
    features = slice(model.feature_count)
    start = history.window_start(SNAPSHOT_BLOCKS)
    by_scope = history.counts(start)
    live = by_scope[ALL]
    before = history.counts(max(start - SNAPSHOT_BLOCKS, 0), start)[ALL] if start else live
    training = model.training.counts[ALL]
    events = int(live[-1].sum())
    shares = bins.shares(live[features])
    is_numeric = ~model.bundle.binner.categorical[features]

    unusual = np.zeros(model.prediction_track + 1)
    np.maximum.at(unusual, model.alert_track, limit_ratios(observation, start)[ALL].max(axis=1))
    training_influence = np.array(list(model.bundle.manifest.influence.values()))
    influence = np.maximum(training_influence + _influence_change(model, live), 0)
    return {
        "time": format_time(history.times[-1]),
        "events_seen": history.events,
        "events_in_window": events,
        "skew": _by_player(schema, _distances(model, live, training, history.sample(start))),
        "drift": _by_player(schema, _distances(model, live, before)),
        "floor": {name: model.policy.tolerance("floor", name) for name in schema.players},
        "unusual": _largest_by_player(schema, unusual[features]),
        "influence": _by_player(schema, influence),
        "training_influence": _by_player(schema, training_influence),
        "ndcg": skew.ndcg(influence, training_influence),
        "missing": _largest_by_player(schema, shares[:, bins.MISSING]),
        "unseen": _largest_by_player(schema, shares[:, bins.UNSEEN]),
        "out_of_range": _largest_by_player(
            schema, shares[:, bins.OUT_OF_RANGE].sum(axis=1) * is_numeric
        ),
        "rare_rate": float(by_scope[RARE, -1].sum() / events),
        "training_rare_rate": float(model.training.rates[RARE]),
        "output_shift": prediction_distance(model.bundle, live[-1], training[-1]),
        **quartile_figures(model.bundle, live),
    }


def _distances(
    model: MonitoredModel, live: Array, base: Array, sample: ExplainedSample | None = None
) -> Array:
    """Each player's distance between two sets of counts, whatever its kind of feature."""
    distances = model.curves.distances(live, base, sample)
    for column, feature in model.media.items():
        distances[model.bundle.schema.player_of[column]] = feature.largest_distance(live, base)
    return distances


def _influence_change(model: MonitoredModel, live: Array) -> Array:
    """The curves give only the change. The level, with interactions, comes from training."""
    tracks = model.bundle.binner.track_of_player
    change = bins.shares(live[tracks]) - bins.shares(model.training.counts[ALL, tracks])
    sizes = np.abs(model.bundle.reference.tracks.curves[tracks]).mean(axis=2)
    return (change * sizes).sum(axis=1)


def _by_player(schema: Schema, values: Array) -> dict[str, float]:
    return {name: float(f"{value:.4g}") for name, value in zip(schema.players, values, strict=True)}


def _largest_by_player(schema: Schema, by_feature: Array) -> dict[str, float]:
    """A group shows the largest value of its members."""
    largest = np.zeros(len(schema.players))
    np.maximum.at(largest, schema.player_of, by_feature)
    return _by_player(schema, largest)
