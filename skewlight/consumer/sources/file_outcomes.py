"""Telling whether a run got anything out of its files."""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa

from skewlight.consumer.sources.files import LineSource
from skewlight.store.database import Database
from skewlight.store.rejects import original_reason
from skewlight.store.tables import cells, halves, labels, models, rejects


def describe_fruitless_files(database: Database, files: Sequence[LineSource]) -> list[str]:
    """A sentence for each file that had new lines, none of which could be used."""
    with database.read() as connection:
        descriptions = [_describe(connection, file) for file in files if file.new_messages]
    return [description for description in descriptions if description]


def _describe(connection: sa.Connection, file: LineSource) -> str | None:
    counted = sa.exists().where(
        cells.c.stream_id == file.stream_id, cells.c.stored_at >= file.opened_at
    )
    if connection.scalar(sa.select(counted)):
        return None
    by_reason = (
        sa.select(rejects.c.reason, sa.func.sum(rejects.c.messages))
        .where(rejects.c.stream_id == file.stream_id, rejects.c.rejected_at >= file.opened_at)
        .group_by(rejects.c.reason)
        .order_by(rejects.c.reason)
    )
    reasons = Counter[str]()
    for reason, messages in connection.execute(by_reason):
        reasons[original_reason(reason)] += messages
    if reasons.total() < file.new_messages and _took_anything_since(connection, file.opened_at):
        return None
    lines = "its new line" if file.new_messages == 1 else f"{file.new_messages:,} new lines"
    summary = f"{file.name} gave no event or label from {lines}."
    if not reasons:
        return f"{summary} Check the model's name, --input-format and --ignore-other-models."
    [(reason, _)] = reasons.most_common(1)
    return f"{summary} The commonest reason: {reason} `skewlight rejects` lists them all."


def _took_anything_since(connection: sa.Connection, since: float) -> bool:
    """A file may rightly hold only labels, or only requests whose responses are in another."""
    times = (models.c.last_event_at, labels.c.received_at, halves.c.received_at)
    return any(connection.scalar(sa.select(sa.exists().where(time >= since))) for time in times)
