"""Distances between distributions of attributions, for one image or text feature.

Such a feature is followed through its *aspects* (see `schema/aspects.py`). Each aspect has a
gauge, which is counted in a track as a tabular feature's values are. It also has a summary of
the attributions, which only explained rows have.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.monitors import constants
from skewlight.schema.arrays import Array
from skewlight.schema.aspects import Aspect
from skewlight.schema.kinds import media_kind
from skewlight.stats import samples
from skewlight.stats.bins import shares


@dataclass(frozen=True)
class AspectCurves:
    bundle: Bundle
    column: int
    #: The deviance that a period of the reference may show by chance.
    chance_limit: float

    @cached_property
    def aspects(self) -> list[Aspect]:
        return media_kind(self.bundle.schema.features[self.column]).aspects()

    @property
    def tracks(self) -> list[int]:
        """The track of each aspect's gauge."""
        return self.bundle.binner.aspect_tracks[self.column]

    @cached_property
    def summary_columns(self) -> slice:
        """Where this feature's aspects lie among the summaries of all images and texts."""
        by_column = self.bundle.binner.aspect_tracks
        first = sum(len(tracks) for column, tracks in by_column.items() if column < self.column)
        return slice(first, first + len(self.tracks))

    @cached_property
    def seasonal_allowance(self) -> Array:
        """For each aspect, the deviance per row that the season may add to chance."""
        sample = self.bundle.reference.sample
        allowance = np.zeros(len(self.tracks))
        for rows in np.array_split(np.arange(len(sample.weights)), constants.MEDIA_PERIODS):
            gaps = self.gaps(
                sample.summaries[rows], sample.weights[rows], sample.summaries, sample.weights
            )
            excess = np.array([gap.deviance for gap in gaps]) - self.chance_limit
            per_row = constants.MEDIA_SEASONAL_MARGIN * excess / max(len(rows), 1)
            allowance = np.maximum(allowance, per_row)
        return allowance

    def scaled(self, summaries: Array) -> Array:
        """Shape (aspects, rows), in the output's standard deviations or as shares."""
        return (summaries[:, self.summary_columns] / self._units).T

    def gaps(
        self, live: Array, live_weights: Array, base: Array, base_weights: Array
    ) -> list[samples.Gap]:
        """Compare each aspect between the summaries of two samples."""
        return [
            samples.gap(live_values, live_weights, base_values, base_weights)
            for live_values, base_values in zip(self.scaled(live), self.scaled(base), strict=True)
        ]

    def distance(self, aspect: int, live: Array, base: Array) -> float:
        """How far an aspect's summary moves between two histograms of its gauge."""
        sizes = live.sum(), base.sum()
        return samples.sure_distance(self._curves[aspect], shares(live), shares(base), sizes)

    def largest_distance(self, counts: Array, base: Array) -> float:
        """The largest over the aspects, between two sets of counts of shape (tracks, BINS)."""
        return max(
            self.distance(aspect, counts[track], base[track])
            for aspect, track in enumerate(self.tracks)
        )

    @cached_property
    def _units(self) -> Array:
        reference = self.bundle.reference
        spread = reference.distributions.output_spread.mean()
        means = reference.sample.summaries[:, self.summary_columns].mean(axis=0)
        sizes = np.nan_to_num(means, nan=1).clip(1e-30)
        return np.array(
            [
                {"output": spread, "share": 1, "size": size}[aspect.unit]
                for aspect, size in zip(self.aspects, sizes, strict=True)
            ]
        )

    @cached_property
    def _curves(self) -> list[Array]:
        """Each aspect's mean summary in each bin of its gauge."""
        sample = self.bundle.reference.sample
        by_aspect = np.nan_to_num(self.scaled(sample.summaries))
        return [
            samples.mean_by_bin(sample.bins[:, track], summaries, sample.weights)
            for track, summaries in zip(self.tracks, by_aspect, strict=True)
        ]
