"""Live traffic as the monitor remembers it: running totals at the ends of blocks.

A block is about 250 events in event-time order. A *checkpoint* is the total of all counts at the
end of a block, so the counts of a window are the difference of two checkpoints. Older checkpoints
are kept ever more sparsely, so memory stays flat however long the monitor runs. They have
nothing to do with the signed checkpoints of the audit log.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

import numpy as np

from skewlight.bundle.reference import ALL, Sample
from skewlight.monitors.constants import CHECKPOINT_DENSITY, SAMPLED_BLOCKS
from skewlight.schema.arrays import Array

_FOREVER = 1 << 62
#: A block's span leaves out stray times, so its first event may be this share of the span earlier.
_UNSURE_SPAN_SHARE = 1 / 4


def lifetime(block: int, density: int = CHECKPOINT_DENSITY) -> int:
    """How many blocks a checkpoint is kept for: the rounder its number in binary, the longer.

    >>> [lifetime(block) for block in (5, 6, 8)]
    [16, 32, 128]
    """
    return density * (block & -block) if block else _FOREVER


def first_checkpoint(block: int, now: int) -> int:
    """The first checkpoint at or after this block that has not expired by the block `now`.

    >>> [first_checkpoint(5, now) for now in (21, 22, 39)]
    [5, 6, 8]
    """
    while now - block > lifetime(block):
        block += block & -block
    return block


def look_interval(length: int, looks_per_window: int) -> int:
    """After how many blocks a window is due that is tested this often within its own length."""
    return max(1, length // looks_per_window)


@dataclass(frozen=True)
class SampledRows:
    """The sampled rows of live traffic, explained or not. Every array has an entry for each row."""

    #: Shape (rows, tracks).
    bins: Array
    #: The served predictions. They are NaN where the server gave only a class.
    served: Array
    ids: Array
    blocks: Array

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})


@dataclass(frozen=True)
class ExplainedSample(Sample, SampledRows):
    """Sampled rows with their explanations."""

    decisions: Array
    #: Whether the model was given the logged values, with none substituted.
    faithful: Array
    #: How far the served answer is from the model's (`answer_gaps.py`).
    gaps: Array


_Rows = TypeVar("_Rows", bound=SampledRows)


def _concatenate(parts: Sequence[_Rows]) -> _Rows:
    filled = [part for part in parts if len(part)]
    if len(filled) <= 1:
        return (filled or parts)[0]
    arrays = {
        field.name: np.concatenate([getattr(part, field.name) for part in filled])
        for field in fields(filled[0])
    }
    return type(filled[0])(**arrays)


@dataclass(frozen=True)
class Block:
    #: Shape (scopes, tracks, BINS).
    counts: Array
    #: The event times of its first and last events.
    earliest: float
    latest: float
    #: It has no rows in the history of counts, which does not wait for the workers.
    explained: ExplainedSample
    #: By default the explained rows.
    sample: SampledRows | None = None
    #: Its events one by one (`store/binned_events.py`).
    binned: Array | None = None


#: A block's number, the total counts at its end, and its time.
Checkpoint = tuple[int, Array, float]


@dataclass(frozen=True)
class CountHistory:
    #: For each checkpoint: its block number, its counts of shape (scopes, tracks, BINS), its time.
    blocks: tuple[int, ...]
    totals: tuple[Array, ...]
    times: tuple[float, ...]
    #: The sampled rows of each recent block, and those among them whose explanations it has.
    samples: tuple[SampledRows, ...] = ()
    explained: tuple[ExplainedSample, ...] = ()
    #: The seconds that the latest block spans by itself.
    latest_span: float = 0.0
    #: The binned events of each of the latest blocks, and for how many blocks they are kept.
    binned: tuple[Array, ...] = ()
    binned_blocks: int = 1

    @staticmethod
    def empty(shape: tuple[int, ...], binned_blocks: int = 1) -> "CountHistory":
        nothing = (0, np.zeros(shape, np.int64), 0.0)
        return CountHistory.of([nothing], 0, binned_blocks=binned_blocks)

    @staticmethod
    def of(checkpoints: Iterable[Checkpoint], now: int, **other_fields: Any) -> "CountHistory":
        """The history that ends at this block, without the checkpoints that have expired."""
        kept = [entry for entry in checkpoints if 0 <= now - entry[0] <= lifetime(entry[0])]
        blocks, totals, times = zip(*kept, strict=True)
        return CountHistory(blocks, totals, times, **other_fields)

    def checkpoints(self) -> list[Checkpoint]:
        return list(zip(self.blocks, self.totals, self.times, strict=True))

    def merged_with(self, block: Block) -> "CountHistory":
        """The history one block later."""
        span = block.latest - block.earliest
        start_time = block.earliest
        if self.now:
            # After a pause, a window that starts here starts when the traffic came back.
            start_time = max(self.times[-1], block.earliest - span * _UNSURE_SPAN_SHARE)
        blocks = [*self.blocks, self.now + 1]
        totals = [*self.totals, self.totals[-1] + block.counts]
        times = [*self.times[:-1], start_time, block.latest]
        # One checkpoint expires with each block. Its number is just as round as the latest one's.
        if (expired := self.now - lifetime(self.now)) > 0 and expired in blocks:
            index = blocks.index(expired)
            del blocks[index], totals[index], times[index]
        sample = block.explained if block.sample is None else block.sample
        binned = () if block.binned is None else (*self.binned, block.binned)
        return CountHistory(
            tuple(blocks),
            tuple(totals),
            tuple(times),
            samples=(*self.samples, sample)[-SAMPLED_BLOCKS:],
            explained=(*self.explained, block.explained)[-SAMPLED_BLOCKS:],
            latest_span=span,
            binned=binned[-self.binned_blocks :],
            binned_blocks=self.binned_blocks,
        )

    def followed_by(self, block: Block, start_total: Array) -> "CountHistory":
        """A history for judging a few events as if they were the next block.

        They may start anywhere, so the latest block is made to end at `start_total`.
        """
        return replace(
            self,
            blocks=(*self.blocks, self.now + 1),
            totals=(*self.totals[:-1], start_total, start_total + block.counts),
            times=(*self.times[:-1], block.earliest, block.latest),
            samples=(*self.samples, block.explained),
            explained=(*self.explained, block.explained),
            latest_span=block.latest - block.earliest,
        )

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
        return self.now % look_interval(length, looks_per_window) == 0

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
        return _concatenate(self.explained[-max(1, self.now - start) :])

    def gaps(self, start: int) -> Array:
        """The `gaps` of `sample`, at a small part of its cost."""
        return np.concatenate([rows.gaps for rows in self.explained[-max(1, self.now - start) :]])

    def sampled(self, start: int) -> SampledRows:
        """The sampled rows since `start`, whether or not they are explained yet."""
        return _concatenate(self.samples[-max(1, self.now - start) :])

    def _checkpoint(self, block: int) -> int:
        """The index of the first checkpoint at or after this block."""
        return bisect_left(self.blocks, block)
