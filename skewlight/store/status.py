"""Each model's counters and health, read without its bundle."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.schema.failures import STALE
from skewlight.schema.times import format_time
from skewlight.store import model_progress, quality
from skewlight.store.database import Database
from skewlight.store.health import ALERT_DELAYS, ModelHealth, read_health
from skewlight.store.model_progress import ModelProgress
from skewlight.store.queue import unclaimed_rejects
from skewlight.store.sql import among, tuples
from skewlight.store.tables import alerts, gaps, models, monitors, rejects, snapshots, streams

#: A chart has at most this many points. With many features it has fewer, to bound the page's size.
_MOST_POINTS = 120
_FEWEST_POINTS = 24
_MOST_FIGURES = 12_000


def read_status(database: Database) -> list[dict[str, Any]]:
    """For each version of each model, what `skewlight status --json` prints."""
    with database.read() as connection:
        rows = model_progress.read_all(connection)
        lost = sa.select(sa.func.sum(gaps.c.found - gaps.c.expected)).where(
            gaps.c.found > gaps.c.expected
        )
        shared = {
            "rejected_without_model": unclaimed_rejects(connection),
            "lost_offsets": int(connection.scalar(lost) or 0),
        }
        health = read_health(connection, rows)
        return [_status(connection, row, health[row.id]) | shared for row in rows]


def _verdict(unresolved: Sequence[Any], health: ModelHealth, has_window: bool) -> str:
    """The model's health in one word. A page about a problem still gives stale or degraded."""
    problem_kinds = {problem.kind for problem in health.problems}
    severities = {
        alert.severity for alert in unresolved if alert.body["head"]["kind"] not in ALERT_DELAYS
    }
    if "page" in severities:
        return "page"
    if problem_kinds:
        return "stale" if STALE in problem_kinds else "degraded"
    if severities:
        return "notice"
    return "healthy" if has_window else "too-little-data"


def _status(connection: sa.Connection, model: ModelProgress, health: ModelHealth) -> dict[str, Any]:
    query = sa.select(*alerts.c["severity", "body"]).filter_by(model_id=model.id)
    unresolved = connection.execute(query.where(alerts.c.state != "resolved")).all()
    severities = [alert.severity for alert in unresolved]
    performance = sa.select(monitors.c.performance).filter_by(model_id=model.id)
    figures = read_window(connection, model.id)
    traffic = sa.select(monitors.c.traffic).filter_by(model_id=model.id)
    return {
        "model": model.name,
        "version": model.version,
        "stage": model.stage,
        "health": _verdict(unresolved, health, figures is not None),
        "problems": [{"kind": problem.kind, "cause": problem.cause} for problem in health.problems],
        "last_event": model.last_event_at and format_time(model.last_event_at),
        "last_judged": health.judged_at and format_time(health.judged_at),
        "events": model.events,
        "rejected": model.rejected,
        "sampled": model.sampled,
        "explained": model.explained,
        "pending": model.sampled - model.explained,
        "deferred": model.deferred,
        "repeated": model.repeated,
        "suppressed": model.suppressed,
        "old": (connection.scalar(traffic) or {}).get("old_events", 0),
        "pages": severities.count("page"),
        "notices": severities.count("notice"),
        "window": figures,
        "performance": connection.scalar(performance),
        "quality": quality.read_latest(connection, model.id) or [],
        "bundle_digest": model.digest,
    }


def read_window(
    connection: sa.Connection, model_id: int, until: float | None = None
) -> dict[str, Any] | None:
    """The figures of a model's latest snapshot, or of the last one up to a time."""
    query = sa.select(snapshots.c.figures).filter_by(model_id=model_id)
    if until is not None:
        query = query.where(snapshots.c.time <= until)
    return connection.scalar(query.order_by(snapshots.c.block.desc()).limit(1))


class _Figures(msgspec.Struct):
    events_seen: int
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
    in_period = sa.select(*snapshots.c["time", "block"]).filter_by(model_id=model_id)
    if since is not None:
        in_period = in_period.where(snapshots.c.time >= since)
    if until is not None:
        in_period = in_period.where(snapshots.c.time <= until)
    most = min(_MOST_POINTS, max(_FEWEST_POINTS, _MOST_FIGURES // len(players)))
    blocks = _evenly_spread(sorted(tuples(connection, in_period)), most)
    query = sa.select(snapshots.c.time, sa.cast(snapshots.c.figures, sa.Text))
    query = query.filter_by(model_id=model_id).order_by("time", "block")
    rows = tuples(connection, query.where(among(connection, snapshots.c.block, blocks)))
    points = [msgspec.json.decode(text, type=_Figures) for _, text in rows]
    return {
        "times": [time for time, _ in rows],
        "events": [point.events_seen for point in points],
        "skew": {name: [point.skew[name] for point in points] for name in players},
        "influence": {name: [point.influence[name] for point in points] for name in players},
        "rare_rate": [point.rare_rate for point in points],
        "output_shift": [point.output_shift for point in points],
    }


def _evenly_spread(timed_blocks: list[tuple[Any, ...]], most: int) -> list[int]:
    """From pairs of a time and a block, in order: the last block in each of `most` equal spans."""
    if len(timed_blocks) <= most:
        return [block for _, block in timed_blocks]
    first_time = timed_blocks[0][0]
    span = (timed_blocks[-1][0] - first_time) / (most - 1)
    if not span:
        return [block for _, block in timed_blocks[:: -math.ceil(len(timed_blocks) / most)]]
    return list({round((time - first_time) / span): block for time, block in timed_blocks}.values())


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
