"""A model that a worker has loaded, with the batch size and the time limits that suit it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.events import EventDecoder
from skewlight.schema.clock import Clock

#: Batches are sized to take about this long, so that a rare record never waits long behind one.
_BATCH_SECONDS = 0.5
#: This bounds a batch's memory, however quick the model is.
_LARGEST_BATCH_RECORDS = 4_096
#: A batch is at most this many times the one before, because one timing may be misleading.
_MOST_GROWTH_FACTOR = 4
#: Refining the explanation of an image may take this many times as long as a trial call.
_MOST_REFINEMENT_FACTOR = 100


class _Pace(NamedTuple):
    """How cautiously a worker starts on a model that has a certain kind of feature."""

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
    """What a worker keeps about one model between batches."""

    decoder: EventDecoder
    batch_size: int
    #: Seconds for which a claimed batch is reserved for this worker.
    lease: float
    #: Seconds after which one call of the model is given up.
    timeout: float
    #: The labels of the device metric: the model's name, its version, and the device's name.
    device: tuple[str, str, str]
    #: Why the bundle must be registered again, if it must.
    outdated: str | None = None
    #: How many records the model has failed on since it last explained one, and the last cause.
    failed_in_a_row: int = 0
    last_cause: str = ""

    @property
    def on_gpu(self) -> bool:
        _, _, device_name = self.device
        return not device_name.startswith("CPU")

    def adapt_batch_size(self, records: int, seconds: float) -> None:
        """Learn from a batch of this many records, which took this long."""
        size = min(_MOST_GROWTH_FACTOR * self.batch_size, records * _BATCH_SECONDS / seconds)
        # A quick batch that was not full shows only that the queue was short.
        if records == self.batch_size or seconds > _BATCH_SECONDS:
            self.batch_size = int(np.clip(size, 1, _LARGEST_BATCH_RECORDS))


def load_model(bundle: Bundle, lease: float, timeout: float, clock: Clock) -> LoadedModel:
    """Load and compile the model. A slow one gets more than the given lease and timeout."""
    try_model(bundle)
    # The first call compiles, so the second tells how slow the model is.
    started = clock.monotonic()
    try_model(bundle)
    longest_batch_seconds = (clock.monotonic() - started) * _MOST_REFINEMENT_FACTOR
    pace = _pace_of(bundle)
    return LoadedModel(
        EventDecoder(bundle.schema.features, bundle.output),
        batch_size=pace.first_batch_size,
        lease=max(lease, longest_batch_seconds) if pace.may_outlast_lease else lease,
        timeout=max(timeout, longest_batch_seconds),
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
