"""The call shape that every method shares."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skewlight.models.base import Encoded
from skewlight.schema.base import Array

#: The relative error that 32-bit arithmetic leaves. No estimate is reported below it.
ROUNDING_FLOOR = 1e-4


@dataclass(frozen=True)
class Games:
    """What to attribute: one game for each row and baseline, a row's games side by side."""

    #: The rows, shape (games, columns), and how to score any mix of them with `starts`.
    ends: Encoded
    #: The baselines, same shape.
    starts: Array
    #: Weights from scores to explained outputs, shape (games, scores, outputs). Effort follows
    #: the first output; the others come along at no further cost where the method allows.
    contrast: Array
    #: Each output at the row less at the baseline, shape (games, outputs).
    totals: Array
    seeds: Array
    baselines: int

    def __len__(self) -> int:
        return len(self.starts)

    def by_row(self, per_game: Array) -> Array:
        """The mean over each row's baselines."""
        if self.baselines == 1:
            return per_game
        return np.asarray(per_game.reshape(-1, self.baselines, *per_game.shape[1:]).mean(axis=1))

    def relative(self, per_row: Array, attributions: Array) -> Array:
        """An absolute error of each row as a share of its summed absolute attributions."""
        size = np.abs(self.by_row(attributions[:, :, 0])).sum(axis=1)
        return np.asarray(per_row / np.maximum(size, 1e-30))

    def combined(self, errors: Array) -> Array:
        """The error of each row's mean, from independent errors of its games."""
        return np.sqrt(self.by_row(errors**2) / self.baselines)


@dataclass(frozen=True)
class Effort:
    max_error: float
    #: Model evaluations allowed for one row and baseline.
    budget: int


@dataclass(frozen=True)
class Estimate:
    #: Shape (rows, players, outputs).
    attributions: Array
    #: The estimated L1 distance from the true attributions, relative to their size.
    error: Array
    #: The method's conventional figure, which is no bound.
    approximation_error: Array
    evaluations: Array


class Method(Protocol):
    """Thread-safe, and a row's result depends only on its own games."""

    def __call__(self, games: Games, effort: Effort) -> Estimate: ...


def differing_players(games: Games, player_of_column: Array, players: int) -> Array:
    """Shape (games, players): who takes part. A feature equal to its baseline gets zero."""
    ends, starts = games.ends.matrix, games.starts
    differs = ends != starts
    if np.isnan(starts).any():
        differs &= ~(np.isnan(ends) & np.isnan(starts))
    return sum_by_player(differs, player_of_column, players) > 0


def sum_by_player(per_column: Array, player_of_column: Array, players: int) -> Array:
    """Add up each player's columns along the last axis."""
    if np.array_equal(player_of_column, np.arange(players)):
        return per_column
    order = np.argsort(player_of_column, kind="stable")
    present, firsts = np.unique(player_of_column[order], return_index=True)
    sums = np.zeros((*per_column.shape[:-1], players))
    sums[..., present] = np.add.reduceat(per_column[..., order], firsts, axis=-1, dtype=float)
    return sums
