"""The stretches of traffic that are compared to find a break."""

from dataclasses import dataclass
from typing import Literal

from skewlight.monitors import constants
from skewlight.stats.constants import (
    RAMP_COMPARISON,
    RECENT_BLOCKS,
    START_WINDOWS,
    STEP_COMPARISONS,
)
from skewlight.stats.swings import FIRST_START_ROW, RAMP_ROW


@dataclass(frozen=True)
class Comparison:
    """The latest `window` blocks, against the `before` blocks that ended `gap` blocks earlier.

    A *step* arrives at once and a *ramp* within about 10,000 events. A *creep* takes longer, so it
    is a break only if it brings values that no population has. A *start* compares the first traffic
    with the reference.
    """

    kind: Literal["step", "ramp", "creep", "start"]
    #: The row of the reference's swings that applies.
    row: int
    window: int
    gap: int = 0
    before: int = 0

    @property
    def interval(self) -> int:
        return -(-self.window // constants.BREAK_LOOKS_PER_WINDOW)

    def is_due(self, block: int) -> bool:
        """Whether to make this comparison at the end of this block."""
        return block >= self.window and block % self.interval == 0

    def base_blocks(self, now: int, start: int = 0) -> range | None:
        """The blocks, from `start` on, that the latest window is compared with. None if too few."""
        end = now - self.window - self.gap
        blocks = range(max(end - self.before, start), end)
        return blocks if len(blocks) >= min(self.window, RECENT_BLOCKS) else None

    @property
    def lengths(self) -> tuple[int, int, int]:
        return self.window, self.gap, self.before


def _longer(kind: Literal["step", "creep"], row: int, lengths: tuple[int, ...]) -> list[Comparison]:
    """Comparisons of the same proportions, each four times as long, up to the longest window."""
    factors = [4**power for power in range(1, len(constants.LIVE_WINDOWS))]
    return [
        Comparison(kind, row, *(length * factor for length in lengths))
        for factor in factors
        if lengths[0] * factor <= constants.LIVE_WINDOWS[-1]
    ]


STEPS = (
    *(Comparison("step", row, *lengths) for row, lengths in enumerate(STEP_COMPARISONS)),
    # Long steps show faults in few rows, and in scopes with little traffic.
    *_longer("step", RAMP_ROW - 1, STEP_COMPARISONS[-1]),
)
RAMPS = (
    Comparison("ramp", RAMP_ROW, *RAMP_COMPARISON),
    *_longer("creep", RAMP_ROW, RAMP_COMPARISON),
)
STARTS = tuple(
    Comparison("start", row, window) for row, window in enumerate(START_WINDOWS, FIRST_START_ROW)
)
