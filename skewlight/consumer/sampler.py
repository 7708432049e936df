"""Which predictions are explained: every rare one, and a fixed share of the rest."""

from dataclasses import dataclass

import numpy as np

from skewlight.schema import defaults
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.seeds import scramble
from skewlight.store.ledger.row_hashes import answer_hashes, identity_hashes

#: With shedding, the rate halves at each tenth of the backlog's limit.
_SHEDDING_STEPS = 10
#: Shedding never takes the rate below 1/64 of its usual value, so that some sample remains.
_MOST_HALVINGS = 6


@dataclass(frozen=True)
class Sampling:
    """The settings for how many predictions are sampled."""

    #: The share of the common predictions, those that are not rare, that is sampled.
    rate: float = defaults.SAMPLE_RATE
    #: With this many pending records, the workers count as too slow.
    max_backlog: int = defaults.MAX_BACKLOG
    #: Let the common rate fall as the backlog grows. Rare predictions are never shed.
    shed: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise SkewlightError(f"--sample-rate must be above 0 and at most 1, not {self.rate}.")

    def common_rate(self, backlog: int) -> float:
        """The sample rate of common predictions while `backlog` records wait for the workers."""
        if not self.shed:
            return self.rate
        halvings = min(_SHEDDING_STEPS * backlog // self.max_backlog, _MOST_HALVINGS)
        return self.rate * 0.5**halvings


def seeds_of(
    names: Array, microseconds: Array, timed: Array, served: Array, bundle_digest: str
) -> Array:
    """A seed for each prediction. `names` has a hash of each id and index.

    The seed depends on the time too, or ids that restart each day would always be in the sample or
    never. Where an event has no time, its answer takes that place, since a retry arrives later.
    """
    hashes = identity_hashes(names, microseconds)
    if not timed.all():
        hashes = np.where(timed, hashes, answer_hashes(names, served))
    return hashes + np.uint64(int(bundle_digest[:12], 16))


def draw(seeds: Array, rare: Array, rate: float) -> tuple[Array, Array]:
    """Return whether each prediction is sampled, and its inclusion probability.

    This is Poisson sampling (Särndal, Swensson and Wretman, "Model Assisted Survey Sampling",
    1992). The random number is a hash of the event's seed, so a replay draws the same sample.
    `seeds`, `rare` and both results have shape (events,).

    >>> seeds = np.arange(1, 10_001, dtype=np.uint64)
    >>> rare = seeds <= 100
    >>> is_sampled, probabilities = draw(seeds, rare, rate=0.1)
    >>> bool(is_sampled[rare].all()), round(float(is_sampled[~rare].mean()), 1)
    (True, 0.1)
    """
    probabilities = np.where(rare, 1.0, rate)
    # The top 53 bits of the hash fill a float's mantissa, which gives a number in [0, 1).
    uniform = (scramble(seeds) >> np.uint64(11)) / 2.0**53
    return uniform < probabilities, probabilities
