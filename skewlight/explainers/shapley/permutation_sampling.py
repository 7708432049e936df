"""Shapley values from sampled permutations (Castro, Gómez and Tejada, 2009).

Each permutation comes with its reverse, whose coalitions are the complements of its own; the two
count as one sample.
"""

import numpy as np

from skewlight.explainers.shapley.coalitions import PAIRS_PER_TILE, pack
from skewlight.explainers.shapley.refinement import Design, Fit
from skewlight.schema.base import Array

_FIRST_SAMPLES = 8
#: Rows stop when their estimate happens to be low; this puts the reported error back in the middle.
_STOPPING_MARGIN = 1.25


class Permutations:
    def __init__(self, players: int, tiles: int):
        needed = -(-tiles * PAIRS_PER_TILE // (players - 1))
        keys = np.random.default_rng(players).random((needed, players))
        places = keys.argsort(axis=1)
        prefixes = places[:, None, :] < np.arange(1, players)[None, :, None]
        self.words = pack(prefixes.reshape(-1, players)[: tiles * PAIRS_PER_TILE])
        self._places = places[: tiles * PAIRS_PER_TILE // (players - 1)]

    @property
    def nbytes(self) -> int:
        return int(self.words.nbytes + self._places.nbytes)

    def fit(self, differences: Array, totals: Array) -> Fit:
        samples, players = self._places.shape
        walks = np.empty((*totals.shape, samples, players + 1))
        walks[..., 0], walks[..., -1] = -totals[:, :, None], totals[:, :, None]
        walks[..., 1:-1] = differences[:, :, : samples * (players - 1)].reshape(
            *totals.shape, samples, players - 1
        )
        gains = np.diff(walks)[:, :, np.arange(samples)[:, None], self._places] / 2
        attributions = gains.mean(axis=2)
        spread = gains[:, 0] - attributions[:, :1]
        standard_errors = np.sqrt((spread**2).sum(axis=1) / (samples * (samples - 1)))
        error = standard_errors.sum(axis=1) * np.sqrt(2 / np.pi) * _STOPPING_MARGIN
        return Fit(attributions, error, np.abs(spread).sum(axis=2).mean(axis=1) / (samples - 1))


PERMUTATIONS = Design(
    Permutations,
    lambda players: np.ceil(_FIRST_SAMPLES * (players - 1) / PAIRS_PER_TILE),
    lambda players: np.full_like(players, 1 << 21),
)
