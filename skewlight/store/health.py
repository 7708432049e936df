"""What keeps a model from being watched right now. It is read without any bundle."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from skewlight.schema.failures import (
    BUNDLE_MISSING,
    BUNDLE_OUTDATED,
    LEDGER_STUCK,
    MODEL_FAILING,
    STALE,
    UNSEALED,
)
from skewlight.schema.times import format_time
from skewlight.stats.constants import BLOCK_EVENTS
from skewlight.store import heartbeats, tables
from skewlight.store.database import clock_of
from skewlight.store.model_progress import ModelProgress

NO_WORKER = "no-worker"
NO_CONSUMER = "no-consumer"

#: How many seconds a problem of each kind lasts before it raises an alert. An absent role gets
#: time for a restart; an absent consumer gets most, since Kafka keeps the events meanwhile.
ALERT_DELAYS = {
    BUNDLE_MISSING: 10.0,
    BUNDLE_OUTDATED: 0.0,
    MODEL_FAILING: 10.0,
    UNSEALED: 10.0,
    STALE: 50.0,
    LEDGER_STUCK: 60.0,
    NO_WORKER: 50.0,
    NO_CONSUMER: 300.0,
}
#: The judgement of a finished file counts as current for this many seconds.
FINISHED_RUN_LASTS = 900.0
#: Counted events may wait five minutes for a slow partition. Twice that means a late monitor.
_LONGEST_UNJUDGED = 600.0
_LONGEST_UNSEALED = 60.0


@dataclass(frozen=True)
class Problem:
    kind: str
    cause: str
    since: float
    #: False where nothing has gone wrong, as when a run on a file ended some time ago.
    needs_attention: bool = True
    #: Whether it is about a role, and so is one problem however many models it affects.
    is_shared: bool = False


@dataclass(frozen=True)
class ModelHealth:
    #: When a monitor last finished a round for this model.
    judged_at: float | None
    problems: list[Problem]


def read_health(
    connection: sa.Connection, models: Sequence[ModelProgress]
) -> dict[int, ModelHealth]:
    """Return the health of these models, by id."""
    now = clock_of(connection).now()
    beats: dict[tuple[int, str], list[Any]] = defaultdict(list)
    for beat in connection.execute(sa.select(tables.heartbeats).order_by("beat_at")):
        beats[beat.model_id, beat.role].append(beat)
    sealing = _sealing_problem(connection, beats[heartbeats.NO_MODEL, "sealer"], now)
    overdue = _overdue_since(connection, now)
    health = {}
    for model in models:
        rounds = [beat.succeeded_at for beat in beats[model.id, "monitor"] if beat.succeeded_at]
        judged_at = max(rounds, default=None)
        worker = _worker_problem(model, beats[model.id, "worker"], now)
        candidates = [
            _monitor_problem(model, beats[model.id, "monitor"], judged_at, now),
            _lateness_problem(overdue.get(model.id)),
            worker,
            _consumer_problem(beats[model.id, "consumer"], now),
            sealing,
            _reported_problem(beats[heartbeats.NO_MODEL, "ledger"], now),
        ]
        if model.stage == "retired":
            # Nothing is judged any more, but its last records are still owed an explanation.
            candidates = [worker] if model.sampled > model.explained else []
        by_kind = {problem.kind: problem for problem in reversed(candidates) if problem}
        health[model.id] = ModelHealth(judged_at, list(reversed(by_kind.values())))
    return health


def read_sealing(connection: sa.Connection) -> dict[str, float]:
    """How much waits to be sealed, and for how many seconds the oldest has."""
    member = tables.unsealed.c.member
    first_record = sa.select(sa.func.min(member)).where(member > 0).scalar_subquery()
    first_entry = sa.select(-sa.func.max(member)).where(member < 0).scalar_subquery()
    stored_at = [
        sa.select(tables.explanations.c.explained_at).filter_by(record_id=first_record),
        sa.select(tables.entries.c.made_at).filter_by(id=first_entry),
    ]
    now = clock_of(connection).now()
    oldest = min(connection.scalar(query) or now for query in stored_at)
    count = connection.scalar(sa.select(sa.func.count()).select_from(tables.unsealed))
    return {"unsealed": count or 0, "unsealed_seconds": max(now - oldest, 0)}


def _alive(beats: Sequence[Any], now: float) -> list[Any]:
    heard_after = now - heartbeats.DEAD_AFTER
    return [beat for beat in beats if beat.state == "running" and beat.beat_at > heard_after]


def _reported_problem(beats: Sequence[Any], now: float) -> Problem | None:
    """One working replica is enough. With none alive, the last one's failure still stands."""
    witnesses = _alive(beats, now) or beats[-1:]
    if not witnesses or not all(beat.failure_kind for beat in witnesses):
        return None
    first = min(witnesses, key=lambda beat: beat.failing_since)
    is_shared = first.model_id == heartbeats.NO_MODEL
    return Problem(first.failure_kind, first.failure_cause, first.failing_since, True, is_shared)


