"""What the alerts read about messages that were not counted: gaps and nameless rejects."""

from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.heartbeats import NO_MODEL
from skewlight.store.tables import cells, gaps, monitors, streams


@dataclass(frozen=True)
class OffsetGap:
    """Offsets of a Kafka partition that were gone before they were read."""

    source: str
    partition: int
    expected_offset: int
    found_offset: int
    #: The models that have had events from the partition.
    model_ids: frozenset[int]


def latest_gap(transaction: Transaction, found_after: float) -> OffsetGap | None:
    query = sa.select(gaps, streams.c.source, streams.c.part)
    query = query.join_from(gaps, streams, gaps.c.stream_id == streams.c.id)
    query = query.where(gaps.c.found_at > found_after)
    gap = transaction.execute(query.order_by(gaps.c.id.desc()).limit(1)).first()
    if gap is None:
        return None
    readers = sa.select(cells.c.model_id).filter_by(stream_id=gap.stream_id).distinct()
    model_ids = frozenset(transaction.scalars(readers))
    return OffsetGap(gap.source, gap.part, gap.expected, gap.found, model_ids)


@dataclass(frozen=True)
class RejectWindow:
    """The running totals of named messages and of nameless rejects when two spans began."""

    earlier: tuple[int, int] = (0, 0)
    current: tuple[int, int] = (0, 0)
    current_since: float = 0.0


def read_reject_window(transaction: Transaction) -> RejectWindow:
    state = transaction.scalar(sa.select(monitors.c.state).filter_by(model_id=NO_MODEL))
    return msgspec.convert(state, RejectWindow)


def save_reject_window(transaction: Transaction, window: RejectWindow) -> None:
    statement = monitors.update().filter_by(model_id=NO_MODEL)
    transaction.execute(statement.values(state=msgspec.to_builtins(window)))
