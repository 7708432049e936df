"""What the detectors carry over from one block to the next."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

#: Negative keys of `DetectorState.cleared` are not histograms. All mismatches are reported under
#: the first. The second holds the last block in which the server gave classes only.
MISMATCH_TRACK = -1
CLASSES_ONLY_TRACK = -2


@dataclass(frozen=True)
class Break:
    """A track that has broken in one scope. It is kept after its end, as the last sound traffic."""

    scope: int
    track: int
    #: The index in `stats.changes.SIGNS` of what gave it away, and the length of that window.
    sign: int
    window: int
    onset: int
    #: The counts of the sound traffic that it was compared with.
    base: list[float]
    #: The bins that gained, and their share of the events when the break was found.
    bins: list[int]
    share: float
    #: The number of events in the track's normal counts then. Accepting a change alters it.
    normal_events: float
    #: The block at which the track had last been cleared then.
    cleared: int = 0
    #: Whether the other features show a population that moves by itself.
    is_restless: bool = False
    #: The blocks at which it proved to be more than a glitch, and at which it ended.
    lasting: int | None = None
    ended: int | None = None


@dataclass(frozen=True)
class Disagreement:
    """A feature that has stopped agreeing with the rest of its row."""

    track: int
    #: The index of the reference's pair that showed it.
    pair: int
    onset: int
    #: That pair's mean score before the onset, and how far it fell.
    base_score: float
    fall: float
    #: These two are as in a `Break`.
    base: list[float]
    normal_events: float


@dataclass(frozen=True)
class DetectorState:
    """It is stored after each round, so a restart changes nothing. Its field names are a format."""

    #: By track: the block at which its last alert ended. No window reaches back before it.
    cleared: Mapping[int, int] = field(default_factory=dict)
    #: Steps that an earlier version stored, by track: the block, and the counts from before it.
    anchors: Mapping[int, tuple[int, list[int]]] = field(default_factory=dict)
    #: The totals of accepted and of rejected events when the share of rejects was last judged.
    judged: tuple[int, int] | None = None
    #: The share of rejects at that time.
    rejected_share: float = 0.0
    #: By the key of each current finding: the block at which it was first seen.
    known: Mapping[str, int] = field(default_factory=dict)
    #: The latest break of each scope and track that has had one.
    breaks: tuple[Break, ...] = ()
    #: The block from which breaks have been looked for. It is not 0 after an upgrade.
    watched_from: int | None = None
    #: The mean score of each of the reference's pairs in each recent block, as an array's bytes.
    pair_scores: bytes = b""
    disagreements: tuple[Disagreement, ...] = ()

    def cleared_at(self, track: int) -> int:
        """The earliest block at which a window of this track may start."""
        return self.cleared.get(track, 0)

    def with_cleared(self, tracks: Iterable[int], block: int) -> "DetectorState":
        """Start these tracks afresh, so that long windows do not find again what is over."""
        cleared = dict.fromkeys(tracks, block)
        anchors = {track: step for track, step in self.anchors.items() if track not in cleared}
        return replace(self, cleared={**self.cleared, **cleared}, anchors=anchors)

    def with_known(self, finding_keys: Iterable[str], block: int) -> "DetectorState":
        """Know these findings and no others. The new ones are first seen at this block."""
        return replace(self, known={key: self.known.get(key, block) for key in finding_keys})
