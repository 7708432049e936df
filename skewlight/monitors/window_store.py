"""Merge the consumers' cells into blocks, and load and save the histories that the blocks make.

A *cell* holds the counts of a run of events from one stream. Cells are taken in order of event
time. One is ready when no active stream can still bring an earlier one. So a replay gives the same
blocks as the live run did.

There are two histories of the same blocks. The history of *counts* takes a block as soon as it is
ready. The *explained* history takes it once the workers have explained its sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from operator import attrgetter

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.monitors import constants
from skewlight.monitors.cell_reader import CellReader
from skewlight.monitors.history import Block, CountHistory
from skewlight.monitors.traffic.constants import SETTLED_SECONDS
from skewlight.monitors.traffic.present import Present
from skewlight.schema.arrays import Array
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store import blobs, block_cells, monitor_state
from skewlight.store.block_cells import OLD_BLOCK, Cell
from skewlight.store.database import Transaction, clock_of
from skewlight.store.monitor_state import RunningTotal


@dataclass
class Arrivals:
    """What has come since the last round."""

    present: Present
    #: The next blocks of the history of counts, and those of the explained history.
    blocks: list[Block] = field(default_factory=list)
    explained_blocks: list[Block] = field(default_factory=list)
    #: The cells that went into the new blocks, and those that have lost old events.
    assigned: list[Cell] = field(default_factory=list)
    old_events: int = 0
    #: The binned events after the last block. It is None while their order is not sure.
    tail: Array | None = None
    #: How many events that are not old follow the stored history, and when the last was counted.
    current_events: int = 0
    counted_at: float = 0.0

    @property
    def has_progress(self) -> bool:
        return bool(self.assigned or self.explained_blocks)


class WindowStore:
    def __init__(self, model_id: int, bundle: Bundle):
        self._model_id = model_id
        self._shape = bundle.reference.distributions.counts.shape
        self._cells = CellReader(model_id, bundle)
        self._max_blocks = max(1, constants.MAX_COUNTS_PER_ROUND // int(np.prod(self._shape)))
        #: For this many blocks the events are kept one by one. A small segment needs many.
        self._binned_blocks = constants.SAMPLED_BLOCKS if bundle.manifest.segments else 1
        #: What the database holds: the time of each checkpoint, and where the two histories end.
        self._stored_times: dict[int, float] = {}
        self._stored_block = 0
        self._stored_explained_block = 0

    def load(
        self, transaction: Transaction, explained_block: int | None
    ) -> tuple[CountHistory, CountHistory]:
        """The history of counts, and the explained history. None means that they end together."""
        rows = monitor_state.read_checkpoints(transaction, self._model_id)
        if not rows:
            empty = CountHistory.empty(self._shape, self._binned_blocks)
            return empty, empty
        checkpoints = [
            (row.block, blobs.unpack_counts(row.counts, blobs.TOTAL_COUNTS, self._shape), row.time)
            for row in rows
        ]
        self._stored_times = {row.block: row.time for row in rows}
        self._stored_block = rows[-1].block
        self._stored_explained_block = (
            rows[-1].block if explained_block is None else explained_block
        )
        counted = self._groups(transaction, _remembered(self._stored_block))
        explained = self._groups(transaction, _remembered(self._stored_explained_block))
        history = CountHistory.of(
            checkpoints,
            self._stored_block,
            samples=tuple(self._cells.sampled_rows(transaction, counted)),
            explained=(self._cells.no_explained_rows,) * len(counted),
            binned=tuple(map(self._cells.binned_events, counted[-self._binned_blocks :])),
            binned_blocks=self._binned_blocks,
        )
        samples = tuple(self._cells.explained_rows(transaction, explained))
        return history, CountHistory.of(
            checkpoints, self._stored_explained_block, samples=samples, explained=samples
        )

    def read_arrivals(self, transaction: Transaction, present: Present, final: bool) -> Arrivals:
        """`final` says that the input has ended."""
        now = clock_of(transaction).now()
        model_id = self._model_id
        waiting = block_cells.read_waiting(transaction, model_id, constants.MAX_CELLS_PER_ROUND)
        slowest = block_cells.slowest_active_stream(transaction, model_id, now, present.horizon)

        def is_ready(cell: Cell) -> bool:
            is_in_order = slowest is None or (cell.clock, cell.stream_id) <= slowest
            return is_in_order or cell.stored_at <= now - constants.LONGEST_STREAM_WAIT_SECONDS

        arrivals = Arrivals(present)
        groups = self._fill_blocks(list(takewhile(is_ready, waiting)), arrivals)
        samples = self._cells.sampled_rows(transaction, groups)
        arrivals.blocks = list(map(self._cells.counted_block, groups, samples))
        arrivals.explained_blocks = self._read_explained(transaction, groups)

        current = [cell for group in groups for cell in group]
        if not arrivals.assigned:
            if len(waiting) < constants.MAX_CELLS_PER_ROUND:
                waiting += block_cells.read_waiting(
                    transaction, model_id, constants.MAX_CELLS_PER_ROUND, closed=False
                )
            current = [self._cells.without_old_events(cell, present.horizon) for cell in waiting]
            current = [cell for cell in current if cell.events]
            streams = {cell.stream_id for cell in current} | set(slowest[1:] if slowest else ())
            is_settled = all(cell.stored_at <= now - SETTLED_SECONDS for cell in current)
            if final or is_settled or len(streams) == 1:
                arrivals.tail = self._cells.binned_events(current)
        arrivals.current_events = sum(cell.events for cell in current)
        arrivals.counted_at = max((cell.stored_at for cell in current), default=0.0)
        return arrivals

    def save(
        self,
        transaction: Transaction,
        history: CountHistory,
        explained_history: CountHistory,
        assigned: Sequence[Cell],
    ) -> None:
        """Store both histories and the blocks of these cells, and drop what is no longer needed."""
        model_id = self._model_id
        if not assigned and explained_history.now == self._stored_explained_block:
            return
        block_cells.assign(transaction, model_id, assigned)
        last_unneeded = max(explained_history.now - constants.SAMPLED_BLOCKS, OLD_BLOCK)
        block_cells.delete_through(transaction, model_id, last_unneeded)
        explained = range(self._stored_explained_block + 1, explained_history.now + 1)
        block_cells.drop_counts(transaction, model_id, explained)
        kept = self._binned_blocks
        aged = range(self._stored_block + 1 - kept, history.now + 1 - kept)
        block_cells.drop_binned_events(transaction, model_id, aged)
        if history.now:
            self._save_checkpoints(transaction, history, explained_history)
        self._stored_block = history.now
        self._stored_explained_block = explained_history.now

    def _save_checkpoints(self, transaction: Transaction, *histories: CountHistory) -> None:
        checkpoints = {
            block: (total, time)
            for history in reversed(histories)
            for block, total, time in history.checkpoints()
        }
        changed = [
            RunningTotal(block, time, blobs.pack_counts(total, blobs.TOTAL_COUNTS))
            for block, (total, time) in checkpoints.items()
            if self._stored_times.get(block) != time
        ]
        monitor_state.save_checkpoints(transaction, self._model_id, changed, list(checkpoints))
        self._stored_times = {block: time for block, (_, time) in checkpoints.items()}

    def _fill_blocks(self, ready: list[Cell], arrivals: Arrivals) -> list[list[Cell]]:
        """Group cells until each group fills a block. The cells that are left over wait for more.

        The present moves with each block, so what is old does not depend on the size of a round.
        """
        groups: list[list[Cell]] = []
        group: list[Cell] = []
        trimmed: list[Cell] = []
        for whole in ready:
            cell = self._cells.without_old_events(whole, arrivals.present.horizon)
            arrivals.old_events += whole.events - cell.events
            if not cell.events:
                arrivals.assigned.append(cell._replace(block=OLD_BLOCK))
                continue
            if cell is not whole:
                trimmed.append(cell)
            group.append(cell._replace(block=self._stored_block + len(groups) + 1))
            if sum(member.events for member in group) < BLOCK_EVENTS:
                continue
            arrivals.assigned += group
            arrivals.present = arrivals.present.after(
                earliest=min(member.earliest for member in group),
                latest=max(member.latest for member in group),
                stored_at=cell.stored_at,
            )
            groups.append(group)
            group = []
            trimmed = []
            if len(groups) == self._max_blocks:
                break
        # Left as they were, these would look like a whole block that the monitor is late for.
        arrivals.assigned += trimmed
        return groups

    def _read_explained(self, transaction: Transaction, new: list[list[Cell]]) -> list[Block]:
        """The explained history's next blocks. It can reach `new`, which is not stored yet."""
        first = self._stored_explained_block + 1
        most = min(self._max_blocks, constants.MAX_CELLS_PER_ROUND)
        blocks = range(first, min(first + most, self._stored_block + 1))
        if blocks:
            unexplained = block_cells.first_unexplained_block(transaction, self._model_id, blocks)
            blocks = range(first, unexplained or blocks.stop)
        groups = self._groups(transaction, blocks)
        if blocks.stop > self._stored_block:
            groups += takewhile(_is_explained, new)
        samples = self._cells.explained_rows(transaction, groups)
        return list(map(self._cells.explained_block, groups, samples))

    def _groups(self, transaction: Transaction, blocks: range) -> list[list[Cell]]:
        cells = block_cells.read_blocks(transaction, self._model_id, blocks)
        return [list(group) for _, group in groupby(cells, attrgetter("block"))]


def _is_explained(group: list[Cell]) -> bool:
    return not any(cell.has_unexplained_records for cell in group)


def _remembered(latest: int) -> range:
    """The blocks whose sampled rows a history keeps."""
    return range(max(latest - constants.SAMPLED_BLOCKS, 0) + 1, latest + 1)
