"""Accounting for every flagged event of a period, in a signed report."""

import math
from collections import Counter
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.proofs import notarise
from skewlight.audit.sealing.verification import count_problems
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import format_time, parse_time
from skewlight.store.database import Database
from skewlight.store.queue import HOUR
from skewlight.store.tables import erased, gaps, hours, models, pending, records, rejects, streams

#: The ways in which a flagged event can have ended.
OUTCOMES = ("recorded", "pending", "erased", "repeated", "suppressed", "set_aside")
_EARLIEST, _LATEST = -(10**12), 10**12
_MOST_GAPS = 1_000


class _Timed(msgspec.Struct):
    time: str | float


def signed_reconciliation(
    database: Database, keys: Keys, actor: str, since: float | None, until: float | None
) -> dict[str, Any]:
    report = reconcile(database, since, until)
    # Records and erasures are counted in their tables, so those must be as they were sealed.
    report["log_problems"] = count_problems(database)
    report["balanced"] = report["balanced"] and not report["log_problems"]
    facts = {"reconciliation": report}
    _, proof = notarise(database, keys, "reconciliation", actor, facts)
    if proof is None:
        raise SkewlightError(
            "The reconciliation cannot be signed: no monitor is sealing, and the key in "
            f"{keys.folder} is missing or does not fit. Start a monitor, or give --keys."
        )
    return facts | {"seal": msgspec.to_builtins(proof)}


def reconcile(database: Database, since: float | None, until: float | None) -> dict[str, Any]:
    """The consumers count by the hour, so the period is widened to whole hours."""
    start = _EARLIEST if since is None else math.floor(since / HOUR) * HOUR
    end = _LATEST if until is None else math.ceil(until / HOUR) * HOUR
    if start >= end:
        raise SkewlightError("The period ends before it begins.")
    with database.read() as connection:
        refused = _rejects(connection, start, end)
        lines = [
            _of_model(connection, model, start, end) | {"rejects": refused[model.id]}
            for model in connection.execute(sa.select(models).order_by("id")).all()
        ]
        lost = sa.select(*streams.c["source", "part"], *gaps.c["expected", "found", "found_at"])
        lost = lost.join_from(gaps, streams, streams.c.id == gaps.c.stream_id)
        # A gap's events were never seen, so any gap found since the period began may be in it.
        lost = lost.where(gaps.c.found_at >= start).order_by(gaps.c.id).limit(_MOST_GAPS)
        missed = [
            {"source": source, "partition": part, "expected": expected, "found": found}
            | {"found_at": format_time(at)}
            for source, part, expected, found, at in connection.execute(lost)
        ]
    return {
        "since": None if since is None else format_time(start),
        "until": None if until is None else format_time(end),
        "balanced": not any(line["unaccounted"] for line in lines),
        "models": lines,
        "rejects_without_model": refused[None],
        "gaps": missed,
    }


def _of_model(connection: sa.Connection, model: Any, start: float, end: float) -> dict[str, Any]:
    def flagged_in(table: sa.Table, *more: sa.ColumnElement[bool]) -> int:
        query = sa.select(sa.func.count()).select_from(table).filter_by(model_id=model.id)
        query = query.where(table.c.reason == "rare", table.c.time >= start, table.c.time < end)
        return connection.scalar(query.where(*more)) or 0

    sums = [sa.func.sum(c).label(c.name) for c in hours.c if not c.primary_key]
    counted = sa.select(*sums).where(hours.c.model_id == model.id)
    counted = counted.where(hours.c.hour >= start // HOUR, hours.c.hour < end // HOUR)
    counts = {k: int(n or 0) for k, n in connection.execute(counted).mappings().one().items()}
    counts["pending"] = flagged_in(records, records.c.id.in_(sa.select(pending.c.record_id)))
    counts |= {"recorded": flagged_in(records) - counts["pending"], "erased": flagged_in(erased)}
    unaccounted = counts["flagged"] - sum(counts[name] for name in OUTCOMES)
    ordered = {name: counts[name] for name in ("events", "flagged", *OUTCOMES)}
    return {"model": model.name, "version": model.version, **ordered, "unaccounted": unaccounted}


def _rejects(connection: sa.Connection, start: float, end: float) -> Counter[int | None]:
    """By a message's own time where that can be read, and else by when it was set aside."""
    counts = Counter[int | None]()
    query = sa.select(*rejects.c["model_id", "payload", "rejected_at", "messages"])
    for model_id, payload, time, messages in connection.execute(
        query.execution_options(yield_per=500)
    ):
        try:
            own = parse_time(msgspec.json.decode(payload, type=_Timed).time)
        except (ValueError, OverflowError, RecursionError):
            own = time
        counts[model_id] += messages * (start <= own < end)
    return counts
