"""From the tests' alarms to findings: one page for one cause."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from skewlight.monitors.decay.reports import Report
from skewlight.monitors.findings import Finding
from skewlight.quality.breaks import Break
from skewlight.schema.arrays import Array

Test = Literal["measured", "estimated", "meaning"]


@dataclass
class Episode:
    """The time for which one of the tests is alarmed. Its fields are a stored format."""

    report: Report
    #: The number of the block at which it was first reported, and that block's last time.
    block: int
    raised: float
    #: A break that began before this time was there long before, and did no such harm.
    breaks_since: float
    #: The signals that its report has looked at.
    signals: Array

    @property
    def pages(self) -> bool:
        return self.report.finding.severity == "page"

    def without_examples(self) -> "Episode":
        """Ids are kept only in alerts, where an erasure finds them."""
        finding = self.report.finding
        details = {key: value for key, value in finding.details.items() if key != "examples"}
        return replace(self, report=replace(self.report, finding=replace(finding, details=details)))


@dataclass(frozen=True)
class Circumstances:
    breaks: Sequence[Break]
    #: A break that ended before this time no longer explains the latest blocks.
    recent_time: float
    #: For a retired version, what its owner must know besides. None for the others.
    retirement: str | None


def findings_of(episodes: dict[Test, Episode], circumstances: Circumstances) -> list[Finding]:
    """At most one finding about quality, and one about a feature's meaning."""
    measured = episodes.get("measured")
    estimated = episodes.get("estimated")
    meaning = episodes.get("meaning")
    overall = measured if measured and (measured.pages or not estimated) else estimated
    is_earlier = meaning and measured and meaning.block < measured.block
    findings = []
    if meaning and meaning.pages and measured and _is_explained_by(measured, meaning):
        overall = estimated
    elif meaning and measured and measured.pages and not (meaning.pages and is_earlier):
        # Where all quality has fallen, many features seem to have changed. The page names them.
        finding = _in_circumstances(meaning, circumstances)
        findings += [replace(finding, severity="notice")] if meaning.pages else []
        meaning = None
    return findings + [_in_circumstances(one, circumstances) for one in (overall, meaning) if one]


def _is_explained_by(measured: Episode, meaning: Episode) -> bool:
    """An earlier page stands. At the same time, the loss must lie in that feature alone."""
    is_alone = measured.report.finding.feature == meaning.report.finding.feature
    return (
        meaning.block < measured.block + is_alone
        and meaning.report.since >= measured.breaks_since
        and not measured.report.is_in_outcomes
    )


def _in_circumstances(episode: Episode, circumstances: Circumstances) -> Finding:
    finding = episode.report.finding
    causes = [
        one.alert_id
        for one in circumstances.breaks
        if episode.breaks_since <= one.since <= episode.raised
        and one.until >= max(episode.report.since, circumstances.recent_time)
    ]
    if causes and not episode.report.is_in_outcomes:
        summary = f"{finding.summary} It began with the break of alert {causes[0]}."
        details = finding.details | {"break": causes[0]}
        finding = replace(finding, severity="notice", summary=summary, details=details)
    if circumstances.retirement:
        finding = replace(finding, summary=f"{finding.summary} {circumstances.retirement}")
    return finding
