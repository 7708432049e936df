"""Bring the segments into a block's findings, so that one broken feature stays one finding.

A segment's finding has the key of its feature in all traffic. So it is one alert, whether the
segment or all traffic shows the break first, and even if the break spreads.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from skewlight.bundle.reference import ALL
from skewlight.drawing import formats
from skewlight.monitors import constants as monitor_constants
from skewlight.monitors.cell_reader import block_of
from skewlight.monitors.checks import tabular_features
from skewlight.monitors.findings import Finding, Rank
from skewlight.monitors.history import CountHistory
from skewlight.monitors.observation import Observation
from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.confinement import confine
from skewlight.monitors.traffic.segment_breaks import update_breaks
from skewlight.monitors.traffic.segment_window import SegmentWindow, segment_windows, shown
from skewlight.monitors.traffic.short_runs import has_had_bursts, shift_of_run
from skewlight.monitors.traffic.state import Confinement, SegmentBreak, TrafficState
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS


def with_segments(
    observation: Observation, findings: Sequence[Finding], state: TrafficState
) -> list[Finding]:
    """The findings of the latest block, with those of the segments. `state` is kept up to date."""
    history = observation.history
    is_due = history.now % constants.SEGMENT_LOOK_BLOCKS == 0
    if not is_due and not any(_is_feature_break(observation, finding) for finding in findings):
        return _without_side_effects_of_mix(observation, findings, state)
    windows = segment_windows(observation, history)
    if is_due:
        state.segment_breaks = [
            entry
            for window in windows
            for entry in update_breaks(
                observation,
                window,
                [known for known in state.segment_breaks if known.field == window.field],
            )
        ]
    by_key = {finding.key: finding for finding in _confined(observation, windows, findings, state)}
    # A known break in all traffic is reported only now and then. Its segments wait for that.
    widespread = {
        known.track
        for known in observation.state.breaks
        if known.scope == ALL and known.ended is None and known.track in state.unconfined
    }
    for finding in _segment_findings(observation, windows, state.segment_breaks):
        overall = by_key.get(finding.key)
        if _says_more(finding, overall) if overall else finding.track not in widespread:
            by_key[finding.key] = finding
    return _without_side_effects_of_mix(observation, list(by_key.values()), state)


def _says_more(of_segment: Finding, overall: Finding) -> bool:
    """A page goes first. Otherwise a segment's finding wins unless the break reaches further."""
    if of_segment.severity != overall.severity:
        return of_segment.severity == "page"
    is_same_traffic = overall.details.get("segment") == of_segment.details["segment"]
    return overall.cause != "break" or is_same_traffic


def with_segments_in_run(
    observation: Observation, run: CountHistory, findings: Sequence[Finding], state: TrafficState
) -> list[Finding]:
    """The findings of a short run, which is the last block of `run`."""
    return _confined(observation, segment_windows(observation, run), findings, state)


def _confined(
    observation: Observation,
    windows: list[SegmentWindow],
    findings: Sequence[Finding],
    state: TrafficState,
) -> list[Finding]:
    """Name the segments that each break is confined to, and make a shift of a new mix of them."""
    named = []
    for finding in findings:
        confinement = _confinement(observation, windows, finding, state)
        if confinement is None:
            named.append(finding)
        elif confinement.is_population:
            segments = _in_words(confinement.field, confinement.values)
            summary = f"{finding.summary} The cause is a larger share of traffic with {segments}."
            named.append(replace(_as_shift(finding), summary=summary))
        else:
            named.append(_named(finding, confinement.field, confinement.values))
    return named


def _is_feature_break(observation: Observation, finding: Finding) -> bool:
    model = observation.model
    is_tabular = finding.track in range(model.feature_count) and finding.track not in model.media
    is_overall = finding.rank == Rank.CAUSE and finding.scope is None
    return finding.cause == "break" and is_overall and is_tabular


def _confinement(
    observation: Observation, windows: list[SegmentWindow], finding: Finding, state: TrafficState
) -> Confinement | None:
    if finding.track is None or finding.onset is None:
        return None
    if not windows or not _is_feature_break(observation, finding):
        return None
    known = state.confinements.get(finding.track)
    has_lost_its_past = windows[0].blocks[0] > max(finding.onset - constants.CONFINEMENT_BLOCKS, 1)
    if has_lost_its_past and known and known.onset == finding.onset and known.is_population:
        return known
    if has_lost_its_past and finding.track in state.unconfined:
        return None
    candidates = [
        confinement
        for window in windows
        if window.track != finding.track
        and (confinement := confine(observation, window, finding.track, finding.onset))
    ]
    state.confinements.pop(finding.track, None)
    state.unconfined = [track for track in state.unconfined if track != finding.track]
    if not candidates:
        state.unconfined = sorted([*state.unconfined, finding.track])
        return None
    # A field that shows a real change within a segment goes before one that shows only a new mix.
    best = min(candidates, key=lambda entry: (entry.is_population, len(entry.values)))
    if has_lost_its_past and known and not known.is_population:
        # No segment has a past any more, so each would pass for a population of its own.
        best = replace(best, is_population=False)
    state.confinements[finding.track] = best
    return best


