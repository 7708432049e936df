"""Each model's counters and health, read without its bundle."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from skewlight.audit.database import Database
from skewlight.audit.queue import unclaimed_rejects
from skewlight.audit.tables import alerts, gaps, models, monitors, rejects, snapshots, streams
from skewlight.schema.times import format_time


def read_status(database: Database) -> list[dict[str, Any]]:
    with database.read() as connection:
        joined = models.join(monitors, monitors.c.model_id == models.c.id)
        query = sa.select(models, monitors.c.performance).select_from(joined)
        rows = connection.execute(query.order_by(models.c.id)).all()
        lost = sa.select(sa.func.sum(gaps.c.found - gaps.c.expected)).where(
            gaps.c.found > gaps.c.expected
        )
        shared = {
            "rejected_without_model": unclaimed_rejects(connection),
            "lost_offsets": int(connection.scalar(lost) or 0),
        }
        return [_status(connection, row) | shared for row in rows]


def _status(connection: sa.Connection, model: Any) -> dict[str, Any]:
    unresolved = (
        sa.select(alerts.c.severity)
        .filter_by(model_id=model.id)
        .where(alerts.c.state != "resolved")
    )
    severities = connection.scalars(unresolved).all()
    latest = sa.select(snapshots.c.figures).filter_by(model_id=model.id)
    figures = connection.scalar(latest.order_by(snapshots.c.block.desc()).limit(1))
    quiet = "healthy" if figures else "too-little-data"
    return {
        "model": model.name,
        "version": model.version,
        "stage": model.stage,
        "health": "page" if "page" in severities else "notice" if severities else quiet,
        "events": model.events,
        "rejected": model.rejected,
        "sampled": model.sampled,
        "explained": model.explained,
        "pending": model.sampled - model.explained,
        "pages": severities.count("page"),
        "notices": severities.count("notice"),
        "window": figures,
        "performance": model.performance,
        "bundle_digest": model.digest,
    }


def read_rejects(
    database: Database, after: int = 0, most: int | None = None
) -> Iterator[dict[str, Any]]:
    """Set-aside messages, oldest first. `payload` is bytes."""
    query = (
        sa.select(rejects, models.c.name, models.c.version, streams.c.source, streams.c.part)
        .outerjoin(models, models.c.id == rejects.c.model_id)
        .join(streams, streams.c.id == rejects.c.stream_id)
        .order_by(rejects.c.id)
        .limit(most or 500)
    )
    while True:
        with database.read() as connection:
            rows = connection.execute(query.where(rejects.c.id > after)).all()
        for row in rows:
            yield {
                "number": row.id,
                "model": row.name,
                "version": row.version,
                "source": row.source,
                "partition": row.part,
                "position": row.position,
                "reason": row.reason,
                "rejected_at": format_time(row.rejected_at),
                "payload": row.payload,
            }
        if most or not rows:
            return
        after = rows[-1].id
