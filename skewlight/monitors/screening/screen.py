"""Decide which of a round's blocks the checks must see."""

from collections.abc import Sequence

from skewlight.monitors import constants
from skewlight.monitors.breaks import disagreement, tracking
from skewlight.monitors.checks import rare_rate
from skewlight.monitors.detection import detect
from skewlight.monitors.findings import Finding
from skewlight.monitors.history import Block
from skewlight.monitors.observation import Observation
from skewlight.monitors.screening import suspects
from skewlight.monitors.screening.stretch import Stretch
from skewlight.monitors.state import DetectorState
from skewlight.schema.arrays import Array


class BlockScreen:
    """What could page is checked at once. Shifts wait for a block at which they are measured."""

    def __init__(self, blocks: Sequence[Block], first: int):
        """`first` is the number that the first of these blocks gets."""
        self._blocks = blocks
        self._first = first
        #: The blocks that have been screened and found quiet, each with its pairs' scores.
        self._quiet: dict[int, Array] = {}
        self._screened_through = 0

    def detect(self, observation: Observation) -> tuple[list[Finding], DetectorState]:
        """Like `detection.detect`. Call it for each of the blocks in turn."""
        now = observation.history.now
        if _is_watchful(observation):
            # The checks may now discard pairs' scores that later verdicts were based on.
            self._screened_through = 0
            return detect(observation)
        has_known_findings = observation.state.known and now % constants.REMEASURE_BLOCKS == 0
        if has_known_findings or now % constants.MOST_SKIPPED_BLOCKS == 0:
            return detect(observation)
        if now > self._screened_through:
            self._look_ahead(observation)
        if now not in self._quiet:
            return detect(observation)
        return [], disagreement.with_scores(observation.state, self._quiet[now])

    def _look_ahead(self, observation: Observation) -> None:
        """Screen the latest block, and those up to the next that is checked in any case."""
        now = observation.history.now
        count = -now % constants.MOST_SKIPPED_BLOCKS
        blocks = self._blocks[now - self._first :][:count]
        normal = observation.normal.counts
        stretch = Stretch(observation.history, blocks[1:], suspects.REACH, normal)
        scores = [disagreement.score_block(observation.model, block.binned) for block in blocks]
        suspect = {
            *suspects.may_break(observation, stretch),
            *suspects.may_shift(observation, stretch),
            *suspects.may_change_rare_rate(observation, stretch),
            *disagreement.may_disagree(observation, scores),
        }
        self._quiet = {
            block: block_scores
            for block, block_scores in zip(stretch.blocks, scores, strict=True)
            if block not in suspect
        }
        self._screened_through = stretch.blocks[-1]


def _is_watchful(observation: Observation) -> bool:
    """Whether the checks need every block for now, whatever its counts are."""
    return (
        bool(observation.model.media)
        or tracking.needs_every_block(observation)
        or rare_rate.has_classes_only(observation)
    )
