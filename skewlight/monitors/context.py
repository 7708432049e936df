"""What every check may look at: the bundle, the history, and what the monitor remembers."""

import io
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL, RARE, Sample
from skewlight.monitors.findings import Policy
from skewlight.monitors.history import CountHistory
from skewlight.monitors.mismatch_causes import EventReader
from skewlight.schema.base import Array
from skewlight.stats import skew
from skewlight.stats.bins import shares
from skewlight.stats.g_test import chance_limit
from skewlight.stats.tolerances import BLOCK_EVENTS, RECENT_BLOCKS, WINDOWS

#: Live windows, in blocks: from 500 events to 33 million. Each is looked at 8 times in its length.
LIVE_WINDOWS = tuple(2 * 4**power for power in range(9))
#: Independent events raise a false finding less than once in this many tests of one track. With
#: the sets and looks that a track gets, that is about once in ten million events for all of them.
_TESTS_PER_FALSE_FINDING = 1e7
_QUIET_EVENTS = 50


@dataclass
class DetectorState:
    """What one look passes to the next. It is stored, so a restart changes nothing."""

    #: By track: no window reaches back before this block, where its last alert ended.
    cleared: dict[int, int] = field(default_factory=dict)
    #: By track: the block of a step, and the counts before it.
    anchors: dict[int, tuple[int, list[int]]] = field(default_factory=dict)
    #: Accepted and rejected events when the share of rejects was last judged; and that share.
    judged: tuple[int, int] | None = None
    rejected_share: float = 0.0
    #: The block at which a paging feature or a young notice was first seen, by finding.
    known: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class AcceptedReference:
    """What traffic is compared with: the reference, but for changes that were accepted."""

    counts: Array
    rates: Array
    correction_shape: Array
    correction_noise: Array
    #: Explained rows' summaries of their images and texts, and their weights.
    summaries: Array
    summary_weights: Array

    def pack(self) -> bytes:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **vars(self))
        return buffer.getvalue()

    @staticmethod
    def unpack(blob: bytes) -> "AcceptedReference":
        with np.load(io.BytesIO(blob)) as arrays:
            return AcceptedReference(**arrays)


