"""Findings about the pipeline, by the wall clock: silence, backlog, rejects and gaps."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from skewlight.monitors import constants, wording
from skewlight.monitors.findings import Finding, Policy, Rank
from skewlight.monitors.state import DetectorState
from skewlight.store.intake_losses import OffsetGap, RejectWindow
from skewlight.store.model_progress import ModelProgress

#: The kinds that `check_operations` reports.
KINDS = ("silent", "backlog", "rejected")


class Silence(NamedTuple):
    #: When the monitor started, and when the last event came that was not old.
    watched_since: float
    heard_at: float | None
    #: Whether blocks still come, so that the monitor may not have got to the last event yet.
    is_catching_up: bool
    #: Gives the seconds for which this model's traffic may pause now.
    longest_usual_pause: Callable[[], float]


def _finding(kind: str, pages: bool, summary: str) -> Finding:
    return Finding(kind, "page" if pages else "notice", Rank.OPERATION, summary)


def check_operations(
    model: ModelProgress,
    policy: Policy,
    state: DetectorState,
    silence: Silence,
    open_kinds: set[str],
    now: float,
) -> tuple[list[Finding], DetectorState]:
    """Return the findings and the next state. What is open stays so until well under its limit."""
    findings = []
    pending = model.sampled - model.explained
    is_open = "backlog" in open_kinds
    backlog_share = constants.BACKLOG_HOLD_SHARE if is_open else constants.BACKLOG_NOTICE_SHARE
    if pending >= policy.max_backlog * backlog_share:
        summary = (
            f"{pending:,} records wait for workers. Events are still counted and judged, but their "
            "explanations are late. Add workers."
        )
        findings.append(_finding("backlog", pending >= policy.max_backlog, summary))

    if finding := _silence_finding(model, policy, silence, "silent" in open_kinds, now):
        findings.append(finding)

    accepted_before, rejected_before = state.judged or (0, 0)
    accepted = model.events - accepted_before
    rejected = model.rejected - rejected_before
    is_sure_to_page = rejected >= constants.JUDGED_MESSAGES * constants.REJECTED_PAGE_SHARE
    if accepted + rejected >= constants.JUDGED_MESSAGES or is_sure_to_page:
        share = max(rejected, 0) / max(accepted + rejected, 1)
        state = replace(state, judged=(model.events, model.rejected), rejected_share=share)
    hold = constants.REJECTED_HOLD_SHARE if "rejected" in open_kinds else 1
    if state.rejected_share >= constants.REJECTED_NOTICE_SHARE * hold:
        summary = (
            f"{wording.percent(state.rejected_share)} of recent messages were set aside. "
            "`skewlight rejects` gives the reasons."
        )
        findings.append(
            _finding("rejected", state.rejected_share >= constants.REJECTED_PAGE_SHARE, summary)
        )
    return findings, state


def _silence_finding(
    model: ModelProgress, policy: Policy, silence: Silence, is_open: bool, now: float
) -> Finding | None:
    heard_at = silence.heard_at or model.heard_at
    # Events may have come while no monitor ran, and the consumers need time to get to them.
    has_waited = now - silence.watched_since > policy.silent_after and not silence.is_catching_up
    if not policy.silent_after or model.deferred or not (is_open or has_waited):
        return None
    if now - heard_at <= policy.silent_after:
        return None
    usual = silence.longest_usual_pause()
    if now - heard_at <= usual:
        return None
    last = f"since {wording.moment(heard_at)}" if model.events else "yet"
    summary = f"No prediction has been accepted {last}."
    if usual > policy.silent_after:
        summary += f" By this model's rhythm, one was due by {wording.moment(heard_at + usual)}."
    return _finding("silent", model.events > 0, summary)


def check_nameless_rejects(
    named: int, nameless: int, window: RejectWindow, now: float
) -> tuple[Finding | None, RejectWindow]:
    """Judge the rejects that name no known model, and return the window for the next check.

    `nameless` counts all such rejects so far, and `named` counts all other messages.
    """
    recent_nameless = nameless - window.earlier[1]
    share = recent_nameless / max(recent_nameless + named - window.earlier[0], 1)
    finding = None
    if (
        recent_nameless >= constants.NAMELESS_FOR_NOTICE
        and share >= constants.REJECTED_NOTICE_SHARE
    ):
        is_flood = (
            recent_nameless >= constants.NAMELESS_FOR_PAGE
            and share >= constants.REJECTED_PAGE_SHARE
        )
        summary = (
            f"{wording.percent(share)} of recent messages name no known model, and were set "
            "aside. `skewlight rejects` gives the reasons."
        )
        finding = _finding("rejected", is_flood or named == window.earlier[0], summary)
    is_full = named + nameless - sum(window.current) >= constants.NAMELESS_SPAN_MESSAGES
    if is_full or now - window.current_since > constants.NAMELESS_SPAN_SECONDS:
        window = RejectWindow(window.current, (named, nameless), now)
    return finding, window


def gap_finding(gap: OffsetGap) -> Finding:
    summary = (
        f"Offset {gap.expected_offset:,} of {gap.source} partition {gap.partition} was gone when "
        f"it was due; reading went on at {gap.found_offset:,}. The predictions in between are not "
        "audited."
    )
    return _finding("gap", True, summary)
