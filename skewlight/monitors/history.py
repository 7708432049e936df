"""Live traffic as the monitor remembers it: running totals at the ends of blocks.

A block is about 250 events in event-time order. A *checkpoint* is the total of all counts at the
end of a block, so the counts of a window are the difference of two checkpoints. Older checkpoints
are kept ever more sparsely, so memory stays flat however long the monitor runs. They have
nothing to do with the signed checkpoints of the audit log.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from skewlight.bundle.reference import ALL, Sample
from skewlight.monitors.constants import CHECKPOINT_DENSITY, SAMPLED_BLOCKS
from skewlight.schema.arrays import Array

_FOREVER = 1 << 62


def lifetime(block: int, density: int = CHECKPOINT_DENSITY) -> int:
    """How many blocks a checkpoint is kept for: the rounder its number in binary, the longer.

    >>> [lifetime(block) for block in (5, 6, 8)]
    [16, 32, 128]
    """
    return density * (block & -block) if block else _FOREVER


@dataclass(frozen=True)
class ExplainedSample(Sample):
    """The explained rows of live traffic. Every array has one entry for each row."""

    #: The served predictions. They are NaN where the server gave only a class.
    served: Array
    decisions: Array
    #: Whether the model was given the logged values, with none substituted.
    faithful: Array
    ids: Array
    blocks: Array

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Array | slice) -> "ExplainedSample":
        return ExplainedSample(*(array[rows] for array in vars(self).values()))


def _concatenate(parts: Sequence[ExplainedSample]) -> ExplainedSample:
    names = [field.name for field in fields(ExplainedSample)]
    return ExplainedSample(
        *(np.concatenate([getattr(part, name) for part in parts]) for name in names)
    )


@dataclass(frozen=True)
class Block:
    #: Shape (scopes, tracks, BINS).
    counts: Array
    #: The event times of its first and last events.
    earliest: float
    latest: float
    explained: ExplainedSample


@dataclass(frozen=True)
class CountHistory:
    #: For each checkpoint: its block number, its counts of shape (scopes, tracks, BINS), its time.
    blocks: tuple[int, ...]
    totals: tuple[Array, ...]
    times: tuple[float, ...]
    #: The explained rows of each recent block.
    samples: tuple[ExplainedSample, ...] = ()
    #: The seconds that the latest block spans by itself.
    latest_span: float = 0.0

    @staticmethod
    def empty(shape: tuple[int, ...]) -> "CountHistory":
        return CountHistory(blocks=(0,), totals=(np.zeros(shape, np.int64),), times=(0.0,))

    def merged_with(self, block: Block) -> "CountHistory":
        """The history one block later, without the checkpoints that have expired by then."""
        now = self.now + 1
        earlier_times = self.times if self.now else (block.earliest,)
        checkpoints = [
            (number, total, time)
            for number, total, time in zip(self.blocks, self.totals, earlier_times, strict=True)
            if now - number <= lifetime(number)
        ]
        checkpoints.append((now, self.totals[-1] + block.counts, block.latest))
        blocks, totals, times = zip(*checkpoints, strict=True)
        samples = (*self.samples, block.explained)[-SAMPLED_BLOCKS:]
        return CountHistory(blocks, totals, times, samples, block.latest - block.earliest)

    @property
    def now(self) -> int:
        """The number of the latest block."""
        return self.blocks[-1]

    @property
    def events(self) -> int:
        return int(self.totals[-1][ALL, -1].sum())

    def window_start(self, length: int) -> int:
        """Where the latest window of this length starts, or 0 if the history is shorter."""
        return max(self.now - length, 0)

    def is_due(self, length: int, looks_per_window: int) -> bool:
        """Whether it is the turn of a window that is tested this often within its own length."""
        return self.now % max(1, length // looks_per_window) == 0

    def counts(self, start: int, end: int | None = None) -> Array:
        """The counts of a window, shape (scopes, tracks, BINS). By default it ends now."""
        last = -1 if end is None else self._checkpoint(end)
        return self.totals[last] - self.totals[self._checkpoint(start)]

    def time(self, block: int) -> float:
        return self.times[self._checkpoint(block)]

    def seconds_since(self, start: int) -> float:
        return max(self.times[-1] - self.time(start), self.latest_span)

    def intervals(self, scope: int | slice, track: int, start: int) -> tuple[Sequence[int], Array]:
        """The checkpoints from `start` on, and one track's counts between each and the next."""
        first = self._checkpoint(start)
        totals = np.array([total[scope, track] for total in self.totals[first:]])
        return self.blocks[first:-1], np.diff(totals, axis=0)

    def sample(self, start: int) -> ExplainedSample:
        """The explained rows since `start`, as far as they are remembered."""
        return _concatenate(self.samples[-max(1, self.now - start) :])

    def _checkpoint(self, block: int) -> int:
        """The index of the first checkpoint at or after this block."""
        return bisect_left(self.blocks, block)
