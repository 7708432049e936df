"""Exact Shapley values, from every coalition (Shapley, "A value for n-person games", 1953)."""

import math

import numpy as np

from skewlight.explainers.shapley.coalitions import PAIRS_PER_TILE, pack_tiles
from skewlight.explainers.shapley.refinement import Design, Fit
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError

#: Each further player doubles the work, and this many already take a million evaluations a row.
_MAX_PLAYERS = 20
#: Tiles are counted for at most this many players, so that the count fits in a 64-bit integer.
_MAX_COUNTED_PLAYERS = 40


class Enumeration:
    """A `Stage` that holds every pair of a coalition and its complement.

    Alone, two players are worth 1 and 3. Together they are worth 10, so they share a surplus of 6:

    >>> differences = np.array([[[1.0 - 3.0]]])
    >>> Enumeration(players=2).fit(differences, totals=np.array([[10.0]])).attributions.tolist()
    [[[4.0, 6.0]]]
    """

    def __init__(self, players: int):
        # The bits of each number are one coalition. The last player is never in the coalition but
        # always in its complement, so each pair appears once.
        numbers = np.arange(1, 2 ** (players - 1))
        coalitions = ((numbers[:, None] >> np.arange(players)) & 1).astype(bool)
        self.words = pack_tiles(coalitions)
        # By the size of a coalition: in what share of all orders a player joins just that one.
        order_shares = np.array(
            [1 / (players * math.comb(players - 1, size)) for size in range(players)]
        )
        sizes = coalitions.sum(axis=1, keepdims=True)
        self._weights = np.where(coalitions, order_shares[sizes - 1], -order_shares[sizes])

    @property
    def nbytes(self) -> int:
        return int(self._weights.nbytes)

    def fit(self, differences: Array, totals: Array) -> Fit:
        pairs, players = self._weights.shape
        attributions = differences[:, :, :pairs] @ self._weights + totals[:, :, None] / players
        return Fit(attributions, error=np.zeros(len(totals)), instability=np.zeros(len(totals)))


def tiles_for_all_pairs(players: Array) -> Array:
    """How many tiles hold every pair, for each number of players.

    The pair of the empty and the full coalition is left out, since it is the game's total.

    >>> tiles_for_all_pairs(np.array([2, 7, 8])).tolist()
    [1, 2, 4]
    """
    pairs = 2 ** (np.minimum(players, _MAX_COUNTED_PLAYERS) - 1) - 1
    return np.asarray((pairs + PAIRS_PER_TILE - 1) // PAIRS_PER_TILE)


def _first_tiles(players: Array) -> Array:
    """All tiles at once. Raises SkewlightError if a game has too many players for that."""
    if players.max() > _MAX_PLAYERS:
        raise SkewlightError(
            f"A row differs from its baseline in {players.max()} features, and exact Shapley "
            f"values stop at {_MAX_PLAYERS}. Use the method shapley with a small max-error."
        )
    return tiles_for_all_pairs(players)


EXACT = Design(
    build_stage=lambda players, tiles: Enumeration(players),
    first_tiles=_first_tiles,
    last_tiles=tiles_for_all_pairs,
)
