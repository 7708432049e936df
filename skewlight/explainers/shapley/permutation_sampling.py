"""Shapley values from sampled permutations (Castro, Gómez and Tejada, 2009).

The players join a coalition one by one, in a random order, and each is credited with the change
that it causes. Each order is used together with its reverse, whose coalitions are the complements
of the first order's. The two orders count as one sample.
"""

import math

import numpy as np

from skewlight.explainers.shapley.coalitions import PAIRS_PER_TILE, pack_tiles
from skewlight.explainers.shapley.refinement import Design, Fit
from skewlight.schema.arrays import Array

#: Fewer samples give too rough an estimate of the error.
_FIRST_SAMPLES = 8
#: A row tends to stop when its estimated error is low by chance. This factor removes that bias.
_STOPPING_MARGIN = 1.25
#: Orders are drawn with replacement, so no sample is ever complete. The budget ends it before this.
_MAX_TILES = 1 << 21


class Permutations:
    """A `Stage` that holds the coalitions of as many random orders as fit in its tiles.

    Alone, two players are worth 1 and 3. Together they are worth 10:

    >>> stage = Permutations(players=2, tiles=1)
    >>> has_first_player = (stage.words[0, 0] >> np.arange(32)) & 1
    >>> differences = np.where(has_first_player, 1.0 - 3.0, 3.0 - 1.0)
    >>> stage.fit(differences[None, None], totals=np.array([[10.0]])).attributions.tolist()
    [[[4.0, 6.0]]]
    """

    def __init__(self, players: int, tiles: int):
        pairs = tiles * PAIRS_PER_TILE
        pairs_per_order = players - 1
        keys = np.random.default_rng(players).random((math.ceil(pairs / pairs_per_order), players))
        # Shape (orders, players): each player's position in each order.
        positions = keys.argsort(axis=1)
        prefixes = positions[:, None, :] < np.arange(1, players)[None, :, None]
        self.words = pack_tiles(prefixes.reshape(-1, players)[:pairs])
        # The last order may be cut off. Its pairs are evaluated, but only a later stage uses them.
        self._positions = positions[: pairs // pairs_per_order]

    @property
    def nbytes(self) -> int:
        return int(self.words.nbytes + self._positions.nbytes)

    def fit(self, differences: Array, totals: Array) -> Fit:
        games, outputs = totals.shape
        samples, players = self._positions.shape
        # Along each order, from the empty coalition to the full one: worth minus the complement's.
        walks = np.empty((games, outputs, samples, players + 1))
        walks[..., 0] = -totals[:, :, None]
        walks[..., 1:-1] = differences[:, :, : samples * (players - 1)].reshape(
            games, outputs, samples, players - 1
        )
        walks[..., -1] = totals[:, :, None]
        # One step of a walk is the sum of a player's contributions in the order and its reverse.
        contributions = np.diff(walks)[:, :, np.arange(samples)[:, None], self._positions] / 2
        attributions = contributions.mean(axis=2)
        deviations = contributions[:, 0] - attributions[:, :1]
        standard_errors = np.sqrt((deviations**2).sum(axis=1) / (samples * (samples - 1)))
        # A normal error's mean absolute value is its standard deviation times sqrt(2 / pi).
        error = standard_errors.sum(axis=1) * np.sqrt(2 / np.pi) * _STOPPING_MARGIN
        instability = np.abs(deviations).sum(axis=2).mean(axis=1) / (samples - 1)
        return Fit(attributions, error, instability)


PERMUTATIONS = Design(
    build_stage=Permutations,
    first_tiles=lambda players: np.ceil(_FIRST_SAMPLES * (players - 1) / PAIRS_PER_TILE),
    last_tiles=lambda players: np.full_like(players, _MAX_TILES),
)
