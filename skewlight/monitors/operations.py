"""Findings about the pipeline, by the wall clock: silence, backlog, rejects and gaps."""

import time
from typing import Any

from skewlight.monitors import wording
from skewlight.monitors.context import DetectorState
from skewlight.monitors.findings import Finding, Policy, Rank
from skewlight.store.intake_losses import Gap, RejectWindow

#: The kinds that `check_operations` reports.
KINDS = ("silent", "backlog", "rejected")
_JUDGED_MESSAGES = 1_000
_REJECTED_NOTICE = 0.01
_REJECTED_PAGE = 0.1
#: A gap's alert stays open for this many seconds.
GAP_SECONDS = 3_600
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


def check_nameless_rejects(
    named: int, nameless: int, window: RejectWindow, now: float
) -> tuple[Finding | None, RejectWindow]:
    """Judge the rejects that name no known model, and return the window for the next check.

    `nameless` counts all such rejects so far, and `named` counts all other messages.
    """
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
    if is_full or now - window.current_since > _SPAN_SECONDS:
        window = RejectWindow(window.current, (named, nameless), now)
    return finding, window


def gap_finding(gap: Gap) -> Finding:
    summary = (
        f"Offset {gap.expected_offset:,} of {gap.source} partition {gap.partition} was gone when "
        f"it was due; reading went on at {gap.found_offset:,}. The predictions in between are not "
        "audited."
    )
    return _finding("gap", True, summary)
