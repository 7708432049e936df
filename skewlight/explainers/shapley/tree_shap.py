"""Interventional Tree SHAP: exact Shapley values of trees (Lundberg and others, arXiv 1905.04610).

The row and the baseline walk down a tree together. At a split where they go different ways, the
walk *forks*: it follows first the row and then the baseline. So each leaf is reached with some
number r of players that must have the row's value, and b that must have the baseline's. The leaf's
value is credited to each of the r players with the weight (r-1)! b! / (r+b)!, and debited from each
of the b players with the weight r! (b-1)! / (r+b)!.
"""

import math

import numpy as np

from skewlight.explainers.base import Effort, Estimate, Games
from skewlight.models.base import Model
from skewlight.models.forest import LEAF, compiled, goes_left
from skewlight.schema.arrays import Array

#: A path forks at most once for each player. Past this many forks, a leaf's weight is negligible.
_MAX_FORKS = 256
#: This many games walk one tree before the next tree is read, so that the tree stays in the cache.
_GAMES_PER_BLOCK = 64

# Whose value a player has on the path that is being walked.
_UNDECIDED = 0
_FROM_ROW = 1
_FROM_BASELINE = 2

#: An open fork: the credit and debit of the row's branch, the player that is split on, and the node
#: at which the baseline's branch starts.
_FORK = np.dtype([("credit", "f8"), ("debit", "f8"), ("player", "u4"), ("baseline_node", "u4")])


class TreeShapley:
    """Exact Shapley values of a model that is a sum of forests. It never calls the model."""

    def __init__(self, model: Model, player_of_column: Array, players: int):
        self._forests = model.forests
        self._players = players
        self._player_of_column = player_of_column.astype(np.uint32)
        self._leaf_weights = _leaf_weights(min(players, _MAX_FORKS))

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        by_score = np.zeros((len(games), games.contrast.shape[1], self._players))
        ends = np.ascontiguousarray(games.ends.matrix, float)
        starts = np.ascontiguousarray(games.starts, float)
        sides = np.full(self._players, _UNDECIDED, np.uint8)
        stack = np.empty(len(self._leaf_weights), _FORK)
        for forest in self._forests:
            _attribute(
                *forest.arrays,
                self._player_of_column,
                self._leaf_weights,
                ends,
                starts,
                sides,
                stack,
                by_score,
            )
        attributions = games.mean_by_row(by_score.transpose(0, 2, 1) @ games.contrast)
        zeros = np.zeros(len(attributions))
        return Estimate(attributions, error=zeros, approximation_error=zeros, evaluations=zeros)


def _leaf_weights(max_forks: int) -> Array:
    """The table of (r-1)! b! / (r+b)! by r and b. It is zero where r is zero.

    >>> _leaf_weights(max_forks=1).tolist()
    [[0.0, 0.0], [1.0, 0.5]]
    """
    weights = np.zeros((max_forks + 1, max_forks + 1))
    for r in range(1, max_forks + 1):
        weights[r] = [1 / (r * math.comb(r + b, r)) for b in range(max_forks + 1)]
    return weights


# This depth-first search is one function without recursion, for speed. `sides` and `stack` are its
# working memory.
@compiled
def _attribute(
    nodes: Array,
    is_listed: Array,
    values: Array,
    roots: Array,
    first_outputs: Array,
    player_of_column: Array,
    leaf_weights: Array,
    ends: Array,
    starts: Array,
    sides: Array,
    stack: Array,
    attributions: Array,
) -> None:
    """Add the Shapley values of `Forest.arrays` to `attributions`: (games, scores, players)."""
    for first_game in range(0, len(ends), _GAMES_PER_BLOCK):
        for walk in range(len(roots) * values.shape[1]):
            tree, output = divmod(walk, values.shape[1])
            for game in range(first_game, min(first_game + _GAMES_PER_BLOCK, len(ends))):
                row = ends[game]
                baseline = starts[game]
                by_player = attributions[game, first_outputs[tree] + output]
                node_index = np.uint64(roots[tree])
                forks = 0
                row_forks = 0
                while True:
                    # Go down to a leaf. At a new fork, follow the row first.
                    while nodes[node_index].left != LEAF:
                        node = nodes[node_index]
                        column = np.uint64(node.column)
                        go_left = goes_left(node, is_listed, row[column])
                        if go_left != goes_left(node, is_listed, baseline[column]):
                            player = player_of_column[column]
                            if sides[player] == _UNDECIDED and forks < len(stack) - 1:
                                sides[player] = _FROM_ROW
                                stack[forks].player = player
                                stack[forks].baseline_node = node.right if go_left else node.left
                                forks += 1
                                row_forks += 1
                            else:
                                go_left ^= sides[player] == _FROM_BASELINE  # The baseline's way.
                        node_index = np.uint64(node.left if go_left else node.right)
                    credit = values[node_index, output] * leaf_weights[row_forks, forks - row_forks]
                    debit = values[node_index, output] * leaf_weights[forks - row_forks, row_forks]
                    # Close each fork whose two branches are done, and pass their sums upwards.
                    while forks and sides[stack[forks - 1].player] == _FROM_BASELINE:
                        forks -= 1
                        fork = stack[forks]
                        sides[fork.player] = _UNDECIDED
                        by_player[fork.player] += fork.credit - debit
                        credit += fork.credit
                        debit += fork.debit
                    if not forks:
                        break
                    # The deepest open fork has finished the row's branch. Follow the baseline's.
                    fork = stack[forks - 1]
                    fork.credit = credit
                    fork.debit = debit
                    sides[fork.player] = _FROM_BASELINE
                    row_forks -= 1
                    node_index = np.uint64(fork.baseline_node)
