"""The call shape that every attribution method shares, and the terms that they all use.

A *game* is one row contrasted with one baseline. A row with several baselines has several games,
and its attributions are their mean. A *player* is what gets an attribution: a feature, or a group
of features. A *column* is one number of the encoded row, so a player may have many columns.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skewlight.models.base import Encoded
from skewlight.schema.arrays import Array

#: The relative error that 32-bit arithmetic leaves. No estimated error is reported below it.
ROUNDING_FLOOR = 1e-4
#: A relative error is divided by at least this, since all attributions may be zero.
MIN_DIVISOR = 1e-30


@dataclass(frozen=True)
class Games:
    """A batch of games to attribute. The games of one row are next to each other."""

    #: The encoded rows, shape (games, columns), and the function that scores encoded rows.
    ends: Encoded
    #: The encoded baselines, shape (games, columns).
    starts: Array
    #: Weights that turn the model's scores into the explained outputs, shape (games, scores,
    #: outputs). The error bound applies to the first output. The others reuse its evaluations
    #: where the method allows.
    contrast: Array
    #: Each output at the row minus that output at the baseline, shape (games, outputs).
    totals: Array
    #: Shape (games,).
    seeds: Array
    baselines_per_row: int

    def __len__(self) -> int:
        return len(self.starts)

    def mean_by_row(self, per_game: Array) -> Array:
        """The mean over each row's baselines: from shape (games, ...) to (rows, ...)."""
        if self.baselines_per_row == 1:
            return per_game
        per_baseline = per_game.reshape(-1, self.baselines_per_row, *per_game.shape[1:])
        return np.asarray(per_baseline.mean(axis=1))

    def first_by_row(self, per_game: Array) -> Array:
        """The entry of each row's first game: from shape (games, ...) to (rows, ...)."""
        return per_game[:: self.baselines_per_row]

    def error_by_row(self, game_errors: Array) -> Array:
        """The error of each row's mean, from the independent errors of its games."""
        return np.sqrt(self.mean_by_row(game_errors**2) / self.baselines_per_row)

    def relative_error(self, row_errors: Array, attributions: Array) -> Array:
        """Each row's absolute error as a share of the sum of its absolute attributions.

        `attributions` has shape (games, players, outputs). Only the first output counts.
        """
        l1_norms = np.abs(self.mean_by_row(attributions[:, :, 0])).sum(axis=1)
        return np.asarray(row_errors / np.maximum(l1_norms, MIN_DIVISOR))


@dataclass(frozen=True)
class Effort:
    """When a method stops work on a row: at the error bound, or else at the budget."""

    #: The bound on `Estimate.error`.
    max_error: float
    #: The model evaluations allowed for one game.
    budget: int


@dataclass(frozen=True)
class Estimate:
    """What a method returns. All arrays but the first have shape (rows,)."""

    #: Shape (rows, units, outputs). `AttributionLayout` says what the units are.
    attributions: Array
    #: The estimated L1 distance from the true attributions, divided by their L1 norm.
    error: Array
    #: The figure that other libraries report for the method. It is not a bound on the error.
    approximation_error: Array
    #: The model evaluations that were spent.
    evaluations: Array


class Method(Protocol):
    """An attribution method.

    It must be thread-safe, and a row's result must not depend on the other rows of the batch.
    """

    def __call__(self, games: Games, effort: Effort) -> Estimate: ...


def differing_players(games: Games, player_of_column: Array, players: int) -> Array:
    """Which players differ between the row and the baseline, shape (games, players).

    The other players get an attribution of zero, so a method can leave them out.
    """
    ends = games.ends.matrix
    differs = ends != games.starts
    if np.isnan(games.starts).any():
        differs &= ~(np.isnan(ends) & np.isnan(games.starts))
    return sum_by_player(differs, player_of_column, players) > 0


def sum_by_player(per_column: Array, player_of_column: Array, players: int) -> Array:
    """Add up each player's columns: from shape (..., columns) to (..., players).

    >>> sum_by_player(np.array([1.0, 2.0, 4.0]), np.array([0, 1, 0]), players=2).tolist()
    [5.0, 2.0]
    """
    if np.array_equal(player_of_column, np.arange(players)):
        return per_column
    order = np.argsort(player_of_column, kind="stable")
    players_with_columns, first_columns = np.unique(player_of_column[order], return_index=True)
    sums = np.zeros((*per_column.shape[:-1], players))
    sums[..., players_with_columns] = np.add.reduceat(
        per_column[..., order], first_columns, axis=-1, dtype=float
    )
    return sums
