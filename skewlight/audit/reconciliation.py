"""Accounting for every flagged event of a period, in a signed report."""

import math
from collections import Counter
from typing import Any

import msgspec

from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.proofs import notarise
from skewlight.audit.sealing.verification import count_problems
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import format_time, parse_time
from skewlight.store.database import Database, Transaction
from skewlight.store.model_facts import ModelFacts, model_facts
from skewlight.store.queue import HOUR
from skewlight.store.reconciliation import EventCounts, all_rejects, count_events, gaps_found_since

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
    with database.read() as transaction:
        refused = _rejects(transaction, start, end)
        lines = [
            _model_line(model, count_events(transaction, model_id, start, end), refused[model_id])
            for model_id, model in sorted(model_facts(transaction).items())
        ]
        # A gap's events were never seen, so any gap found since the period began may be in it.
        missed = [
            gap._asdict() | {"found_at": format_time(gap.found_at)}
            for gap in gaps_found_since(transaction, start, _MOST_GAPS)
        ]
    return {
        "since": None if since is None else format_time(start),
        "until": None if until is None else format_time(end),
        "balanced": not any(line["unaccounted"] for line in lines),
        "models": lines,
        "rejects_without_model": refused[None],
        "gaps": missed,
    }


def _model_line(model: ModelFacts, counts: EventCounts, rejects: int) -> dict[str, Any]:
    count_by_name = counts._asdict()
    return {
        "model": model.name,
        "version": model.version,
        **count_by_name,
        "unaccounted": counts.flagged - sum(count_by_name[name] for name in OUTCOMES),
        "rejects": rejects,
    }


def _rejects(transaction: Transaction, start: float, end: float) -> Counter[int | None]:
    """By a message's own time where that can be read, and else by when it was set aside."""
    counts = Counter[int | None]()
    for model_id, payload, time, messages in all_rejects(transaction):
        try:
            own = parse_time(msgspec.json.decode(payload, type=_Timed).time)
        except (ValueError, OverflowError, RecursionError):
            own = time
        counts[model_id] += messages * (start <= own < end)
    return counts
