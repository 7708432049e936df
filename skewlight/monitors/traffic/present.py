"""Tell old events, such as a backfill's, from those that say something about now.

The present is where the judged traffic has got to by its own times, not by the wall clock. So
history that is replayed in order is never old. Events from before the *horizon* are.
"""

from dataclasses import dataclass
from statistics import median_low

from skewlight.monitors.traffic import constants


@dataclass(frozen=True)
class Present:
    """Its field names are a stored format.

    >>> present = Present().after(90_000, 90_060, stored_at=90_060)
    >>> present.horizon
    86400
    >>> present.after(9e9, 9e9, stored_at=90_120).horizon
    86400
    """

    #: The horizon that each of the latest blocks suggests.
    horizons: tuple[float, ...] = ()

    @property
    def horizon(self) -> float | None:
        """None before the first block."""
        return median_low(self.horizons) if self.horizons else None

    def after(self, earliest: float, latest: float, stored_at: float) -> "Present":
        """The present after a block with these event times, which was counted at `stored_at`.

        Where a block spans a long time, traffic is thin or in no order, and may be that much later.
        """
        if earliest > stored_at + constants.FUTURE_SECONDS:
            return self
        horizon = earliest - max(constants.LATENESS_SECONDS, latest - earliest)
        return Present((*self.horizons, horizon)[-constants.PRESENT_BLOCKS :])