def _was_cut_off(beats: Sequence[Any]) -> bool:
    return bool(beats) and beats[-1].state != "finished"


def _absence(kind: str, role: str, since: float, consequence: str) -> Problem:
    cause = f"No {role} is running, so {consequence}. Start `skewlight run --role {role}`."
    return Problem(kind, cause, since, is_shared=True)


def _monitor_problem(
    model: ModelProgress, beats: Sequence[Any], judged_at: float | None, now: float
) -> Problem | None:
    if (reported := _reported_problem(beats, now)) or _alive(beats, now):
        return reported
    last_heard = beats[-1].beat_at if beats else model.heard_at
    last_event_at = model.last_event_at or 0
    has_new_events = last_event_at > max(judged_at or 0, now - FINISHED_RUN_LASTS)
    if _was_cut_off(beats) or has_new_events:
        return _absence(STALE, "monitor", last_heard if beats else 0, "nothing is judged")
    if judged_at is None:
        return Problem(STALE, "No monitor has judged this model.", last_heard, False)
    if now - judged_at < FINISHED_RUN_LASTS and last_event_at <= judged_at:
        return None
    cause = f"The last run ended at {_moment(judged_at)}. Nothing has been judged since."
    return Problem(STALE, cause, judged_at, False)


def _worker_problem(model: ModelProgress, beats: Sequence[Any], now: float) -> Problem | None:
    if (reported := _reported_problem(beats, now)) or _alive(beats, now):
        return reported
    if _was_cut_off(beats) or model.sampled > model.explained:
        last_heard = beats[-1].beat_at if beats else 0
        return _absence(NO_WORKER, "worker", last_heard, "nothing is explained")
    return None


def _consumer_problem(beats: Sequence[Any], now: float) -> Problem | None:
    if (reported := _reported_problem(beats, now)) or _alive(beats, now):
        return reported
    if _was_cut_off(beats):
        return _absence(NO_CONSUMER, "consumer", beats[-1].beat_at, "no events are read")
    return None


def _sealing_problem(connection: sa.Connection, beats: Sequence[Any], now: float) -> Problem | None:
    if reported := _reported_problem(beats, now):
        return reported
    waited = read_sealing(connection)["unsealed_seconds"]
    # Without a sealer there is no monitor, which is a problem of its own.
    if waited < _LONGEST_UNSEALED or not _alive(beats, now):
        return None
    cause = f"Records have waited {waited // 60:.0f} minutes to be sealed."
    return Problem(UNSEALED, cause, now - waited + _LONGEST_UNSEALED, is_shared=True)


def _overdue_since(connection: sa.Connection, now: float) -> dict[int, float]:
    """For each model with a whole block that the monitor is late for, when it was counted."""
    cells = tables.cells
    is_overdue = cells.c.stored_at < now - _LONGEST_UNJUDGED
    query = (
        sa.select(cells.c.model_id, sa.func.min(cells.c.stored_at))
        .where(cells.c.block.is_(None), cells.c.closed, is_overdue)
        .group_by(cells.c.model_id)
        .having(sa.func.sum(cells.c.events) >= BLOCK_EVENTS)
    )
    return dict(connection.execute(query).all())


def _lateness_problem(counted_at: float | None) -> Problem | None:
    if counted_at is None:
        return None
    cause = (
        f"Events that came at {_moment(counted_at)} are not judged yet. The monitor is too slow "
        "for this traffic."
    )
    return Problem(STALE, cause, counted_at + _LONGEST_UNJUDGED)


def _moment(seconds: float) -> str:
    return format_time(seconds)[:16].replace("T", " ") + " UTC"
