"""Running an attribution method on a batch of rows, in slices.

Slices bound the memory that a method needs. Where the model allows, several slices run in threads,
so that the numpy work of one slice overlaps the model evaluations of another.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
import threadpoolctl

from skewlight.explainers.base import Effort, Estimate, Games, Method
from skewlight.models.base import Encoded, Model
from skewlight.schema.arrays import Array
from skewlight.schema.seeds import split_seeds

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class _SliceLimits:
    threads: int
    #: A slice with fewer games is not worth a thread.
    min_games: int
    #: A slice with more games does not fit in the processor's cache.
    max_games: int


#: A black box may not be safe to call from two threads.
_BLACK_BOX_LIMITS = _SliceLimits(threads=1, min_games=1, max_games=1_024)
_FOREST_LIMITS = _SliceLimits(threads=_CORES, min_games=16, max_games=1_024)
_CPU_NETWORK_LIMITS = _SliceLimits(threads=_CORES, min_games=128, max_games=1_024)
_GPU_NETWORK_LIMITS = _SliceLimits(threads=min(_CORES, 4), min_games=2_048, max_games=4_096)

# A game keeps every gradient of its pixels and tokens, so those bound the size of a slice.
_CPU_MEDIA_UNITS_PER_SLICE = 1 << 16
_GPU_MEDIA_UNITS_PER_SLICE = 1 << 19
_MAX_MEDIA_GAMES_PER_SLICE = 256

#: For fewer games, changing the number of BLAS threads takes more time than it saves.
_MIN_GAMES_TO_LIMIT_BLAS = 5


@dataclass(frozen=True)
class ScoredRows:
    """The rows to explain, followed by their baselines, all encoded and scored."""

    #: The matrix has shape (rows + baselines, columns).
    encoded: Encoded
    #: Shape (rows + baselines, scores).
    scores: Array
    #: Weights that turn scores into the explained outputs, shape (rows, scores, outputs).
    contrast: Array
    #: Shape (rows,).
    seeds: Array
    #: A mask of the columns in which a baseline takes the row's value, or None if there are none.
    fixed_columns: Array | None

    @property
    def row_count(self) -> int:
        return len(self.contrast)

    @property
    def baseline_count(self) -> int:
        return len(self.scores) - self.row_count

    def games(self, rows: slice) -> tuple[Games, Array]:
        """The games of some rows, and each of those rows' mean output at its baselines."""
        row_indexes = np.arange(self.row_count)[rows]
        row_of_game = np.repeat(row_indexes, self.baseline_count)
        baseline_of_game = self.row_count + np.arange(len(row_of_game)) % self.baseline_count
        ends = self.encoded.matrix[row_of_game]
        starts = self.encoded.matrix[baseline_of_game]
        start_scores = self.scores[baseline_of_game]
        if self.fixed_columns is not None:
            starts = np.where(self.fixed_columns, ends, starts)
            start_scores = self.encoded.score(starts)
        seeds = self.seeds[row_indexes]
        if self.baseline_count > 1:
            seeds = split_seeds(seeds, self.baseline_count).ravel()
        contrast = self.contrast[row_of_game]
        games = Games(
            ends=Encoded(ends, self.encoded.score),
            starts=starts,
            contrast=contrast,
            totals=np.einsum("gs,gso->go", self.scores[row_of_game] - start_scores, contrast),
            seeds=seeds,
            baselines_per_row=self.baseline_count,
        )
        start_outputs = np.einsum("gs,gs->g", start_scores, contrast[:, :, 0])
        return games, games.mean_by_row(start_outputs)


def estimate_in_slices(
    batch: ScoredRows, model: Model, method: Method, effort: Effort
) -> tuple[Estimate, Array]:
    """The method's estimate for all rows, and each row's mean output at its baselines."""

    def estimate_slice(rows: slice) -> tuple[Estimate, Array]:
        games, baseline_output = batch.games(rows)
        return method(games, effort), baseline_output

    limits = _slice_limits(model)
    slices = _row_slices(batch, limits)
    game_count = batch.row_count * batch.baseline_count
    # BLAS threads spin after every small product, on the cores that the network needs.
    limits_blas = model.network and game_count >= _MIN_GAMES_TO_LIMIT_BLAS
    with _blas().limit(limits=1) if limits_blas else nullcontext():
        if len(slices) == 1:
            return estimate_slice(slices[0])
        if limits.threads == 1:
            results = [estimate_slice(rows) for rows in slices]
        else:
            # Each call has a pool of its own, so that a model that hangs delays no other model.
            with ThreadPoolExecutor(limits.threads, "explain") as pool:
                results = list(pool.map(estimate_slice, slices))
    estimates, baseline_outputs = zip(*results, strict=True)
    return _concatenate(estimates), np.concatenate(baseline_outputs)


@cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _slice_limits(model: Model) -> _SliceLimits:
    on_gpu = model.network and model.network.framework.device.memory
    if model.blocks:
        units_per_slice = _GPU_MEDIA_UNITS_PER_SLICE if on_gpu else _CPU_MEDIA_UNITS_PER_SLICE
        units_per_game = sum(block.units for block in model.blocks)
        max_games = min(_MAX_MEDIA_GAMES_PER_SLICE, max(1, units_per_slice // units_per_game))
        # One thread is enough, since the framework spreads such large work over its own threads.
        return _SliceLimits(threads=1, min_games=1, max_games=max_games)
    if model.network:
        return _GPU_NETWORK_LIMITS if on_gpu else _CPU_NETWORK_LIMITS
    return _FOREST_LIMITS if model.forests else _BLACK_BOX_LIMITS


def _row_slices(batch: ScoredRows, limits: _SliceLimits) -> list[slice]:
    """Equal slices: one for each thread that is worth starting, or more if those are too large."""
    game_count = batch.row_count * batch.baseline_count
    # A method keeps every evaluation once for each output.
    max_games = max(1, limits.max_games // batch.contrast.shape[2])
    useful_threads = min(limits.threads, game_count // limits.min_games)
    slice_count = max(useful_threads, math.ceil(game_count / max_games))
    size = math.ceil(batch.row_count / slice_count)
    return [slice(start, start + size) for start in range(0, batch.row_count, size)]


def _concatenate(estimates: tuple[Estimate, ...]) -> Estimate:
    return Estimate(
        attributions=np.concatenate([part.attributions for part in estimates]),
        error=np.concatenate([part.error for part in estimates]),
        approximation_error=np.concatenate([part.approximation_error for part in estimates]),
        evaluations=np.concatenate([part.evaluations for part in estimates]),
    )