def _without_side_effects_of_mix(
    observation: Observation, findings: Sequence[Finding], state: TrafficState
) -> list[Finding]:
    """A new mix of segments also moves the predictions, the rare rows and the slices."""
    onsets = [entry.onset for entry in state.confinements.values() if entry.is_population]
    if not onsets or any(_is_feature_break(observation, finding) for finding in findings):
        return list(findings)

    def follows_the_mix(finding: Finding) -> bool:
        slack = max(finding.slack, monitor_constants.SAME_ONSET_BLOCKS)
        is_near = any(abs(onset - (finding.onset or 0)) <= slack for onset in onsets)
        return is_near and finding.cause == "break" and finding.rank < Rank.CAUSE

    return [_as_shift(finding) if follows_the_mix(finding) else finding for finding in findings]


def _as_shift(finding: Finding) -> Finding:
    return replace(finding, cause="shift", severity="notice")


def _segment_findings(
    observation: Observation, windows: list[SegmentWindow], breaks: list[SegmentBreak]
) -> list[Finding]:
    """One for each broken feature. Of several fields, the one that names the least traffic wins."""
    by_track: dict[int, tuple[int, Finding]] = {}
    for window in windows:
        holding = [entry for entry in breaks if entry.field == window.field and entry.ended is None]
        for track, alike in groupby(sorted(holding, key=attrgetter("track")), attrgetter("track")):
            broken = list(alike)
            rows = np.sort(np.concatenate([_broken_rows(window, entry) for entry in broken]))
            finding = _finding(observation, window, broken, rows)
            if finding and (track not in by_track or len(rows) < by_track[track][0]):
                by_track[track] = len(rows), finding
    return [finding for _, finding in by_track.values()]


def _broken_rows(window: SegmentWindow, known: SegmentBreak) -> Array:
    rows = window.rows_with(known.value)
    return rows[(window.blocks[rows] > known.onset) & (window.events["time"][rows] >= known.since)]


def _finding(
    observation: Observation, window: SegmentWindow, broken: list[SegmentBreak], rows: Array
) -> Finding | None:
    """Judge the broken segments' events as if they were a block. None if they had no new event."""
    history = observation.history
    if not len(rows) or window.blocks[rows[-1]] <= history.now - constants.SEGMENT_LOOK_BLOCKS:
        return None
    first = min(broken, key=attrgetter("onset"))
    block = replace(block_of(observation.model.bundle, window.events[rows]), earliest=first.since)
    bins = np.isin(np.arange(BINS), first.bins)
    live = block.counts[ALL, first.track]
    shift = shift_of_run(first.track, bins, live, np.array(first.base), history.now)
    if has_had_bursts(observation, first.track, first.sign):
        shift = replace(
            shift, is_brief=history.now - first.block < monitor_constants.LASTING_BLOCKS
        )
    age = history.now - first.onset
    alone = replace(observation, history=history.followed_by(block, history.totals[-1]))
    for finding in tabular_features.check(alone, [shift]).findings:
        traffic_share = len(rows) / (len(window.blocks) - rows[0])
        blocks_per_event = min(age, history.binned_blocks) / len(rows)
        finding = replace(
            finding,
            effect=float(finding.effect * traffic_share),
            onset=first.onset,
            slack=int(blocks_per_event * constants.SEGMENT_CAUTION),
            patience=max(finding.patience, int(blocks_per_event * constants.MIN_REST_EVENTS)),
        )
        values = sorted(entry.value for entry in broken)
        return _named(finding, window.field, values, ", and these figures are for that traffic")
    return None


def _named(finding: Finding, field: str, values: list[str], remark: str = "") -> Finding:
    summary = f"{finding.summary} Only traffic with {_in_words(field, values)} is affected{remark}."
    segment = {"field": field, "values": list(map(shown, values))}
    return replace(finding, summary=summary, details=finding.details | {"segment": segment})


def _in_words(field: str, values: list[str]) -> str:
    names = [f"{field}={shown(value)}" if value else f"no {field}" for value in values]
    return formats.listed(names[: constants.MAX_NAMED_SEGMENTS])
