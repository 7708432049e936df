"""Findings about the pipeline, by the wall clock: silence, backlog, rejects and gaps."""

import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from skewlight.monitors import wording
from skewlight.monitors.context import DetectorState
from skewlight.monitors.findings import Finding, Policy, Rank
from skewlight.store.queue import unclaimed_rejects
from skewlight.store.tables import cells, gaps, streams

#: The kinds that `check_operations` reports.
KINDS = ("silent", "backlog", "rejected")
_JUDGED_MESSAGES = 1_000
_REJECTED_NOTICE = 0.01
_REJECTED_PAGE = 0.1
_GAP_SECONDS = 3_600
#: Rejects that name no model are judged over one to two spans of this many messages or seconds.
_SPAN_MESSAGES = 10_000
_SPAN_SECONDS = 3_600
_NAMELESS_FOR_NOTICE = 100
#: A burst of junk is no emergency. It pages from this many, or if nothing else comes at all.
_NAMELESS_FOR_PAGE = 1_000


def _finding(kind: str, pages: bool, summary: str) -> Finding:
    return Finding(kind, "page" if pages else "notice", Rank.OPERATION, summary)


def check_operations(
    model: Any, policy: Policy, memory: DetectorState, started_at: float, open_kinds: set[str]
) -> list[Finding]:
    """`model` is the model's row. What is open stays so until it is well under its limit."""
    findings = []
    pending = model.sampled - model.explained
    is_stalled = pending >= policy.max_backlog
    if pending >= policy.max_backlog * (0.1 if "backlog" in open_kinds else 0.5):
        state = "has paused" if is_stalled else f"pauses at {policy.max_backlog:,}"
        summary = f"{pending:,} records wait for workers; this model's intake {state}. Add workers."
        findings.append(_finding("backlog", is_stalled, summary))

    quiet_since = model.heard_at if "silent" in open_kinds else max(model.heard_at, started_at)
    is_quiet = policy.silent_after and time.time() - quiet_since > policy.silent_after
    if is_quiet and not is_stalled and not model.deferred:
        last = f"since {wording.moment(model.heard_at)}" if model.events else "yet"
        summary = f"No prediction has been accepted {last}."
        findings.append(_finding("silent", model.events > 0, summary))

    accepted_before, rejected_before = memory.judged or (0, 0)
    accepted = model.events - accepted_before
    rejected = model.rejected - rejected_before
    if accepted + rejected >= _JUDGED_MESSAGES or rejected >= _JUDGED_MESSAGES * _REJECTED_PAGE:
        memory.judged = model.events, model.rejected
        memory.rejected_share = max(rejected, 0) / max(accepted + rejected, 1)
    if memory.rejected_share >= _REJECTED_NOTICE / (4 if "rejected" in open_kinds else 1):
        summary = (
            f"{wording.percent(memory.rejected_share)} of recent messages were set aside. "
            "`skewlight rejects` gives the reasons."
        )
        findings.append(_finding("rejected", memory.rejected_share >= _REJECTED_PAGE, summary))
    return findings


@dataclass(frozen=True)
class RejectWindow:
    """The running totals of named messages and of nameless rejects when two spans began."""

    earlier: tuple[int, int] = (0, 0)
    current: tuple[int, int] = (0, 0)
    current_since: float = 0.0


def check_nameless_rejects(
    connection: sa.Connection, named: int, window: RejectWindow
) -> tuple[Finding | None, RejectWindow]:
    """Judge the rejects that name no known model against `named`, all other messages so far."""
    nameless = unclaimed_rejects(connection)
    recent_nameless = nameless - window.earlier[1]
    share = recent_nameless / max(recent_nameless + named - window.earlier[0], 1)
    finding = None
    if recent_nameless >= _NAMELESS_FOR_NOTICE and share >= _REJECTED_NOTICE:
        is_flood = recent_nameless >= _NAMELESS_FOR_PAGE and share >= _REJECTED_PAGE
        summary = (
            f"{wording.percent(share)} of recent messages name no known model, and were set "
            "aside. `skewlight rejects` gives the reasons."
        )
        finding = _finding("rejected", is_flood or named == window.earlier[0], summary)
    is_full = named + nameless - sum(window.current) >= _SPAN_MESSAGES
    if is_full or time.time() - window.current_since > _SPAN_SECONDS:
        window = RejectWindow(window.current, (named, nameless), time.time())
    return finding, window


def latest_gap(connection: sa.Connection) -> tuple[Finding, set[int]] | None:
    """The last hour's newest gap, and the models that have had events from its stream."""
    recent = sa.select(gaps, streams.c.source, streams.c.part)
    recent = recent.join_from(gaps, streams, gaps.c.stream_id == streams.c.id)
    recent = recent.where(gaps.c.found_at > time.time() - _GAP_SECONDS)
    gap = connection.execute(recent.order_by(gaps.c.id.desc()).limit(1)).first()
    if gap is None:
        return None
    summary = (
        f"Offset {gap.expected:,} of {gap.source} partition {gap.part} was gone when it was due; "
        f"reading went on at {gap.found:,}. The predictions in between are not audited."
    )
    readers = sa.select(cells.c.model_id).filter_by(stream_id=gap.stream_id).distinct()
    return _finding("gap", True, summary), set(connection.scalars(readers))
