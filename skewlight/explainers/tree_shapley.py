"""Exact baseline Shapley values of a tree ensemble (Lundberg et al., arXiv 1905.04610).

Row and baseline walk a tree together and fork where they disagree. A leaf that needs a features
from the row and b from the baseline pays each of the former (a-1)! b! / (a+b)! of its value, and
charges each of the latter a! (b-1)! / (a+b)!.
"""

import math

import numpy as np

from skewlight.explainers.base import Effort, Estimate, Games
from skewlight.models.base import Model
from skewlight.models.forest import LEAF, goes_left, numba
from skewlight.schema.base import Array

#: No path forks more often than there are players; and deeper than this a leaf's share is nil.
_MOST_FORKS = 256
_UNDECIDED, _FROM_ROW, _FROM_BASELINE = 0, 1, 2


class TreeShapley:
    def __init__(self, model: Model, player_of_column: Array, players: int):
        self._forests, self._player_of_column, self._players = (
            model.forests,
            player_of_column,
            players,
        )
        size = min(players, _MOST_FORKS) + 1
        self._shares = np.array(
            [[a and 1 / (a * math.comb(a + b, a)) for b in range(size)] for a in range(size)], float
        )

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        by_score = np.zeros((len(games), self._players, games.contrast.shape[1]))
        ends, starts = (np.ascontiguousarray(m, float) for m in (games.ends.matrix, games.starts))
        for forest in self._forests:
            _attribute(*forest.arrays, self._player_of_column, self._shares, ends, starts, by_score)
        attributions = games.by_row(by_score @ games.contrast)
        exact = np.zeros(len(attributions))
        return Estimate(attributions, exact, exact, exact)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _attribute(
    nodes: Array,
    is_listed: Array,
    values: Array,
    roots: Array,
    first_outputs: Array,
    player_of_column: Array,
    shares: Array,
    ends: Array,
    starts: Array,
    attributions: Array,
) -> None:
    side = np.zeros(attributions.shape[1], np.uint8)
    forked = np.empty(len(shares), np.int64)
    other_branch = np.empty(len(shares), np.int64)
    for first in range(0, len(ends), 64):
        for tree in range(len(roots)):
            for game in range(first, min(first + 64, len(ends))):
                at, forks, from_row = roots[tree], 0, 0
                while True:
                    while nodes[at].left != LEAF:
                        node = nodes[at]
                        player = player_of_column[node.column]
                        left = goes_left(node, is_listed, ends[game, node.column])
                        start_left = goes_left(node, is_listed, starts[game, node.column])
                        if left != start_left:
                            if side[player] == _FROM_BASELINE:
                                left = start_left
                            elif side[player] == _UNDECIDED and forks < len(shares) - 1:
                                side[player], forked[forks] = _FROM_ROW, player
                                other_branch[forks] = node.right if left else node.left
                                forks, from_row = forks + 1, from_row + 1
                        at = node.left if left else node.right
                    paid = shares[from_row, forks - from_row]
                    charged = -shares[forks - from_row, from_row]
                    for output in range(values.shape[1]):
                        value, score = values[at, output], first_outputs[tree] + output
                        for player in forked[:forks]:
                            share = paid if side[player] == _FROM_ROW else charged
                            attributions[game, player, score] += share * value
                    while forks and side[forked[forks - 1]] == _FROM_BASELINE:
                        forks -= 1
                        side[forked[forks]] = _UNDECIDED
                    if not forks:
                        break
                    side[forked[forks - 1]] = _FROM_BASELINE
                    at, from_row = other_branch[forks - 1], from_row - 1
