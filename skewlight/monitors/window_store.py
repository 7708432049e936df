"""Merge the consumers' cells into blocks, and load and save the history that the blocks make.

A *cell* holds the counts of a run of events from one stream. Cells are taken in order of event
time. One is ready when its sample is explained and no active stream can still bring an earlier
one. So a replay gives the same blocks as the live run did.
"""

from collections.abc import Sequence
from itertools import pairwise, takewhile

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.explainers import details
from skewlight.monitors import constants
from skewlight.monitors.history import Block, CountHistory, ExplainedSample
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store import blobs, block_cells, monitor_state, monitored_records
from skewlight.store.block_cells import BlockOfCell, WaitingCell
from skewlight.store.database import Transaction, clock_of
from skewlight.store.monitor_state import RunningTotal
from skewlight.store.monitored_records import RecordColumns


def to_explained(bundle: Bundle, records: RecordColumns, blocks: Sequence[int]) -> ExplainedSample:
    """Unpack stored records. `blocks` has the block of each."""
    width = bundle.output.width
    attributions = records.watched_attributions if width > 1 else records.attributions
    attribution_shape = len(bundle.schema.players), len(bundle.manifest.watched)
    summaries = [details.unpack_head(head) for head in records.detail_heads if head]
    aspect_count = bundle.reference.sample.summaries.shape[1]
    return ExplainedSample(
        bins=blobs.unpack_rows(records.bins, (len(bundle.reference.tracks.edges),), "u1"),
        attributions=blobs.unpack_rows(attributions, attribution_shape),
        weights=1 / np.array(records.inclusion_probabilities, float),
        scores=blobs.unpack_rows(records.scores, (width,)),
        summaries=np.reshape(summaries, (len(records.event_ids), aspect_count)),
        served=blobs.unpack_rows(records.predictions, (width,)),
        decisions=np.array(records.decisions, int),
        faithful=np.array([names == "[]" for names in records.substituted], bool),
        ids=np.array(records.event_ids, object),
        blocks=np.array(blocks, int),
    )


class WindowStore:
    def __init__(self, model_id: int, bundle: Bundle):
        self._model_id = model_id
        self._bundle = bundle
        self._shape = bundle.reference.distributions.counts.shape

    def load(self, transaction: Transaction) -> CountHistory:
        checkpoints = monitor_state.read_checkpoints(transaction, self._model_id)
        if not checkpoints:
            return CountHistory.empty(self._shape)
        blocks, times, packed = zip(*checkpoints, strict=True)
        totals = tuple(
            blobs.unpack_counts(blob, blobs.TOTAL_COUNTS, self._shape) for blob in packed
        )
        sampled = range(max(blocks[-1] - constants.SAMPLED_BLOCKS, 0) + 1, blocks[-1] + 1)
        block_of_cell = block_cells.read_assigned(transaction, self._model_id, sampled.start)
        samples = self._read_samples(transaction, block_of_cell, sampled)
        return CountHistory(blocks, totals, times, tuple(samples))

    def next_blocks(self, transaction: Transaction, latest: int) -> tuple[list[Block], BlockOfCell]:
        """The blocks after number `latest` that are ready, and the block of each of their cells."""
        max_blocks = max(1, constants.MAX_COUNTS_PER_ROUND // int(np.prod(self._shape)))
        groups = _full_groups(self._ready_cells(transaction))[:max_blocks]
        numbers = range(latest + 1, latest + 1 + len(groups))
        block_of_cell = {
            (cell.stream_id, cell.sequence): number
            for number, group in zip(numbers, groups, strict=True)
            for cell in group
        }
        samples = self._read_samples(transaction, block_of_cell, numbers)
        return list(map(self._merge_cells, groups, samples)), block_of_cell

    def save(
        self, transaction: Transaction, history: CountHistory, block_of_cell: BlockOfCell
    ) -> None:
        """Store the blocks that these cells went into, and drop what is no longer needed."""
        if not block_of_cell:
            return
        block_cells.assign(transaction, self._model_id, block_of_cell)
        last_unneeded = history.now - constants.SAMPLED_BLOCKS
        block_cells.delete_through(transaction, self._model_id, last_unneeded)
        first_new = min(block_of_cell.values())
        # The empty checkpoint at block 0 is stored together with the first block.
        new = [
            RunningTotal(block, time, blobs.pack_counts(counts, blobs.TOTAL_COUNTS))
            for block, time, counts in zip(
                history.blocks, history.times, history.totals, strict=True
            )
            if block >= first_new or first_new == 1
        ]
        monitor_state.save_checkpoints(transaction, self._model_id, new, history.blocks)

    def _ready_cells(self, transaction: Transaction) -> list[WaitingCell]:
        cells = block_cells.read_waiting(transaction, self._model_id, constants.MAX_CELLS_PER_ROUND)
        if not cells:
            return []
        now = clock_of(transaction).now()
        slowest = block_cells.slowest_active_stream(transaction, self._model_id, now)

        def is_ready(cell: WaitingCell) -> bool:
            is_in_order = slowest is None or (cell.clock, cell.stream_id) <= slowest
            has_waited = cell.stored_at <= now - constants.LONGEST_STREAM_WAIT_SECONDS
            return not cell.has_unexplained_records and (is_in_order or has_waited)

        return list(takewhile(is_ready, cells))

    def _merge_cells(self, cells: list[WaitingCell], explained: ExplainedSample) -> Block:
        counts = [
            blobs.unpack_counts(cell.counts, blobs.CELL_COUNTS, self._shape) for cell in cells
        ]
        return Block(
            counts=np.sum(counts, axis=0),
            earliest=min(cell.earliest for cell in cells),
            latest=max(cell.latest for cell in cells),
            explained=explained,
        )

    def _read_samples(
        self, transaction: Transaction, block_of_cell: BlockOfCell, numbers: range
    ) -> list[ExplainedSample]:
        """The explained rows of each of these blocks."""
        records, blocks = monitored_records.read_in_cells(
            transaction, self._model_id, block_of_cell
        )
        explained = to_explained(self._bundle, records, blocks)
        bounds = np.searchsorted(explained.blocks, [*numbers, numbers.stop])
        return [explained[start:end] for start, end in pairwise(bounds)]


def _full_groups(cells: list[WaitingCell]) -> list[list[WaitingCell]]:
    """Group cells until each group fills a block. The cells that are left over wait for more."""
    groups: list[list[WaitingCell]] = [[]]
    for cell in cells:
        groups[-1].append(cell)
        if sum(member.events for member in groups[-1]) >= BLOCK_EVENTS:
            groups.append([])
    return groups[:-1]
