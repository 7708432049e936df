"""Evaluating coalitions, for every Shapley method and every kind of model.

Work comes in *tiles* of 32 coalitions and their complements. A tile is one 32-bit word per
player, whose bit t says that the player is in coalition t. Tiles of any rows, with any number of
players and at any stage of refinement, have the same shape, and so share one compiled function.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from skewlight.explainers.base import Games
from skewlight.models.base import Model
from skewlight.models.kernel import Kernel
from skewlight.schema.base import Array

PAIRS_PER_TILE = 32
EVALUATIONS_PER_TILE = 2 * PAIRS_PER_TILE
#: Numbers handed to a black box in one call: enough to hide its overhead, in bounded memory.
_CELLS_PER_CALL = 1 << 22
_BITS = (np.uint32(1) << np.arange(PAIRS_PER_TILE, dtype=np.uint32)).view(np.int32)


def pack(coalitions: Array) -> Array:
    """Membership of shape (pairs, players) as words of shape (tiles, players)."""
    padded = np.pad(coalitions, ((0, -len(coalitions) % PAIRS_PER_TILE), (0, 0)))
    packed = np.packbits(padded.T.copy(), axis=1, bitorder="little")
    return np.ascontiguousarray(np.ascontiguousarray(packed).view("<i4").T)


def _score_tiles(xp: Any, score: Callable[[Any], Any], ends: Any, starts: Any, words: Any) -> Any:
    """Shape (tiles, 32, scores): how much more each coalition scores than its complement."""
    inside = xp.not_equal(xp.bitwise_and(words[:, None, :], _BITS[None, :, None]), 0)
    from_row = xp.not_equal(inside[:, None], np.array([False, True])[None, :, None, None])
    mixed = xp.where(from_row, ends[:, None, None], starts[:, None, None])
    scores = score(xp.reshape(mixed, (-1, ends.shape[1])))
    scores = xp.reshape(scores, (-1, 2, PAIRS_PER_TILE, scores.shape[1]))
    return scores[:, 0] - scores[:, 1]


class TileScorer:
    """Scores tiles in one compiled function for a network, and through numpy otherwise."""

    def __init__(self, model: Model):
        self.kernel = None
        if network := model.network:
            ops = network.framework.ops
            self.kernel = Kernel(
                lambda *tiles: _score_tiles(ops, network.forward, *tiles),
                EVALUATIONS_PER_TILE,
                network.activations,
                network.large,
                framework=network.framework,
            )

    def __call__(self, games: Games, game_of_tile: Array, words: Array) -> Array:
        """`words` has shape (tiles, encoded columns)."""
        tiles = games.ends.matrix[game_of_tile], games.starts[game_of_tile], words
        if self.kernel:
            return self.kernel(*tiles)
        size = max(1, _CELLS_PER_CALL // (EVALUATIONS_PER_TILE * words.shape[1]))
        return np.concatenate(
            [
                _score_tiles(np, games.ends.score, *(array[at : at + size] for array in tiles))
                for at in range(0, len(words), size)
            ]
        )
