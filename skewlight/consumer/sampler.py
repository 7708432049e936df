"""Which predictions are explained: every rare one, and a fixed share of the rest."""

from dataclasses import dataclass

import numpy as np

from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.seeds import scramble


@dataclass(frozen=True)
class Sampling:
    rate: float = defaults.SAMPLE_RATE
    #: Intake pauses at this many pending records; the source holds the rest.
    max_backlog: int = defaults.MAX_BACKLOG
    #: Let the common rate fall as the backlog grows. Rare predictions are never shed.
    shed: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise SkewlightError(f"--sample-rate must be above 0 and at most 1, not {self.rate}.")

    def common_rate(self, backlog: int) -> float:
        """With shedding, the rate halves for each tenth of the limit that the backlog reaches."""
        return self.rate / 2 ** min(10 * backlog // self.max_backlog, 6) if self.shed else self.rate


def draw(seeds: Array, rare: Array, rate: float) -> tuple[Array, Array]:
    """Whether each prediction is kept, and with what probability it was."""
    probabilities = np.where(rare, 1.0, rate)
    uniform = (scramble(seeds) >> np.uint64(11)) / 2.0**53
    return uniform < probabilities, probabilities
