"""Live traffic as the monitor remembers it: running totals at the ends of blocks.

A block is about 250 events in event-time order. The counts of any window are the difference of
two totals. Older totals are kept ever more sparsely, so memory stays flat for any length of run.
"""

from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, fields

import numpy as np

from skewlight.bundle.reference import Sample
from skewlight.schema.base import Array

#: Explained rows are remembered for this many blocks.
SAMPLED_BLOCKS = 128


def lifetime(block: int, density: int = 16) -> int:
    """How many blocks a checkpoint is kept for: the rounder its number, the longer."""
    return density * (block & -block) if block else 1 << 62


@dataclass(frozen=True)
class ExplainedSample(Sample):
    """A sample of live traffic."""

    #: NaN where the server gave only a class.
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


def join(parts: list[ExplainedSample]) -> ExplainedSample:
    return ExplainedSample(
        *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(ExplainedSample))
    )


@dataclass(frozen=True)
class Block:
    #: Shape (scopes, tracks, BINS).
    counts: Array
    earliest: float
    latest: float
    explained: ExplainedSample


class CountHistory:
    def __init__(self, shape: tuple[int, ...]):
        self.blocks = [0]
        self.totals = [np.zeros(shape, np.int64)]
        self.times = [0.0]
        #: The time that the latest block spans by itself.
        self.latest_span = 0.0
        self.samples: deque[ExplainedSample] = deque(maxlen=SAMPLED_BLOCKS)

    @property
    def now(self) -> int:
        return self.blocks[-1]

    @property
    def events(self) -> int:
        return int(self.totals[-1][0, -1].sum())

    def add(self, block: Block) -> None:
        if not self.now:
            self.times[0] = block.earliest
        self.blocks.append(self.now + 1)
        self.totals.append(self.totals[-1] + block.counts)
        self.times.append(block.latest)
        self.latest_span = block.latest - block.earliest
        self.samples.append(block.explained)
        for index in reversed(range(len(self.blocks))):
            if self.now - self.blocks[index] > lifetime(self.blocks[index]):
                del self.blocks[index], self.totals[index], self.times[index]

    def index(self, block: int) -> int:
        """The first checkpoint at or after this block."""
        return bisect_left(self.blocks, block)

    def counts(self, start: int, end: int | None = None) -> Array:
        return self.totals[-1 if end is None else self.index(end)] - self.totals[self.index(start)]

    def time(self, block: int) -> float:
        return self.times[self.index(block)]

    def span(self, start: int) -> float:
        return max(self.times[-1] - self.time(start), self.latest_span)

    def pieces(self, scope: int | slice, track: int, start: int) -> tuple[list[int], Array]:
        """The checkpoints from `start` on, and one track's counts between each and the next."""
        first = self.index(start)
        totals = np.array([total[scope, track] for total in self.totals[first:]])
        return self.blocks[first:-1], np.diff(totals, axis=0)

    def sample(self, start: int) -> ExplainedSample:
        """The explained rows since `start`, as far as they are remembered."""
        return join(list(self.samples)[-max(1, self.now - start) :])
