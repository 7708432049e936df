"""Shapley values by regression on sampled coalitions (Musco and Witter, arXiv 2410.01917).

Coalitions come in complementary pairs, evenly over their sizes and without replacement. The
sample ends in all of them, where the regression gives the exact Shapley values.
"""

import math
from itertools import combinations

import numpy as np

from skewlight.explainers.shapley.coalitions import PAIRS_PER_TILE, pack
from skewlight.explainers.shapley.exact import all_tiles
from skewlight.explainers.shapley.refinement import Design, Fit
from skewlight.schema.base import Array

#: Fewer pairs per player leave too few residuals to judge the error by.
_FIRST_PAIRS_PER_PLAYER = 2.0
#: Rows stop when their estimate happens to be low; this puts the reported error back in the middle.
_STOPPING_MARGIN = 1.1
_SHUFFLE_UP_TO = 1 << 12


def _pairs_of_size(players: int, size: int) -> int:
    return math.comb(players, size) // (2 if 2 * size == players else 1)


def _draw(players: int, size: int, count: int) -> Array:
    """The first `count` of a fixed random order of the pairs whose smaller side has this size."""
    random, available = np.random.default_rng([players, size]), _pairs_of_size(players, size)
    if available <= _SHUFFLE_UP_TO:
        # Lexicographic order lists the halves that hold player 0 first: one of each pair.
        members = np.array(list(combinations(range(players), size))[:available])
        chosen = np.zeros((count, players), bool)
        np.put_along_axis(chosen, random.permutation(members)[:count], True, axis=1)
        return chosen
    found: dict[bytes, Array] = {}
    template = np.tile(np.arange(players) < size, (16, 1))
    while len(found) < count:
        for coalition in random.permuted(template, axis=1):
            side = coalition ^ coalition[0] if 2 * size == players else coalition
            found.setdefault(side.tobytes(), side)
    return np.array(list(found.values())[:count])


def sample_pairs(players: int, count: int) -> Array:
    """One side of each pair, shape (count, players). A longer sample extends a shorter."""
    sizes = np.arange(1, players // 2 + 1)
    # A pair covers two sizes, but for the middle one; so that takes its turn half as often.
    turns = [
        np.arange(min(count, _pairs_of_size(players, size))) * (2 if 2 * size == players else 1)
        for size in sizes.tolist()
    ]
    size_of_pair = np.repeat(sizes, [len(turn) for turn in turns])
    size_of_pair = size_of_pair[np.argsort(np.concatenate(turns), kind="stable")[:count]]
    coalitions = np.empty((len(size_of_pair), players), bool)
    for size in sizes.tolist():
        own = size_of_pair == size
        coalitions[own] = _draw(players, size, int(own.sum()))
    return coalitions


class Regression:
    """Weighted least squares on pair differences, held to the total.

    With s the coalition as +1 and -1, an additive game has v(S) - v(not S) = s . attributions.
    """

    def __init__(self, coalitions: Array):
        pairs, players = coalitions.shape
        self.words = pack(coalitions)
        inside = coalitions.sum(axis=1)
        size = np.minimum(inside, players - inside)
        drawn = np.bincount(size)[size]
        weights = np.where(2 * size == players, 0.5, 1) / (size * (players - size) * drawn)
        self._signs, tilt = 2.0 * coalitions - 1, (2 * inside - players) / players
        centred = self._signs - tilt[:, None]
        weighted = centred * weights[:, None]
        # The constant fills the one direction, that of the total, that the data leaves empty.
        gram = centred.T @ weighted + 1 / players
        self._projection = weighted @ np.linalg.inv(gram)
        self._of_total = 1 / players - tilt @ self._projection
        available = [float(min(_pairs_of_size(players, s), 10**18)) for s in range(size.max() + 1)]
        unsampled = 1 - drawn / np.array(available)[size]
        self._exact = not unsampled.any()
        # A residual is smaller than it would be had its own pair been left out of the fit.
        spare = np.maximum(1 - np.einsum("pm,pm->p", self._projection, centred), 1e-3)
        self._variance_weights = unsampled * (self._projection**2).sum(axis=1) / spare**1.5
        self._change_weights = np.abs(self._projection).sum(axis=1) / spare / pairs

    @property
    def nbytes(self) -> int:
        return int(3 * self._projection.nbytes)

    def fit(self, differences: Array, totals: Array) -> Fit:
        (games, outputs), (pairs, players) = totals.shape, self._projection.shape
        differences = differences[:, :, :pairs]
        projected = differences.reshape(-1, pairs) @ self._projection
        attributions = (
            projected.reshape(games, outputs, players) + totals[:, :, None] * self._of_total
        )
        if self._exact:
            return Fit(attributions, np.zeros(games), np.zeros(games))
        residuals = attributions[:, 0] @ self._signs.T
        residuals -= differences[:, 0]
        instability = np.abs(residuals, out=residuals) @ self._change_weights
        variance = np.square(residuals, out=residuals) @ self._variance_weights
        # The mean absolute value of a normal error, over players that share the variance evenly.
        error = np.sqrt(variance * (players * 2 / np.pi)) * _STOPPING_MARGIN
        return Fit(attributions, np.maximum(error, 1e-100), instability)


def _first_tiles(players: Array) -> Array:
    # Up to two tiles, the exact answer costs next to nothing more.
    least = np.where(players <= 7, 2, 1)
    return np.maximum(least, np.ceil(players * _FIRST_PAIRS_PER_PLAYER / PAIRS_PER_TILE))


LEVERAGE = Design(
    lambda players, tiles: Regression(sample_pairs(players, tiles * PAIRS_PER_TILE)),
    _first_tiles,
    all_tiles,
)
