"""What the monitor stores about how far it has followed a model's traffic."""

from dataclasses import dataclass, field

from skewlight.monitors.state import DetectorState
from skewlight.monitors.traffic.present import Present
from skewlight.monitors.traffic.rhythm import Rhythm


@dataclass
class ReviewState:
    """The explained sample's own cursor, and what must be remembered until it has caught up."""

    #: The last block whose sample has been judged. None means the last block of counts.
    block: int | None = None
    #: The detectors' state as it was at that block.
    detectors: DetectorState = field(default_factory=DetectorState)
    #: The tracks that were cleared after it: the block, the track, and where its windows may start.
    clearings: list[tuple[int, int, int]] = field(default_factory=list)
    #: The findings that became an alert's head after it: the block, key, onset and feature.
    heads: list[tuple[int, str, int, str]] = field(default_factory=list)
    #: By the key of each current finding from the sample, the block at which it counts as gone.
    expiries: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class SegmentBreak:
    """A feature that is broken in one segment, or that was a short while ago."""

    field: str
    value: str
    track: int
    #: The index in `stats.changes.SIGNS`.
    sign: int
    #: The block before the one in which it began, and the time of its first event.
    onset: int
    since: float
    #: The counts that it differs from, the bins that gained, and their share since.
    base: list[float]
    bins: list[int]
    share: float
    #: The size of the track's normal counts. It changes when someone accepts the break.
    normal_events: float
    #: The blocks at which it was found, and at which it was mended or accepted.
    block: int
    ended: int | None = None


@dataclass(frozen=True)
class Confinement:
    """What the segments say about a break that the checks of all traffic have found."""

    onset: int
    field: str
    values: list[str]
    #: Whether nothing is broken: a segment with a population of its own has only grown.
    is_population: bool


@dataclass
class TrafficState:
    """It is stored after each round. Its field names, and those of its parts, are a format."""

    present: Present = field(default_factory=Present)
    #: How many events were left out of the windows because they were old.
    old_events: int = 0
    review: ReviewState = field(default_factory=ReviewState)
    #: How many other events have come, and how many of those have been searched for short runs.
    current_events: int = 0
    searched_events: int = 0
    segment_breaks: list[SegmentBreak] = field(default_factory=list)
    #: By track. They outlast the events that they were judged on.
    confinements: dict[int, Confinement] = field(default_factory=dict)
    #: The tracks whose last break was found not to be confined.
    unconfined: list[int] = field(default_factory=list)
    #: The pauses between the events' own times, and between their arrivals.
    event_rhythm: Rhythm = field(default_factory=Rhythm)
    arrival_rhythm: Rhythm = field(default_factory=Rhythm)
