"""Leverage SHAP: Shapley values by regression (Musco and Witter, arXiv 2410.01917).

This is Kernel SHAP with a better sample. Coalitions are drawn in complementary pairs, evenly over
their sizes and without replacement. A large enough sample therefore holds every coalition, and the
regression then gives the exact Shapley values.
"""

import math
from itertools import combinations

import numpy as np

from skewlight.explainers.shapley.coalitions import PAIRS_PER_TILE, pack_tiles
from skewlight.explainers.shapley.exact import tiles_for_all_pairs
from skewlight.explainers.shapley.refinement import Design, Fit
from skewlight.schema.arrays import Array

#: Fewer pairs per player leave too few residuals to judge the error by.
_FIRST_PAIRS_PER_PLAYER = 2.0
#: All pairs of this many players fit in two tiles, so the exact answer costs almost nothing more.
_MAX_PLAYERS_IN_TWO_TILES = 7
#: A row tends to stop when its estimated error is low by chance. This factor removes that bias.
_STOPPING_MARGIN = 1.1
#: Up to this many pairs of one size are listed and shuffled. More are drawn by rejection.
_MAX_LISTED_PAIRS = 1 << 12
_DRAWS_PER_ROUND = 16
#: A larger number of pairs is as good as infinite, and might not fit in a float.
_MAX_COUNTED_PAIRS = 10**18
#: One minus a pair's leverage is a divisor, so it is kept above this.
_MIN_RESIDUAL_SHARE = 1e-3
#: An error of zero means that a result is exact, so a sampled result reports at least this.
_MIN_SAMPLED_ERROR = 1e-100


