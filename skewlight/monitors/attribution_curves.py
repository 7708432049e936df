"""Distances between distributions of attributions, for tabular features and their groups.

A feature's *curve* gives its mean attribution in each bin of its values. A *series* is one
player's attribution to one watched output. `stats/skew.py` has the method.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import Sample
from skewlight.monitors import constants
from skewlight.schema.arrays import Array
from skewlight.stats import skew
from skewlight.stats.bins import shares


@dataclass(frozen=True)
class AttributionCurves:
    bundle: Bundle

    @cached_property
    def units(self) -> Array:
        """Each series' influence in training, which serves as its scale."""
        reference = self.bundle.reference
        sample = reference.sample
        influence = np.average(np.abs(sample.attributions), axis=0, weights=sample.weights)
        smallest = constants.MIN_INFLUENCE * reference.distributions.output_spread
        return np.maximum(influence, smallest).ravel()

    @cached_property
    def training_correction(self) -> skew.Correction:
        return self.correction(self.bundle.reference.sample)

    @cached_property
    def seasonal_allowance(self) -> Array:
        """For each series, how far its correction may stray with the season, beyond noise."""
        sample = self.bundle.reference.sample
        excesses = [np.zeros(len(self.units))]
        for rows in np.array_split(np.arange(len(sample.weights)), constants.INTERACTION_PERIODS):
            period = Sample(*(array[rows] for array in vars(sample).values()))
            signal, noise = skew.disagreement(self.correction(period), self.training_correction)
            excesses.append(signal - constants.INTERACTION_NOISE_MARGIN * noise)
        return constants.INTERACTION_SEASONAL_MARGIN * np.max(excesses, axis=0)

    def correction(self, sample: Sample) -> skew.Correction:
        """What the curves get wrong about the attributions of these rows."""
        tracks = self.bundle.binner.track_of_player
        from_curves = self.bundle.reference.tracks.curves[tracks, sample.bins[:, tracks]]
        series_count = len(self.units)
        return skew.correction(
            sample.attributions.reshape(-1, series_count).T,
            from_curves.reshape(-1, series_count).T,
            sample.weights,
            self.units,
        )

    def distances(self, counts: Array, base: Array, sample: Sample | None = None) -> Array:
        """Each player's distance between two sets of counts, both of shape (tracks, BINS).

        `sample` is the explained rows behind `counts`. With it, interactions are included.
        """
        tracks = self.bundle.binner.track_of_player
        change = shares(counts[tracks]) - shares(base[tracks])
        change = np.repeat(change, len(self.bundle.manifest.watched), axis=0)
        corrections = () if sample is None else (self.correction(sample), self.training_correction)
        return self.by_player(skew.distances(self._series_curves, change, self.units, *corrections))

    def by_player(self, by_series: Array) -> Array:
        """Each player's largest value over the watched outputs, in their standard deviations."""
        by_output = by_series.reshape(len(self.bundle.schema.players), -1)
        return (by_output / self.bundle.reference.distributions.output_spread).max(axis=1)

    @cached_property
    def _series_curves(self) -> Array:
        """Shape (series, BINS)."""
        curves = self.bundle.reference.tracks.curves[self.bundle.binner.track_of_player]
        return curves.transpose(0, 2, 1).reshape(-1, curves.shape[1]).astype(float)