class Context:
    def __init__(
        self,
        bundle: Bundle,
        policy: Policy,
        history: CountHistory,
        memory: DetectorState,
        normal: AcceptedReference | None,
        events_of: EventReader = lambda ids: [],
    ):
        self.events_of = events_of
        self.bundle, self.policy, self.history, self.memory = bundle, policy, history, memory
        self.reference, self.binner = bundle.reference, bundle.binner
        self.distributions = self.reference.distributions
        self.scope_names = [None, "rare", *(own.name for own in bundle.manifest.slices)]
        self.features = len(bundle.schema.features)
        self.prediction_track = len(self.reference.tracks.edges) - 1
        self.chance = chance_limit(
            _TESTS_PER_FALSE_FINDING * len(self.scope_names) * (self.features + 1)
        )
        #: For each track, the one that its alerts go by: an aspect's is its feature's.
        self.owner = np.arange(self.prediction_track + 1)
        for column, tracks in self.binner.aspect_tracks.items():
            self.owner[tracks] = column
        training, sample = self.training_correction, self.reference.sample
        self.normal = normal or AcceptedReference(
            self.distributions.counts,
            self.distributions.rates,
            training.shape,
            training.noise,
            sample.summaries,
            sample.weights,
        )

    def due_windows(self) -> list[int]:
        """The starts of the windows to look at now, the shortest first."""
        now, starts = self.history.now, []
        for length in LIVE_WINDOWS:
            if now % max(1, length // 8) == 0 and now > max(1, length // 4):
                starts.append(max(now - length, 0))
        return starts

    def seasonal(self, allowances: Array, start: int) -> Array:
        """Allowances by window length, along the last axis, at the window from `start` to now.

        Traffic that comes faster than the training rows did passes through less weather in the
        same number of events, and gets the allowance of a reference window as long in time.
        """
        blocks = min(self.history.now - start, self.blocks_in_time(start))
        place = float(
            np.interp(np.log(max(blocks, 1e-9)), np.log(WINDOWS), np.arange(len(WINDOWS)))
        )
        lower = min(int(place), len(WINDOWS) - 2)
        return allowances[..., lower] * (1 - (place - lower)) + allowances[..., lower + 1] * (
            place - lower
        )

    def blocks_in_time(self, start: int) -> float:
        """How many of the reference's blocks would pass in the time of this window."""
        rate = float(self.distributions.rows_per_second)
        return np.inf if np.isnan(rate) else self.history.span(start) * rate / BLOCK_EVENTS

    def patience(self, scope: int, window: int) -> int:
        """Blocks after which a finding that has not come again is over. More if sparse."""
        sparse = _QUIET_EVENTS / max(self.normal.rates[scope] * BLOCK_EVENTS, 0.1)
        return int(max(RECENT_BLOCKS, window // 2, sparse))

    def open_to(self, start: int) -> Array:
        """A mask over the tracks: those whose last alert had ended before this block."""
        allowed = np.ones(self.prediction_track + 1, bool)
        allowed[[t for t, block in self.memory.cleared.items() if block > start and t >= 0]] = False
        return allowed[self.owner]

    def player_name(self, track: int) -> str:
        return self.bundle.schema.players[self.bundle.schema.player_of[track]]

    # A *series* is one player's attribution to one watched output.

    @cached_property
    def series_curves(self) -> Array:
        curves = self.reference.tracks.curves[self.binner.track_of_player]
        return curves.transpose(0, 2, 1).reshape(-1, curves.shape[1]).astype(float)

    @cached_property
    def series_units(self) -> Array:
        sample = self.reference.sample
        influence = np.average(np.abs(sample.attributions), axis=0, weights=sample.weights)
        return np.maximum(influence, 1e-3 * self.distributions.output_spread).ravel()

    def series_values(self, sample: Sample) -> tuple[Array, Array]:
        """The rows' attributions and their curves' values, each of shape (series, rows)."""
        tracks, count = self.binner.track_of_player, len(self.series_units)
        expected = self.reference.tracks.curves[tracks, sample.bins[:, tracks]]
        return sample.attributions.reshape(-1, count).T, expected.reshape(-1, count).T

    def correction(self, sample: Sample) -> skew.Correction:
        return skew.correction(*self.series_values(sample), sample.weights, self.series_units)

    @cached_property
    def training_correction(self) -> skew.Correction:
        return self.correction(self.reference.sample)

    def per_player(self, by_series: Array) -> Array:
        """The largest over the watched outputs, each in its own standard deviations."""
        return (
            by_series.reshape(len(self.bundle.schema.players), -1)
            / self.distributions.output_spread
        ).max(axis=1)

    def distances(self, counts: Array, base: Array, live: skew.Correction | None = None) -> Array:
        """Each player's distance between two sets of counts, of shape (tracks, BINS)."""
        tracks = self.binner.track_of_player
        change = np.repeat(
            shares(counts[tracks]) - shares(base[tracks]), len(self.bundle.manifest.watched), axis=0
        )
        training = live and self.training_correction
        return self.per_player(
            skew.distances(self.series_curves, change, self.series_units, live, training)
        )

    def skews(self, scope: int, start: int) -> Array:
        """Each player's skew against training since `start`."""
        live = self.correction(self.history.sample(start)) if scope == ALL else None
        return self.distances(
            self.history.counts(start)[scope], self.distributions.counts[scope], live
        )

    def accept(self, tracks: list[int], start: int) -> None:
        """Take these tracks since `start`, and what follows from them, as normal."""
        live, counts = (
            self.history.counts(min(start, self.history.now - 1)),
            self.normal.counts.copy(),
        )
        moved = [*np.flatnonzero(np.isin(self.owner, tracks)).tolist(), self.prediction_track]
        counts[:, moved], counts[RARE] = live[:, moved], live[RARE]
        sample = self.history.sample(start)
        sizes, correction = live[:, -1].sum(axis=1), self.correction(sample)
        rates, summaries = sizes / sizes[ALL], (sample.summaries, sample.weights)
        if not len(sample) or not set(tracks) & set(self.bundle.schema.media):
            summaries = self.normal.summaries, self.normal.summary_weights
        self.normal = AcceptedReference(
            counts, rates, correction.shape, correction.noise, *summaries
        )
