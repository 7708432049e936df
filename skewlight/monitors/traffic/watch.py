"""One model's traffic, followed from round to round."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from skewlight.monitors.findings import Finding
from skewlight.monitors.history import Block
from skewlight.monitors.observation import Observation
from skewlight.monitors.operations import Silence
from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.rhythm import Rhythm
from skewlight.monitors.traffic.run_screen import RunScreen
from skewlight.monitors.traffic.segment_findings import with_segments, with_segments_in_run
from skewlight.monitors.traffic.short_runs import Run, find_runs
from skewlight.monitors.traffic.state import TrafficState
from skewlight.monitors.window_store import Arrivals
from skewlight.schema.arrays import Array


class TrafficWatch:
    def __init__(self, stored: dict[str, Any] | None, of_earlier_version: dict[str, Any] | None):
        self.state = msgspec.convert(stored or {}, TrafficState, str_keys=True)
        #: A new version has the same callers as the one before, and so the same rhythm.
        self._earlier = msgspec.convert(of_earlier_version or {}, TrafficState, str_keys=True)
        self._screen: RunScreen | None = None
        self._tail_times = np.zeros(0)
        self._is_catching_up = False

    def stored(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.state, str_keys=True))

    def note(self, arrivals: Arrivals, events_in_history: int) -> None:
        """Move the present, and learn the rhythm. The history is that from before the arrivals."""
        state = self.state
        state.present = arrivals.present
        state.old_events += arrivals.old_events
        self._is_catching_up = bool(arrivals.blocks)
        if arrivals.tail is not None:
            tail_times = arrivals.tail["time"]
            limit = arrivals.counted_at + constants.FUTURE_SECONDS
            self._tail_times = tail_times[tail_times <= limit]
        current_events = events_in_history + arrivals.current_events
        if arrivals.current_events and current_events > state.current_events:
            state.current_events = current_events
            self._note_arrival(arrivals.counted_at)
        for block in arrivals.blocks:
            self._note_event_times(block, arrivals.counted_at)

    def _note_arrival(self, counted_at: float) -> None:
        state = self.state
        if state.arrival_rhythm.last is None:
            state.arrival_rhythm = self._earlier.arrival_rhythm
            state.event_rhythm = self._earlier.event_rhythm
        state.arrival_rhythm = state.arrival_rhythm.after(np.array([counted_at]))

    def _note_event_times(self, block: Block, counted_at: float) -> None:
        """Times far in the future are left out, or all later ones would seem to be past."""
        if block.binned is None:
            return
        times = block.binned["time"]
        limit = min(2 * block.latest - block.earliest, counted_at + constants.FUTURE_SECONDS)
        self.state.event_rhythm = self.state.event_rhythm.after(times[times <= limit])

    def silence(self, watched_since: float) -> Silence:
        heard_at = self.state.arrival_rhythm.last
        return Silence(watched_since, heard_at, self._is_catching_up, self._longest_usual_pause)

    def may_have_runs(self, observation: Observation, blocks: Sequence[Block]) -> list[bool]:
        """For each of the blocks that follow the history, whether `short_runs` needs to see it."""
        binned = [block.binned for block in blocks if block.binned is not None]
        if len(blocks) <= 1 or len(binned) < len(blocks):
            return [True] * len(blocks)
        history = observation.history
        earlier = history.binned[-1] if history.binned else binned[0][:0]
        offset = history.events - len(earlier)
        return list(self._screen_for(observation).suspect_blocks(binned, earlier, offset))

    def short_runs(
        self, observation: Observation, events: Array, broken_tracks: Collection[int | None]
    ) -> Iterator[Run]:
        """The runs that page among these binned events, which follow the last block."""
        searched = self.state.searched_events
        self.state.searched_events = observation.history.events + len(events)
        screen = self._screen_for(observation)
        features = range(observation.model.feature_count)
        skipped = [track for track in features if track in broken_tracks]
        for run in find_runs(observation, screen, events, searched, skipped):
            findings = with_segments_in_run(observation, run.history, run.findings, self.state)
            if any(finding.severity == "page" for finding in findings):
                yield Run(run.history, findings)

    def with_segments(self, observation: Observation, findings: list[Finding]) -> list[Finding]:
        """The findings of the latest block, with what the segments add to them."""
        if not observation.model.bundle.manifest.segments:
            return findings
        return with_segments(observation, findings, self.state)

    def _screen_for(self, observation: Observation) -> RunScreen:
        if self._screen is None or self._screen.normal_counts is not observation.normal.counts:
            self._screen = RunScreen(observation.model, observation.normal.counts)
        return self._screen

    def _longest_usual_pause(self) -> float:
        """A batch may hold a whole day's times, and replayed history arrives all at once.

        So a pause is usual if either the arrivals or the events' own times have had such pauses.
        """
        rhythms: list[Rhythm] = [
            self.state.arrival_rhythm,
            self.state.event_rhythm.after(self._tail_times),
        ]
        return max(rhythm.longest_usual_pause() for rhythm in rhythms)
