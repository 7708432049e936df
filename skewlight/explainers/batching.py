"""A batch in slices, several at once: one's bookkeeping overlaps another's evaluations."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
import threadpoolctl

from skewlight.explainers.base import Effort, Estimate, Games, Method
from skewlight.models.base import Encoded, Model
from skewlight.schema.base import Array
from skewlight.schema.seeds import streams

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class _Slicing:
    threads: int
    #: Fewer games than this are not worth a thread; more than this leave the cache.
    fewest: int
    most: int


#: A black box may not be safe to call from two threads.
_BLACK_BOX, _FORESTS = _Slicing(1, 1, 1_024), _Slicing(_CORES, 16, 1_024)
_CPU_NETWORK, _GPU_NETWORK = _Slicing(_CORES, 128, 1_024), _Slicing(min(_CORES, 4), 2_048, 4_096)


@dataclass(frozen=True)
class ScoredRows:
    """The rows followed by the baselines, encoded and scored."""

    encoded: Encoded
    scores: Array
    contrast: Array
    seeds: Array
    fixed_columns: Array | None

    @property
    def rows(self) -> int:
        return len(self.contrast)

    @property
    def baselines(self) -> int:
        return len(self.scores) - self.rows

    def games(self, rows: slice) -> tuple[Games, Array]:
        """The games of some rows, and those rows' baseline outputs."""
        own = np.arange(self.rows)[rows]
        row, start = np.repeat(own, self.baselines), np.arange(len(own) * self.baselines)
        start = self.rows + start % self.baselines
        ends, starts = self.encoded.matrix[row], self.encoded.matrix[start]
        start_scores, contrast = self.scores[start], self.contrast[row]
        if self.fixed_columns is not None:
            starts = np.where(self.fixed_columns, ends, starts)
            start_scores = self.encoded.score(starts)
        games = Games(
            Encoded(ends, self.encoded.score),
            starts,
            contrast,
            np.einsum("gs,gso->go", self.scores[row] - start_scores, contrast),
            self.seeds[own]
            if self.baselines == 1
            else streams(self.seeds[own], self.baselines).ravel(),
            self.baselines,
        )
        return games, games.by_row(np.einsum("gs,gs->g", start_scores, contrast[:, :, 0]))


@cache
def _blas() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _slicing(model: Model) -> _Slicing:
    if model.blocks:
        # The framework has threads of its own. A game holds each of its gradients.
        on_gpu = model.network and model.network.framework.device.memory
        units = sum(block.units for block in model.blocks)
        return _Slicing(1, 1, min(256, max(1, (1 << (19 if on_gpu else 16)) // units)))
    if model.network:
        return _GPU_NETWORK if model.network.framework.device.memory else _CPU_NETWORK
    return _FORESTS if model.forests else _BLACK_BOX


def spread(
    batch: ScoredRows, model: Model, method: Method, effort: Effort
) -> tuple[Estimate, Array]:
    """The estimate for all rows, and their baseline outputs."""

    def work(rows: slice) -> tuple[Array, ...]:
        games, baseline_output = batch.games(rows)
        return *vars(method(games, effort)).values(), baseline_output

    slicing, games = _slicing(model), batch.rows * batch.baselines
    # Every evaluation is remembered once for each output.
    most = max(1, slicing.most // batch.contrast.shape[2])
    slices = max(min(slicing.threads, games // slicing.fewest), -(-games // most))
    size = -(-batch.rows // slices)
    parts = [slice(start, start + size) for start in range(0, batch.rows, size)]
    # BLAS threads spin after every small product, on the cores that the network needs.
    with _blas().limit(limits=1) if model.network and games > 4 else nullcontext():
        if len(parts) == 1:
            *estimate, baseline_output = work(parts[0])
        else:
            # The threads are this call's alone, so that a model that hangs holds up no other.
            with ThreadPoolExecutor(slicing.threads, "explain") as pool:
                run = pool.map if slicing.threads > 1 else map
                columns = zip(*run(work, parts), strict=True)
            *estimate, baseline_output = (np.concatenate(column) for column in columns)
    return Estimate(*estimate), baseline_output
