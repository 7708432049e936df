"""From the consumers' cells to the monitor's blocks, and the history's way to and from the store.

Cells are taken in order of event time. One is ready once no active stream can still bring an
earlier one and its sample is explained, so a replay gives the same blocks as the live run.
"""

import time
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa

from skewlight.bundle.bundle import Bundle
from skewlight.explainers import details
from skewlight.monitors.history import SAMPLED_BLOCKS, Block, CountHistory, ExplainedSample
from skewlight.stats.tolerances import BLOCK_EVENTS
from skewlight.store import blobs
from skewlight.store.database import insert_all
from skewlight.store.streams import NOWHERE
from skewlight.store.tables import cells, explanations, pending, records, streams, totals

#: A stream whose clock is stuck holds the others up for no longer than this, in seconds.
_LONGEST_WAIT = 300
_CELL_ORDER = cells.c.clock, cells.c.stream_id, cells.c.sequence
_MOST_CELLS, _MOST_COUNTS = 256, 4_000_000

#: What is read of a record and its explanation.
EXPLAINED_COLUMNS: tuple[Any, ...] = (
    *records.c["id", "event_id", "bins", "prediction", "inclusion_probability"],
    *explanations.c["attributions", "watched", "scores", "substituted"],
    sa.func.substr(explanations.c.detail, 1, details.HEAD_BYTES, type_=sa.LargeBinary),
    records.c.decision,
)


def to_explained(bundle: Bundle, rows: Sequence[Any], blocks: Sequence[int]) -> ExplainedSample:
    """From rows that start with EXPLAINED_COLUMNS."""
    columns = list(zip(*rows, strict=True)) or [()] * len(EXPLAINED_COLUMNS)
    _, ids, bins, served, probabilities, attributions, watched, scores, substituted = columns[:9]
    width, shape = bundle.output.width, (len(bundle.schema.players), len(bundle.manifest.watched))
    aspects = bundle.reference.sample.summaries.shape[1]
    return ExplainedSample(
        bins=blobs.unpack_rows(bins, (len(bundle.reference.tracks.edges),), "u1"),
        attributions=blobs.unpack_rows(watched if width > 1 else attributions, shape),
        weights=1 / np.array(probabilities, float),
        scores=blobs.unpack_rows(scores, (width,)),
        summaries=np.reshape(
            [details.unpack_head(own) for own in columns[9] if own], (len(rows), aspects)
        ),
        served=blobs.unpack_rows(served, (width,)),
        decisions=np.array(columns[10], int),
        faithful=np.array([names == "[]" for names in substituted], bool),
        ids=np.array(ids, object),
        blocks=np.array(blocks, int),
    )


