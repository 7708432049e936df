"""Judge the explained sample, by a cursor that follows the counts at the workers' pace.

Each block is judged with the counts and the cleared tracks as they were at that block. So the
findings do not depend on how far the counts have gone ahead.
"""

from collections.abc import Iterable
from dataclasses import replace

from skewlight.bundle.reference import ALL
from skewlight.monitors import constants
from skewlight.monitors.checks import interactions, media_features, mismatch
from skewlight.monitors.findings import Finding
from skewlight.monitors.history import Block, CountHistory
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.monitors.shift_detection import find_shifts
from skewlight.monitors.state import DetectorState
from skewlight.monitors.traffic.state import ReviewState

#: The checks that need explanations. They have the form of those in `monitors/checks`.
SAMPLE_CHECKS = (media_features.check, mismatch.check, interactions.check)


class SampleReview:
    def __init__(self, history: CountHistory, state: ReviewState, detectors: DetectorState):
        """`detectors` is the state of the checks on counts."""
        self.history = history
        self.state = state
        if state.block is None:
            state.block = history.now
            state.detectors = detectors
        self._noted_clearings = dict(detectors.cleared)

    def note_clearings(self, detectors: DetectorState, block: int) -> None:
        """Remember which tracks the checks on counts have cleared by the end of this block."""
        self.state.clearings += [
            (block, track, start)
            for track, start in detectors.cleared.items()
            if self._noted_clearings.get(track) != start
        ]
        self._noted_clearings = dict(detectors.cleared)

    def note_head(self, finding: Finding, block: int) -> None:
        """Remember a finding that heads an alert, so that the sample can refine its skew."""
        if finding.skew is None or finding.onset is None or finding.scope:
            return
        subject = (finding.key, finding.onset, finding.feature or "")
        others = [head for head in self.state.heads if head[1:] != subject]
        self.state.heads = [*others, (block, *subject)]

    def clear(self, tracks: Iterable[int], block: int) -> None:
        """Have these tracks start afresh once the review has reached this block."""
        self.state.clearings += [(block, track, block) for track in tracks]

    def advance(self, block: Block, counted: Observation) -> tuple[Observation, list[Finding]]:
        """Judge the next block. Return what was observed at its end, and the findings."""
        state = self.state
        for cleared_block, track, start in state.clearings:
            if cleared_block <= self.history.now and start > state.detectors.cleared_at(track):
                state.detectors = state.detectors.with_cleared([track], start)
        state.clearings = [entry for entry in state.clearings if entry[0] > self.history.now]
        self.history = self.history.merged_with(block)
        state.block = self.history.now
        observation = replace(counted, history=self.history, state=state.detectors)
        shifts: list[Shift] = []
        if observation.model.media:
            shifts, state.detectors = find_shifts(observation)
        results = [check(observation, shifts) for check in SAMPLE_CHECKS]
        return observation, [finding for result in results for finding in result.findings]

    def refined_skews(self, observation: Observation) -> dict[tuple[str, int | None], float]:
        """By its key and onset, the skew of each head that dates from this block."""
        schema = observation.model.bundle.schema
        media = {observation.model.player_name(column) for column in schema.media}
        due = [head for head in self.state.heads if head[0] <= self.history.now]
        self.state.heads = self.state.heads[len(due) :]
        return {
            (key, onset): float(observation.skews(ALL, onset)[schema.players.index(player)])
            for _, key, onset, player in due
            if player in schema.players and player not in media
        }

    def follow_new_normal(self, detectors: DetectorState) -> None:
        """Skip the blocks that the tracks which were just cleared had under their old normal."""
        for track, start in detectors.cleared.items():
            if self._noted_clearings.get(track) != start:
                self.state.detectors = self.state.detectors.with_cleared([track], start)
        self._noted_clearings = dict(detectors.cleared)

    def with_explained_rows(self, counted: CountHistory) -> CountHistory:
        """The history of counts, with as much of its sample as has been explained so far."""
        lag = min(counted.now - self.history.now, constants.SAMPLED_BLOCKS)
        unexplained = counted.explained[len(counted.explained) - lag :]
        explained = (*self.history.explained, *unexplained)[-constants.SAMPLED_BLOCKS :]
        return replace(counted, explained=explained)
