"""The figures that dashboards show, whether or not anything is wrong."""

from typing import Any

import numpy as np

from skewlight.bundle.reference import ALL, RARE
from skewlight.monitors.context import Context
from skewlight.monitors.media import MediaCheck
from skewlight.monitors.outputs import output_shift
from skewlight.monitors.shift_detection import Surprises
from skewlight.schema.base import Array
from skewlight.schema.times import format_time
from skewlight.stats import bins, skew

#: A snapshot covers this many blocks, and one is taken each time that many have passed.
SNAPSHOT_BLOCKS = 8


def take_snapshot(
    context: Context, surprises: Surprises, media: list[MediaCheck]
) -> dict[str, Any]:
    history, schema, training = context.history, context.bundle.schema, context.distributions
    start = max(history.now - SNAPSHOT_BLOCKS, 0)
    counts, before = history.counts(start), history.counts(max(start - SNAPSHOT_BLOCKS, 0), start)
    shares, events = bins.shares(counts[ALL, : context.features]), int(counts[ALL, -1].sum())

    def by_player(values: Array) -> dict[str, float]:
        return dict(zip(schema.players, (float(f"{value:.4g}") for value in values), strict=True))

    def by_feature(values: Array) -> dict[str, float]:
        """A group shows its largest member's."""
        largest = np.zeros(len(schema.players))
        np.maximum.at(largest, schema.player_of, values)
        return by_player(largest)

    def with_media(distances: Array, base: Array) -> dict[str, float]:
        for own in media:
            distances[schema.player_of[own.column]] = own.distance(counts[ALL], base)
        return by_player(distances)

    earlier, unusual = before[ALL] if start else counts[ALL], np.zeros(context.prediction_track + 1)
    np.maximum.at(unusual, context.owner, surprises.ratios(start)[ALL].max(axis=1))
    # The curves carry the change; the reference's sample, with its interactions, sets the level.
    tracks = context.binner.track_of_player
    change = bins.shares(counts[ALL, tracks]) - bins.shares(training.counts[ALL, tracks])
    sizes = np.abs(context.reference.tracks.curves[tracks]).mean(axis=2)
    trained = np.array(list(context.bundle.manifest.influence.values()))
    influence = np.maximum(trained + (change * sizes).sum(axis=1), 0)
    outside = shares[:, bins.OUT_OF_RANGE].sum(axis=1)
    return {
        "time": format_time(history.times[-1]),
        "events_seen": history.events,
        "events_in_window": events,
        "skew": with_media(context.skews(ALL, start), training.counts[ALL]),
        "drift": with_media(context.distances(counts[ALL], earlier), earlier),
        "floor": {name: context.policy.tolerance("floor", name) for name in schema.players},
        "unusual": by_feature(unusual[: context.features]),
        "influence": by_player(influence),
        "training_influence": by_player(trained),
        "ndcg": skew.ndcg(influence, trained),
        "missing": by_feature(shares[:, bins.MISSING]),
        "unseen": by_feature(shares[:, bins.UNSEEN]),
        "out_of_range": by_feature(outside * ~context.binner.categorical[: context.features]),
        "rare_rate": float(counts[RARE, -1].sum() / events),
        "training_rare_rate": float(training.rates[RARE]),
        "output_shift": output_shift(context, counts[ALL, -1], training.counts[ALL, -1]),
    }
