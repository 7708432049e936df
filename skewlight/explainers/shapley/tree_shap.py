"""Exact baseline Shapley values of a tree ensemble (Lundberg et al., arXiv 1905.04610).

Row and baseline walk a tree together and fork where they disagree. A leaf that needs a features
from the row and b from the baseline pays each of the former (a-1)! b! / (a+b)! of its value, and
charges each of the latter a! (b-1)! / (a+b)!.
"""

import math

import numpy as np

from skewlight.explainers.base import Effort, Estimate, Games
from skewlight.models.base import Model
from skewlight.models.forest import LEAF, compiled, goes_left
from skewlight.schema.base import Array

#: No path forks more often than there are players; and deeper than this a leaf's share is nil.
_MOST_FORKS = 256
_UNDECIDED, _FROM_ROW, _FROM_BASELINE = 0, 1, 2
_FORK = np.dtype([("paid", "f8"), ("charged", "f8"), ("player", "u4"), ("other", "u4")])


class TreeShapley:
    def __init__(self, model: Model, player_of_column: Array, players: int):
        self._forests, self._players = model.forests, players
        self._player_of_column = player_of_column.astype(np.uint32)
        size = min(players, _MOST_FORKS) + 1
        self._shares = np.array(
            [[a and 1 / (a * math.comb(a + b, a)) for b in range(size)] for a in range(size)], float
        )

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        by_score = np.zeros((len(games), games.contrast.shape[1], self._players))
        ends, starts = (np.ascontiguousarray(m, float) for m in (games.ends.matrix, games.starts))
        sides, stack = np.zeros(self._players, np.uint8), np.empty(len(self._shares), _FORK)
        for forest in self._forests:
            _attribute(
                *forest.arrays,
                self._player_of_column,
                self._shares,
                ends,
                starts,
                sides,
                stack,
                by_score,
            )
        attributions = games.by_row(by_score.transpose(0, 2, 1) @ games.contrast)
        exact = np.zeros(len(attributions))
        return Estimate(attributions, exact, exact, exact)


@compiled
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
    sides: Array,
    stack: Array,
    attributions: Array,
) -> None:
    for first in range(0, len(ends), 64):
        for walk in range(len(roots) * values.shape[1]):
            tree, output = divmod(walk, values.shape[1])
            for game in range(first, min(first + 64, len(ends))):
                end, start, own = (
                    ends[game],
                    starts[game],
                    attributions[game, first_outputs[tree] + output],
                )
                at, forks, from_row = np.uint64(roots[tree]), 0, 0
                while True:
                    while nodes[at].left != LEAF:
                        node = nodes[at]
                        column = np.uint64(node.column)
                        left = goes_left(node, is_listed, end[column])
                        if left != goes_left(node, is_listed, start[column]):
                            player = player_of_column[column]
                            if sides[player] == _UNDECIDED and forks < len(stack) - 1:
                                sides[player], stack[forks].player = _FROM_ROW, player
                                stack[forks].other = node.right if left else node.left
                                forks, from_row = forks + 1, from_row + 1
                            else:
                                left ^= sides[player] == _FROM_BASELINE
                        at = np.uint64(node.left if left else node.right)
                    # What the leaves below pay and charge is handed up from fork to fork.
                    paid = values[at, output] * shares[from_row, forks - from_row]
                    charged = values[at, output] * shares[forks - from_row, from_row]
                    while forks and sides[stack[forks - 1].player] == _FROM_BASELINE:
                        forks -= 1
                        fork = stack[forks]
                        sides[fork.player] = _UNDECIDED
                        own[fork.player] += fork.paid - charged
                        paid, charged = paid + fork.paid, charged + fork.charged
                    if not forks:
                        break
                    fork = stack[forks - 1]
                    sides[fork.player], fork.paid, fork.charged = _FROM_BASELINE, paid, charged
                    at, from_row = np.uint64(fork.other), from_row - 1
