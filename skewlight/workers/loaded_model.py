"""A model that a worker has loaded, with the batch size and the time limits that suit it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.events import EventDecoder
from skewlight.schema.clock import Clock

#: Batches are sized to take about this long, so that a rare record never waits long behind one.
_BATCH_SECONDS = 0.5
_LARGEST_BATCH = 4_096
#: An image may take this many times the work of a first pass.
_MOST_REFINEMENT = 100


class _Pace(NamedTuple):
    """How carefully a worker must begin with a kind of feature."""

    first_batch_size: int
    #: The budget of a trial call of the model. None stands for the bundle's own budget.
    trial_budget: int | None
    #: Whether explaining one record may take longer than a usual lease.
    may_outlast_lease: bool


_QUICK = _Pace(first_batch_size=16, trial_budget=None, may_outlast_lease=False)
_SLOW = _Pace(first_batch_size=1, trial_budget=1, may_outlast_lease=True)
_PACE_BY_KIND = {"numeric": _QUICK, "categorical": _QUICK, "image": _SLOW, "text": _SLOW}


@dataclass
class LoadedModel:
    decoder: EventDecoder
    batch_size: int
    lease: float
    #: Seconds after which one call of the model is given up.
    timeout: float
    #: The labels of its device's metric.
    device: tuple[str, str, str]
    #: Why the bundle must be registered again, if it must.
    outdated: str | None = None
    #: How many records the model has failed on since it last explained one, and the last cause.
    failed_in_a_row: int = 0
    last_cause: str = ""

    @property
    def on_gpu(self) -> bool:
        return not self.device[2].startswith("CPU")

    def adapt_batch_size(self, records: int, seconds: float) -> None:
        """Learn from a batch of this many records, which took this long."""
        size = min(4 * self.batch_size, records * _BATCH_SECONDS / seconds)
        if records == self.batch_size or seconds > _BATCH_SECONDS:
            self.batch_size = int(np.clip(size, 1, _LARGEST_BATCH))


def load_model(bundle: Bundle, lease: float, timeout: float, clock: Clock) -> LoadedModel:
    """Load and compile the model. A slow one gets more than the given lease and timeout."""
    try_model(bundle)
    # The first call compiles, so the second tells how slow the model is.
    started = clock.monotonic()
    try_model(bundle)
    longest_batch = (clock.monotonic() - started) * _MOST_REFINEMENT
    pace = _pace_of(bundle)
    return LoadedModel(
        EventDecoder(bundle.schema.features, bundle.output),
        batch_size=pace.first_batch_size,
        lease=max(lease, longest_batch) if pace.may_outlast_lease else lease,
        timeout=max(timeout, longest_batch),
        device=(bundle.name, bundle.version, bundle.explainer.device),
        outdated=bundle.registration_problem(),
    )


def try_model(bundle: Bundle) -> None:
    """Explain rows that the model is known to take. It raises if the model is broken."""
    bundle.explain(bundle.examples[:2], budget=_pace_of(bundle).trial_budget)


def _pace_of(bundle: Bundle) -> _Pace:
    """A model is as slow as its slowest feature."""
    paces = (_PACE_BY_KIND[feature.kind] for feature in bundle.schema.features)
    return min(paces, key=lambda pace: pace.first_batch_size)
