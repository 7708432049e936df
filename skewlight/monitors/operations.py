"""Findings about the pipeline, by the wall clock: silence, backlog, rejects and gaps."""

import time
from typing import Any

import sqlalchemy as sa

from skewlight.audit.queue import unclaimed_rejects
from skewlight.audit.tables import gaps, streams
from skewlight.monitors import wording
from skewlight.monitors.context import Memory
from skewlight.monitors.findings import Finding, Policy, Rank

KINDS = ("silent", "backlog", "rejected", "gap")
_JUDGED_MESSAGES = 1_000
_REJECTED_NOTICE, _REJECTED_PAGE = 0.01, 0.1
_GAP_SECONDS = 3_600


def check_operations(
    connection: sa.Connection,
    model: Any,
    policy: Policy,
    memory: Memory,
    started_at: float,
    open_kinds: set[str],
) -> list[Finding]:
    """`model` is the model's row. What is open stays so until it is well under its limit."""
    findings, now = [], time.time()

    def add(kind: str, pages: bool, summary: str) -> None:
        findings.append(Finding(kind, "page" if pages else "notice", Rank.OPERATION, summary))

    waiting = model.sampled - model.explained
    if waiting >= policy.max_backlog * (0.1 if "backlog" in open_kinds else 0.5):
        paused = waiting >= policy.max_backlog
        state = "has paused" if paused else f"pauses at {policy.max_backlog:,}"
        add(
            "backlog", paused, f"{waiting:,} records wait for workers; intake {state}. Add workers."
        )

    quiet_since = model.heard_at if "silent" in open_kinds else max(model.heard_at, started_at)
    if (
        policy.silent_after
        and now - quiet_since > policy.silent_after
        and waiting < policy.max_backlog
    ):
        last = f"since {wording.moment(model.heard_at)}" if model.events else "yet"
        add("silent", model.events > 0, f"No prediction has been accepted {last}.")

    # A message that names no known model may have been meant for this one.
    all_rejected = model.rejected + unclaimed_rejects(connection)
    if memory.judged is None:
        memory.judged = 0, all_rejected - model.rejected
    accepted, rejected = model.events - memory.judged[0], all_rejected - memory.judged[1]
    if accepted + rejected >= _JUDGED_MESSAGES or rejected >= _JUDGED_MESSAGES * _REJECTED_PAGE:
        memory.judged = model.events, all_rejected
        memory.rejected_share = max(rejected, 0) / max(accepted + rejected, 1)
    if memory.rejected_share >= _REJECTED_NOTICE / (4 if "rejected" in open_kinds else 1):
        add(
            "rejected",
            memory.rejected_share >= _REJECTED_PAGE,
            f"{wording.percent(memory.rejected_share)} of recent messages were set aside. "
            "`skewlight rejects` gives the reasons.",
        )

    recent = sa.select(gaps, streams.c.source, streams.c.part).where(
        gaps.c.found_at > now - _GAP_SECONDS
    )
    recent = recent.join_from(gaps, streams, gaps.c.stream_id == streams.c.id).order_by(
        gaps.c.id.desc()
    )
    if gap := connection.execute(recent.limit(1)).first():
        add(
            "gap",
            True,
            f"Offset {gap.expected:,} of {gap.source} partition {gap.part} was gone when it was "
            "due; "
            f"reading went on at {gap.found:,}. The predictions in between are not audited.",
        )
    return findings