class WindowStore:
    def __init__(self, model_id: int, bundle: Bundle):
        self._id, self._bundle = model_id, bundle
        self._shape = bundle.reference.distributions.counts.shape
        self._own = cells.c.model_id == model_id

    def load(self, connection: sa.Connection) -> CountHistory:
        history = CountHistory(self._shape)
        stored = sa.select(totals).filter_by(model_id=self._id).order_by(totals.c.block)
        if rows := connection.execute(stored).all():
            history.blocks, history.times = [row.block for row in rows], [row.time for row in rows]
            history.totals = [
                blobs.unpack_counts(r.counts, blobs.TOTAL_COUNTS, self._shape) for r in rows
            ]
            first = max(history.now - SAMPLED_BLOCKS, 0) + 1
            recent = sa.select(*cells.c["stream_id", "sequence", "block"]).where(
                self._own, cells.c.block >= first
            )
            block_of = {(stream, cell): block for stream, cell, block in connection.execute(recent)}
            history.samples.extend(
                self._samples(connection, block_of, range(first, history.now + 1))
            )
        return history

    def next_blocks(
        self, connection: sa.Connection, now: int
    ) -> tuple[list[Block], dict[tuple[int, int], int]]:
        """The blocks that are ready, and the number of the block that each cell goes into."""
        groups: list[list[Any]] = [[]]
        for cell in self._ready_cells(connection):
            groups[-1].append(cell)
            if sum(own.events for own in groups[-1]) >= BLOCK_EVENTS:
                groups.append([])
        groups = groups[:-1][: max(1, _MOST_COUNTS // int(np.prod(self._shape)))]
        numbers = range(now + 1, now + 1 + len(groups))
        block_of = {
            (c.stream_id, c.sequence): n
            for n, own in zip(numbers, groups, strict=True)
            for c in own
        }
        blocks = [
            Block(
                np.sum(
                    [blobs.unpack_counts(c.counts, blobs.CELL_COUNTS, self._shape) for c in own],
                    axis=0,
                ),
                min(cell.earliest for cell in own),
                max(cell.latest for cell in own),
                explained,
            )
            for own, explained in zip(
                groups, self._samples(connection, block_of, numbers), strict=True
            )
        ]
        return blocks, block_of

    def save(
        self,
        connection: sa.Connection,
        history: CountHistory,
        since: int,
        block_of: dict[tuple[int, int], int],
    ) -> None:
        """Store what the history gained after block `since`, and drop what it no longer needs."""
        if not block_of:
            return
        change = (
            cells.update()
            .where(self._own)
            .filter_by(stream_id=sa.bindparam("s"), sequence=sa.bindparam("c"))
        )
        connection.execute(
            change.values(block=sa.bindparam("b"), counts=b""),
            [{"s": stream, "c": cell, "b": block} for (stream, cell), block in block_of.items()],
        )
        # A stream's last cell stays, since the next one takes its number and clock from it.
        later = cells.alias()
        has_next = sa.exists().where(
            later.c.model_id == self._id,
            later.c.stream_id == cells.c.stream_id,
            later.c.sequence > cells.c.sequence,
        )
        connection.execute(
            cells.delete().where(self._own, cells.c.block <= history.now - SAMPLED_BLOCKS, has_next)
        )
        dropped = totals.delete().filter_by(model_id=self._id)
        connection.execute(dropped.where(totals.c.block.not_in(history.blocks)))
        new = [
            {
                "model_id": self._id,
                "block": block,
                "time": at,
                "counts": blobs.pack_counts(counts, blobs.TOTAL_COUNTS),
            }
            for block, at, counts in zip(history.blocks, history.times, history.totals, strict=True)
            if block > since or not since
        ]
        insert_all(connection, totals, new)

    def _ready_cells(self, connection: sa.Connection) -> list[Any]:
        unexplained = sa.exists().where(
            pending.c.model_id == self._id,
            pending.c.stream_id == cells.c.stream_id,
            pending.c.cell == cells.c.sequence,
        )
        waiting = sa.select(cells, unexplained.label("unexplained"))
        waiting = waiting.where(self._own, cells.c.block.is_(None), cells.c.closed)
        found = connection.execute(waiting.order_by(*_CELL_ORDER).limit(_MOST_CELLS)).all()
        clocks, patience = (
            self._active_clocks(connection) if found else [],
            time.time() - _LONGEST_WAIT,
        )
        ready = []
        for cell in found:
            overtakable = (
                clocks and clocks[0] < (cell.clock, cell.stream_id) and cell.stored_at > patience
            )
            if cell.unexplained or overtakable:
                break
            ready.append(cell)
        return ready

    def _active_clocks(self, connection: sa.Connection) -> list[tuple[float, int]]:
        """The slowest first. A stream that has not been read yet may bring anything."""
        clock = sa.select(cells.c.clock).where(self._own, cells.c.stream_id == streams.c.id)
        latest = clock.order_by(cells.c.sequence.desc()).limit(1).scalar_subquery()
        active = sa.select(streams.c.id, streams.c.position, latest).where(
            streams.c.active_until > time.time()
        )
        rows = connection.execute(active)
        return sorted(
            (at or 0.0, id) for id, position, at in rows if at is not None or position == NOWHERE
        )

    def _samples(
        self, connection: sa.Connection, block_of: dict[tuple[int, int], int], numbers: range
    ) -> list[ExplainedSample]:
        query = sa.select(*EXPLAINED_COLUMNS, records.c.cell).where(records.c.model_id == self._id)
        query = query.join_from(records, explanations, records.c.id == explanations.c.record_id)
        found: list[tuple[int, int, int, Any]] = []
        for stream, keys in groupby(sorted(block_of), key=lambda key: key[0]):
            own = [cell for _, cell in keys]
            rows = connection.execute(
                query.where(records.c.stream_id == stream, records.c.cell.between(own[0], own[-1]))
            )
            found += [(block_of[stream, row[-1]], stream, row[0], row) for row in rows]
        found.sort(key=lambda item: item[:3])
        explained = to_explained(
            self._bundle, [item[3] for item in found], [item[0] for item in found]
        )
        bounds = np.searchsorted(explained.blocks, [*numbers, numbers.stop])
        return [explained[start:end] for start, end in pairwise(bounds)]
