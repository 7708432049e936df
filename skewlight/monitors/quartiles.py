"""Where a feature's values and attributions lie, told without giving away any value."""

from typing import Any

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.schema.arrays import Array
from skewlight.stats import bins


def quartile_shares(live: Array, training: Array) -> Array:
    """From counts of shape (tracks, BINS): the live share in each quarter of the training values.

    A bin that straddles a quartile is split as in training, so unchanged values give 25% each.
    """
    live = bins.shares(live[:, bins.FIRST_VALUE :])
    training = bins.shares(training[:, bins.FIRST_VALUE :])
    ends = np.cumsum(training, axis=1)[:, :, None]
    before = (np.array([0.25, 0.5, 0.75]) - ends) / np.maximum(training[:, :, None], 1e-12) + 1
    below = (live[:, :, None] * before.clip(0, 1)).sum(axis=1)
    return np.diff(below, axis=1, prepend=0, append=live.sum(axis=1, keepdims=True)).clip(0)


def quartile_figures(bundle: Bundle, counts: Array) -> dict[str, Any]:
    """From counts of shape (tracks, BINS). Of several outputs, the attribution is the first's."""
    tracks = bundle.binner.track_of_player
    live = counts[tracks]
    training = bundle.reference.distributions.counts[ALL, tracks]
    curves = bundle.reference.tracks.curves[tracks, :, 0]

    def by_player(values: Array) -> dict[str, Any]:
        return dict(zip(bundle.schema.players, values.round(4).tolist(), strict=True))

    return {
        "quartiles": by_player(quartile_shares(live, training)),
        "attribution": by_player((bins.shares(live) * curves).sum(axis=1)),
        "training_attribution": by_player((bins.shares(training) * curves).sum(axis=1)),
    }
