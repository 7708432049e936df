"""The reconciliation: a signed report that accounts for every flagged event of a period.

Consumers count the events that they flag for the log. The report compares that count with what
became of the events. It is balanced if no event is left over.
"""

import math
from collections import Counter
from typing import Any

import msgspec

from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.proofs import notarise
from skewlight.audit.sealing.verification import count_problems
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time, parse_time
from skewlight.store.database import Database, Transaction
from skewlight.store.model_facts import ModelFacts, model_facts
from skewlight.store.queue import HOUR
from skewlight.store.reconciliation import EventCounts, all_rejects, count_events, gaps_found_since

#: The ways in which a flagged event can have ended.
OUTCOMES = ("recorded", "pending", "erased", "repeated", "suppressed", "set_aside")
#: These stand for the open ends of a period. They are seconds since 1970, beyond any real time.
_EARLIEST = -(10**12)
_LATEST = 10**12
#: The report is stored in one entry of the log, so its list of gaps is limited.
_MOST_GAPS = 1_000


class _MessageTime(msgspec.Struct):
    time: str | float


def signed_reconciliation(
    database: Database, keys: Keys, actor: str, since: float | None, until: float | None
) -> dict[str, Any]:
    """Make the report, append it to the log, and return it with the proof of its seal."""
    report = reconcile(database, since, until)
    # The counts come from the tables, so they can be trusted only if the tables match the seals.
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
    """Return the unsigned report. The period is widened to whole hours, as consumers count them."""
    start = _EARLIEST if since is None else math.floor(since / HOUR) * HOUR
    end = _LATEST if until is None else math.ceil(until / HOUR) * HOUR
    if start >= end:
        raise SkewlightError("The period ends before it begins.")
    with database.read() as transaction:
        rejects_by_model = _count_rejects(transaction, start, end)
        summaries = [
            _model_summary(
                model, count_events(transaction, model_id, start, end), rejects_by_model[model_id]
            )
            for model_id, model in sorted(model_facts(transaction).items())
        ]
        # A gap is a run of messages that the source lost. Their times are unknown, so every gap
        # that was noticed after the period began is listed.
        gaps = [
            gap._asdict() | {"found_at": format_time(gap.found_at)}
            for gap in gaps_found_since(transaction, start, _MOST_GAPS)
        ]
    return {
        "since": None if since is None else format_time(start),
        "until": None if until is None else format_time(end),
        "balanced": not any(summary["unaccounted"] for summary in summaries),
        "models": summaries,
        "rejects_without_model": rejects_by_model[None],
        "gaps": gaps,
    }


def _model_summary(model: ModelFacts, counts: EventCounts, rejects: int) -> dict[str, Any]:
    count_by_name = counts._asdict()
    return {
        "model": model.name,
        "version": model.version,
        **count_by_name,
        "unaccounted": counts.flagged - sum(count_by_name[name] for name in OUTCOMES),
        "rejects": rejects,
    }


def _count_rejects(transaction: Transaction, start: float, end: float) -> Counter[int | None]:
    """Count the period's rejected messages by model id.

    A message counts at its own time if that can be read, and otherwise at its rejection.
    """
    counts = Counter[int | None]()
    for model_id, payload, rejected_at, message_count in all_rejects(transaction):
        try:
            time = parse_time(msgspec.json.decode(payload, type=_MessageTime).time)
        except (ValueError, OverflowError, RecursionError):
            time = rejected_at
        if start <= time < end:
            counts[model_id] += message_count
    return counts
