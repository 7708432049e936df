"""Shapley values from every coalition, by their definition."""

import math

import numpy as np

from skewlight.explainers.shapley.coalitions import PAIRS_PER_TILE, pack
from skewlight.explainers.shapley.refinement import Design, Fit
from skewlight.schema.base import Array, SkewlightError

MOST_PLAYERS = 20


class Enumeration:
    def __init__(self, players: int):
        # The last player is in every complement, so each pair appears once.
        inside = (np.arange(1, 2 ** (players - 1))[:, None] >> np.arange(players) & 1).astype(bool)
        self.words = pack(inside)
        # A player joins a given coalition of s others in this share of all orders.
        joins = np.array([1 / (players * math.comb(players - 1, s)) for s in range(players)])
        size = inside.sum(axis=1, keepdims=True)
        self._weights = np.where(inside, joins[size - 1], -joins[size])

    @property
    def nbytes(self) -> int:
        return int(self._weights.nbytes)

    def fit(self, differences: Array, totals: Array) -> Fit:
        pairs, players = self._weights.shape
        attributions = differences[:, :, :pairs] @ self._weights + totals[:, :, None] / players
        return Fit(attributions, np.zeros(len(totals)), np.zeros(len(totals)))


def all_tiles(players: Array) -> Array:
    return np.asarray(-(-(2 ** (np.minimum(players, 40) - 1) - 1) // PAIRS_PER_TILE))


def _tiles_or_refusal(players: Array) -> Array:
    if players.max() > MOST_PLAYERS:
        raise SkewlightError(
            f"A row differs from its baseline in {players.max()} features, and exact Shapley "
            f"values stop at {MOST_PLAYERS}. Use the method shapley with a small max-error."
        )
    return all_tiles(players)


EXACT = Design(lambda players, _: Enumeration(players), _tiles_or_refusal, all_tiles)
