"""Which values of a shifted track have become more common. It serves every kind of feature."""

from dataclasses import dataclass
from typing import Any

from skewlight.monitors import wording
from skewlight.monitors.observation import Observation
from skewlight.monitors.shift import Shift
from skewlight.schema.arrays import Array
from skewlight.stats.bins import shares


@dataclass(frozen=True)
class ValueChange:
    #: The values in words, such as "above 40" or "missing".
    words: str
    #: Their share of the events since the onset, and in the counts that those are compared with.
    share: float
    normal_share: float
    #: The ids of the sampled events that have these values.
    event_ids: Array

    def details(self) -> dict[str, Any]:
        return {"values": self.words, "share": self.share, "normal_share": self.normal_share}


def describe_change(observation: Observation, shift: Shift) -> ValueChange:
    live = shift.live_counts(observation.history)
    gained, words = wording.gained_values(
        observation.model.bundle, shift.track, shift.changed_bins, live, shift.base
    )
    sample = observation.history.sampled(shift.onset)
    return ValueChange(
        words=words,
        share=float(shares(live)[gained].sum()),
        normal_share=float(shares(shift.base)[gained].sum()),
        event_ids=sample.ids[gained[sample.bins[:, shift.track]]],
    )