def sample_pairs(players: int, count: int) -> Array:
    """One coalition of each pair, as flags of shape (count, players).

    The sizes take turns, and a longer sample begins with the shorter one.

    >>> sample_pairs(players=6, count=5).sum(axis=1).tolist()
    [1, 2, 3, 1, 2]
    """
    sizes = np.arange(1, players // 2 + 1)
    turns_by_size = []
    for size in sizes.tolist():
        # A pair usually covers two sizes. A pair of halves covers only one size, so it is drawn
        # in every second turn.
        turns_per_pair = 2 if 2 * size == players else 1
        turns_by_size.append(np.arange(min(count, _pair_count(players, size))) * turns_per_pair)
    order = np.argsort(np.concatenate(turns_by_size), kind="stable")[:count]
    size_of_pair = np.repeat(sizes, [len(turns) for turns in turns_by_size])[order]
    coalitions = np.empty((len(size_of_pair), players), bool)
    for size in sizes.tolist():
        has_size = size_of_pair == size
        coalitions[has_size] = _draw_pairs(players, size, int(has_size.sum()))
    return coalitions


def _pair_count(players: int, size: int) -> int:
    """How many pairs exist whose smaller coalition has this size."""
    return math.comb(players, size) // (2 if 2 * size == players else 1)


def _draw_pairs(players: int, size: int, count: int) -> Array:
    """The first `count` of a fixed random order of the pairs whose smaller side has this size."""
    random = np.random.default_rng([players, size])
    available = _pair_count(players, size)
    if available <= _MAX_LISTED_PAIRS:
        # Among halves, the lexicographic order starts with those that hold player 0. That is one
        # coalition of each pair.
        members = np.array(list(combinations(range(players), size))[:available])
        coalitions = np.zeros((count, players), bool)
        np.put_along_axis(coalitions, random.permutation(members)[:count], True, axis=1)
        return coalitions
    distinct: dict[bytes, Array] = {}
    unshuffled = np.tile(np.arange(players) < size, (_DRAWS_PER_ROUND, 1))
    while len(distinct) < count:
        for coalition in random.permuted(unshuffled, axis=1):
            if 2 * size == players and coalition[0]:
                # A half and its complement are the same pair. Keep the one without player 0.
                coalition = ~coalition
            distinct.setdefault(coalition.tobytes(), coalition)
    return np.array(list(distinct.values())[:count])


class PairRegression:
    """A `Stage` that fits attributions by weighted least squares, so that they sum to the total.

    Write a coalition S as a vector s, with +1 for its members and -1 for the others. In an additive
    game, worth(S) - worth(complement of S) = s . attributions. The regression fits that equation.
    Its solution is linear in the differences, so all but one matrix product is computed here, once.

    >>> coalitions = sample_pairs(players=3, count=3)
    >>> differences = np.where(coalitions, 1, -1) @ np.array([1.0, 2.0, 4.0])
    >>> fit = PairRegression(coalitions).fit(differences[None, None], totals=np.array([[7.0]]))
    >>> fit.attributions.round(6).tolist()
    [[[1.0, 2.0, 4.0]]]
    """

    def __init__(self, coalitions: Array):
        pairs, players = coalitions.shape
        self.words = pack_tiles(coalitions)
        member_counts = coalitions.sum(axis=1)
        sizes = np.minimum(member_counts, players - member_counts)
        drawn = np.bincount(sizes)[sizes]
        # The Shapley kernel's weight for a size is shared among the pairs drawn with that size.
        weights = np.where(2 * sizes == players, 0.5, 1) / (sizes * (players - sizes) * drawn)

        # Centring the signs takes the total out of the regression. It is added back in `fit`.
        self._signs = 2.0 * coalitions - 1
        mean_signs = (2 * member_counts - players) / players
        centred = self._signs - mean_signs[:, None]
        weighted = centred * weights[:, None]
        # Centred signs say nothing about the total. The constant makes the matrix invertible.
        gram = centred.T @ weighted + 1 / players
        self._projection = weighted @ np.linalg.inv(gram)
        self._share_of_total = 1 / players - mean_signs @ self._projection

        available_by_size = [
            float(min(_pair_count(players, size), _MAX_COUNTED_PAIRS))
            for size in range(sizes.max() + 1)
        ]
        # The finite population correction: a size whose pairs were all drawn adds no variance.
        unsampled_share = 1 - drawn / np.array(available_by_size)[sizes]
        self._is_exact = not unsampled_share.any()
        # A pair pulls the fit towards itself by its leverage, which makes its residual too small.
        leverages = np.einsum("pm,pm->p", self._projection, centred)
        residual_shares = np.maximum(1 - leverages, _MIN_RESIDUAL_SHARE)
        squared_influences = (self._projection**2).sum(axis=1)
        self._variance_weights = unsampled_share * squared_influences / residual_shares**1.5
        self._instability_weights = np.abs(self._projection).sum(axis=1) / residual_shares / pairs

    @property
    def nbytes(self) -> int:
        return int(3 * self._projection.nbytes)

    def fit(self, differences: Array, totals: Array) -> Fit:
        games, outputs = totals.shape
        pairs, players = self._projection.shape
        differences = differences[:, :, :pairs]
        projected = differences.reshape(-1, pairs) @ self._projection
        attributions = (
            projected.reshape(games, outputs, players) + totals[:, :, None] * self._share_of_total
        )
        if self._is_exact:
            return Fit(attributions, error=np.zeros(games), instability=np.zeros(games))
        residuals = attributions[:, 0] @ self._signs.T
        residuals -= differences[:, 0]
        instability = np.abs(residuals, out=residuals) @ self._instability_weights
        variance = np.square(residuals, out=residuals) @ self._variance_weights
        # This is the expected L1 norm of normal errors, if the players share the variance evenly.
        error = np.sqrt(variance * (players * 2 / np.pi)) * _STOPPING_MARGIN
        return Fit(attributions, np.maximum(error, _MIN_SAMPLED_ERROR), instability)


def _build_stage(players: int, tiles: int) -> PairRegression:
    return PairRegression(sample_pairs(players, tiles * PAIRS_PER_TILE))


def _first_tiles(players: Array) -> Array:
    min_tiles = np.where(players <= _MAX_PLAYERS_IN_TWO_TILES, 2, 1)
    return np.maximum(min_tiles, np.ceil(players * _FIRST_PAIRS_PER_PLAYER / PAIRS_PER_TILE))


LEVERAGE = Design(_build_stage, _first_tiles, last_tiles=tiles_for_all_pairs)
