"""Evaluating coalitions, for every Shapley method and every kind of model.

A *coalition* is a set of players. To evaluate it, the model is run on a mixed row: the players in
the coalition have the row's values, and all others have the baseline's. Each coalition is evaluated
together with its complement, and the two are called a *pair*.

Work comes in *tiles* of 32 pairs. A tile is one 32-bit word for each player, whose bit t says that
the player is in coalition t. All tiles of one model have the same shape, whatever their game or
their stage of refinement, so one compiled function evaluates them all.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from skewlight.explainers.base import Games
from skewlight.models.base import Model
from skewlight.models.kernel import Kernel
from skewlight.schema.arrays import Array

PAIRS_PER_TILE = 32
EVALUATIONS_PER_TILE = 2 * PAIRS_PER_TILE
#: Numbers handed to a black box in one call: enough to hide its overhead, in bounded memory.
_NUMBERS_PER_CALL = 1 << 22
#: The mask of each bit of a word.
_BIT_MASKS = (np.uint32(1) << np.arange(PAIRS_PER_TILE, dtype=np.uint32)).view(np.int32)


def pack_tiles(coalitions: Array) -> Array:
    """From membership flags of shape (pairs, players) to words of shape (tiles, players).

    The last tile is filled up with empty coalitions.

    >>> pack_tiles(np.array([[True, False], [True, True]])).tolist()
    [[3, 2]]
    """
    padded = np.pad(coalitions, ((0, -len(coalitions) % PAIRS_PER_TILE), (0, 0)))
    bytes_by_player = np.packbits(padded.T.copy(), axis=1, bitorder="little")
    words_by_player = np.ascontiguousarray(bytes_by_player).view("<i4")
    return np.ascontiguousarray(words_by_player.T)


def _score_tiles(ops: Any, score: Callable[[Any], Any], ends: Any, starts: Any, words: Any) -> Any:
    """Each coalition's scores minus its complement's, shape (tiles, 32, scores).

    `ops` is numpy or a framework's `ArrayOps`. The three arrays have shape (tiles, columns).
    """
    in_coalition = ops.not_equal(ops.bitwise_and(words[:, None, :], _BIT_MASKS[None, :, None]), 0)
    # Shape (tiles, 2, 32, columns): the coalitions, and then their complements.
    from_row = ops.not_equal(in_coalition[:, None], np.array([False, True])[None, :, None, None])
    mixed_rows = ops.where(from_row, ends[:, None, None], starts[:, None, None])
    scores = score(ops.reshape(mixed_rows, (-1, ends.shape[1])))
    scores = ops.reshape(scores, (-1, 2, PAIRS_PER_TILE, scores.shape[1]))
    return scores[:, 0] - scores[:, 1]


class TileScorer:
    """Scores tiles in one compiled function for a network, and through numpy otherwise."""

    def __init__(self, model: Model):
        self.kernel = None
        if network := model.network:

            def score_tiles(ends: Any, starts: Any, words: Any) -> Any:
                return _score_tiles(network.framework.ops, network.forward, ends, starts, words)

            self.kernel = Kernel(
                score_tiles,
                EVALUATIONS_PER_TILE,
                network.activations,
                network.large,
                framework=network.framework,
            )

    def __call__(self, games: Games, game_of_tile: Array, words: Array) -> Array:
        """Each coalition's scores minus its complement's, shape (tiles, 32, scores).

        `words` has shape (tiles, columns): each encoded column has the word of its player.
        """
        ends = games.ends.matrix[game_of_tile]
        starts = games.starts[game_of_tile]
        if self.kernel:
            return self.kernel(ends, starts, words)
        score_tiles = partial(_score_tiles, np, games.ends.score)
        size = max(1, _NUMBERS_PER_CALL // (EVALUATIONS_PER_TILE * words.shape[1]))
        parts = [slice(start, start + size) for start in range(0, len(words), size)]
        return np.concatenate(
            [score_tiles(ends[part], starts[part], words[part]) for part in parts]
        )
