"""Each model's counters and health, read without its bundle."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.audit.database import Database, among, tuples
from skewlight.audit.queue import unclaimed_rejects
from skewlight.audit.tables import (
    alerts,
    entries,
    explanations,
    gaps,
    models,
    monitors,
    rejects,
    snapshots,
    streams,
    unsealed,
)
from skewlight.schema.times import format_time

_MOST_POINTS, _FEWEST_POINTS, _MOST_FIGURES = 120, 24, 12_000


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


class _Figures(msgspec.Struct):
    skew: dict[str, float]
    influence: dict[str, float]
    rare_rate: float
    output_shift: float


def read_history(
    connection: sa.Connection,
    model_id: int,
    players: Sequence[str],
    since: float | None,
    until: float | None,
) -> dict[str, Any]:
    """Snapshots spread evenly over a period; fewer of them for a model with many features."""
    own = sa.select(*snapshots.c["time", "block"]).filter_by(model_id=model_id)
    own = own if since is None else own.where(snapshots.c.time >= since)
    own = own if until is None else own.where(snapshots.c.time <= until)
    stored = sorted(tuples(connection, own))
    most = min(_MOST_POINTS, max(_FEWEST_POINTS, _MOST_FIGURES // len(players)))
    if len(stored) > most:
        step = (stored[-1][0] - stored[0][0]) / (most - 1) or 1
        stored = list(
            {round((time - stored[0][0]) / step): (time, b) for time, b in stored}.values()
        )
    query = sa.select(snapshots.c.time, sa.cast(snapshots.c.figures, sa.Text))
    query = query.filter_by(model_id=model_id).order_by("time")
    rows = tuples(
        connection, query.where(among(connection, snapshots.c.block, [b for _, b in stored]))
    )
    found = [msgspec.json.decode(text, type=_Figures) for _, text in rows]
    return {
        "times": [time for time, _ in rows],
        "skew": {name: [own.skew[name] for own in found] for name in players},
        "influence": {name: [own.influence[name] for own in found] for name in players},
        "rare_rate": [own.rare_rate for own in found],
        "output_shift": [own.output_shift for own in found],
    }


def read_sealing(connection: sa.Connection) -> dict[str, float]:
    """How much waits to be sealed, and for how many seconds the oldest has."""
    member, count = unsealed.c.member, sa.select(sa.func.count()).select_from(unsealed)
    first = sa.select(sa.func.min(member)).where(member > 0).scalar_subquery()
    last = sa.select(-sa.func.max(member)).where(member < 0).scalar_subquery()
    now, times = (
        time.time(),
        [
            connection.scalar(sa.select(explanations.c.explained_at).filter_by(record_id=first)),
            connection.scalar(sa.select(entries.c.made_at).filter_by(id=last)),
        ],
    )
    age = now - min(own or now for own in times)
    return {"unsealed": connection.scalar(count) or 0, "unsealed_seconds": max(age, 0)}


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
                "cut": row.cut,
                "messages": row.messages,
            }
        if most or not rows:
            return
        after = rows[-1].id
