"""Building the reference, which live traffic is compared with, from the training rows.

`bundle/reference.py` defines the parts of the reference, and the words *scope* and *track*.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from skewlight.bundle.manifest import Slice
from skewlight.bundle.reference import (
    ALL,
    Backgrounds,
    Binner,
    Distributions,
    Outcomes,
    Reference,
    Sample,
    Tracks,
    prediction_value,
)
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.registration import category_reference, media_sample, probing
from skewlight.registration.feature_responses import choose_backgrounds, measure_responses
from skewlight.registration.reference_movements import count_by_block, measure_movements
from skewlight.registration.reference_outcomes import bin_means, measure_outcomes
from skewlight.registration.reference_pairs import measure_pairs
from skewlight.registration.sample_sizes import sample_sizes
from skewlight.registration.training import Training
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Rarity
from skewlight.stats import bins as binning
from skewlight.stats.bins import BINS, FIRST_VALUE, UNSEEN, VALUE_BINS
from skewlight.stats.constants import BLOCK_EVENTS, WINDOWS
from skewlight.stats.g_test import FAMILIES
from skewlight.stats.sampling import chances, systematic_sample
from skewlight.stats.tolerances import allowances

#: Called with the name of a stage and the share of it that is done.
Progress = Callable[[str, float], None]

#: The size of the explained sample. For a costly model it shrinks, down to a tenth.
_EXPLAINED_ROWS = 3_000
#: The model evaluations that the whole explained sample may cost.
_EXPLAINED_EVALUATIONS = 20_000_000


@dataclass(frozen=True)
class ReferenceBuilder:
    """Holds what every step needs. `build` runs the steps."""

    explainer: Explainer
    training: Training
    #: The model's scores for the training rows, of shape (rows, scores).
    scores: Array
    rarity: Rarity
    slices: tuple[Slice, ...]
    #: The indexes of the outputs that the monitor follows.
    watched: tuple[int, ...]
    config: ExplainConfig
    progress: Progress

    def build(self, labels: Array | None) -> Reference:
        """`labels` has each row's class index or value, with NaN where it is unknown."""
        rows = self.training.rows
        # The steps share one generator, so their order is part of what makes a bundle reproducible.
        random = np.random.default_rng(0)
        predictions = self.explainer.output.predictions(self.scores)
        is_rare = self._is_rare(predictions)
        gauges = self._media_gauges()
        binner = self._feature_binner(gauges, random)
        scopes = binner.scopes(rows, is_rare)
        background_indexes, background_weights = choose_backgrounds(
            self.training, self.rarity, scopes, predictions, len(self.watched), random
        )
        curves, responses = measure_responses(
            self.explainer,
            self.training,
            binner.tracks.typical,
            background_indexes,
            self._contrast,
            self._output_spread,
            random,
            partial(self.progress, "Probing the model"),
        )
        binner = replace(binner, tracks=replace(binner.tracks, curves=curves))
        binner = replace(binner, tracks=self._with_derived_tracks(binner, gauges, predictions))
        bins = binner.bins(rows, predictions)
        feature_bins = bins[:, : len(rows.features)]
        backgrounds = Backgrounds(
            bins[background_indexes, : len(rows.features)],
            self.scores[background_indexes],
            background_weights,
            responses,
        )
        movements = measure_movements(binner, rows.values, bins, scopes * self.training.weights)
        return Reference(
            binner.tracks,
            self._distributions(binner, bins, scopes),
            backgrounds,
            self._explain_sample(bins, is_rare, random),
            self._outcomes(feature_bins, predictions, labels),
            movements,
            measure_pairs(binner, bins, movements.directions),
        )

    @property
    def _contrast(self) -> Array:
        """The matrix that turns scores into watched outputs, of shape (scores, watched)."""
        return self.explainer.output.contrast(np.array(self.watched)).T

    @cached_property
    def _output_spread(self) -> Array:
        return _standard_deviations(self.scores @ self._contrast, self.training.weights)

    def _is_rare(self, predictions: Array) -> Array:
        return self.rarity.flags(predictions, self.explainer.output.decisions(predictions))

    def _media_gauges(self) -> dict[int, Array]:
        """The measurements of each image and text, such as brightness: (rows, aspects)."""
        empty = np.empty(0)
        no_tracks = Tracks(empty, empty, empty, empty)
        return Binner(self.training.schema, no_tracks).gauges(self.training.rows)

    def _feature_binner(self, gauges: dict[int, Array], random: np.random.Generator) -> Binner:
        """A binner with one track for each feature, and no curves yet."""
        rows = self.training.rows
        weights = self.training.weights
        edges = np.zeros((len(rows.features), VALUE_BINS - 1))
        typical = np.zeros((len(rows.features), BINS))
        category_tables = [np.empty(0, np.uint8)]
        backgrounds = rows[self.training.draw(32, random)]
        for column, feature in enumerate(rows.features):
            values = gauges[column][:, 0] if column in gauges else rows.values[:, column]
            if feature.categorical:
                present = ~np.isnan(values)
                category_weights = np.bincount(
                    values[present].astype(int), weights[present], len(feature.categories)
                )
                effects = probing.category_effects(
                    self.explainer, backgrounds, column, self._contrast[:, 0]
                )
                bin_of_category, typical[column] = binning.category_bins(category_weights, effects)
                category_tables.append(bin_of_category)
            else:
                edges[column], typical[column] = binning.numeric_bins(values, weights)
            self.progress("Binning values", (column + 1) / len(rows.features))
        tracks = Tracks(edges, typical, np.concatenate(category_tables), np.empty(0))
        return Binner(self.training.schema, tracks, self.slices)

    def _with_derived_tracks(
        self, binner: Binner, gauges: dict[int, Array], predictions: Array
    ) -> Tracks:
        """Add tracks for the groups, the further aspects of images and texts, and the prediction.

        A group is binned by the sum of its members' attribution curves.
        """
        tracks = binner.tracks
        weights = self.training.weights
        group_sums = binner.group_curves(binner.feature_bins(self.training.rows, gauges))
        track_values = [sums[:, 0] for sums in group_sums]
        for aspects in gauges.values():
            track_values.extend(aspects.T[1:])
        track_values.append(prediction_value(predictions))
        binnings = [binning.numeric_bins(values, weights) for values in track_values]
        edges, typical = zip(*binnings, strict=True)
        curves = np.zeros((len(track_values), *tracks.curves.shape[1:]), np.float32)
        for group, sums in enumerate(group_sums):
            bins = binning.bin_numbers(track_values[group], edges[group])
            curves[group] = bin_means(bins, sums, weights)
            curves[group, FIRST_VALUE:, 0] = typical[group][FIRST_VALUE:]
        return Tracks(
            np.vstack([tracks.edges, *edges]),
            np.vstack([tracks.typical, *typical]),
            tracks.category_bins,
            np.concatenate([tracks.curves, curves]),
        )

    def _distributions(self, binner: Binner, bins: Array, trained_scopes: Array) -> Distributions:
        """What unchanged traffic will look like, with the unseen categories that it will have."""
        rows = self.training.rows
        weights = self.training.weights
        served_scores = category_reference.scores_as_served(self.explainer, rows, self.scores)
        predictions = self.explainer.output.predictions(served_scores)
        scopes = binner.scopes(rows, self._is_rare(predictions))
        bins = bins.copy()
        bins[:, -1] = binning.bin_numbers(prediction_value(predictions), binner.tracks.edges[-1])
        # Each row's weight in each scope.
        masses = scopes * weights
        blocks = np.arange(len(rows)) // BLOCK_EVENTS
        squared_masses = [np.bincount(blocks, mass**2) for mass in masses]
        track_count = bins.shape[1]
        counts = np.zeros((len(scopes), track_count, BINS))
        track_allowances = np.zeros((len(scopes), track_count, len(WINDOWS), len(FAMILIES)))
        for track in range(track_count):
            for scope, mass in enumerate(masses):
                block_counts = count_by_block(bins[:, track], mass)
                track_allowances[scope, track] = allowances(block_counts, squared_masses[scope])
                bin_shares = binning.shares(block_counts.sum(axis=0))
                counts[scope, track] = bin_shares * binning.effective_size(mass)
            self.progress("Measuring tolerances", (track + 1) / track_count)
        counts, doubts = self._with_unseen_categories(
            binner, counts, masses, trained_scopes * weights
        )
        rate_allowances = []
        for in_scope in scopes:
            # Whether a row is in the scope is counted like a track with two bins.
            block_counts = count_by_block(np.where(in_scope, 0, FIRST_VALUE), weights)
            rate_allowances.append(allowances(block_counts, squared_masses[ALL])[:, 0])
        return Distributions(
            counts=counts,
            allowances=track_allowances,
            rate_allowances=np.array(rate_allowances),
            rates=masses.sum(axis=1) / weights.sum(),
            output_spread=self._output_spread,
            prediction_spread=_standard_deviations(predictions, weights).max(),
            rows_per_second=np.array(self.training.rows_per_second),
            doubts=doubts,
        )

    def _with_unseen_categories(
        self, binner: Binner, counts: Array, masses: Array, trained_masses: Array
    ) -> tuple[Array, Array]:
        """The counts with room for new categories, and their doubts: (scopes, tracks, BINS)."""
        counts = counts.copy()
        doubts = np.zeros_like(counts)
        for column, feature in enumerate(self.training.schema.features):
            codes = self.training.rows.values[:, column]
            if len(feature.categories) >= category_reference.FEWEST_CATEGORIES:
                counts[:, column], doubts[:, column] = category_reference.expected_counts(
                    codes, binner.category_tables[column], masses, trained_masses
                )
            elif feature.categorical:
                unseen_share = category_reference.singleton_share(codes)
                counts[:, column, UNSEEN] = unseen_share * counts[:, column].sum(axis=1)
                counts[:, column, FIRST_VALUE:] *= 1 - unseen_share
        return counts, doubts

    def _plan_sample(self, random: np.random.Generator) -> tuple[int, ExplainConfig]:
        """How many rows to explain, and how."""
        rows = self.training.rows
        config = replace(self.config, watched=self.watched if self.scores.shape[1] > 1 else ())
        if self.training.schema.media:
            return media_sample.plan(self.explainer, rows, config)
        trial = self.explainer.explain(rows[self.training.draw(16, random)], config)
        affordable_rows = _EXPLAINED_EVALUATIONS / (trial.evaluations.mean() + 1)
        return int(np.clip(affordable_rows, _EXPLAINED_ROWS / 10, _EXPLAINED_ROWS)), config

    def _explain_sample(self, bins: Array, is_rare: Array, random: np.random.Generator) -> Sample:
        """Explain a weighted sample of the rows. A sixth of it is kept for rare predictions."""
        rows = self.training.rows
        weights = self.training.weights
        schema = self.training.schema
        count, config = self._plan_sample(random)
        inclusion = chances(weights, count * 5 // 6) + chances(weights * is_rare, count // 6)
        chosen, inclusion = systematic_sample(np.minimum(inclusion, 1), random)
        attributions = []
        summaries = []
        for part in np.array_split(chosen, min(len(chosen), sample_sizes(rows).explained_parts)):
            explained = self.explainer.explain(rows[part], config)
            if config.watched:
                attributions.append(explained.watched)
            else:
                attributions.append(explained.attributions[:, :, None])
            if schema.media:
                summaries += [explained.summaries(schema, row) for row in range(len(part))]
            self.progress("Explaining the reference", sum(map(len, attributions)) / len(chosen))
        summary_matrix = np.array(summaries, np.float32).reshape(len(chosen), -1)
        if config.budget < self.config.budget:
            summary_matrix[:, media_sample.budget_sensitive_aspects(schema)] = np.nan
        return Sample(
            bins=bins[chosen],
            attributions=np.concatenate(attributions, dtype=np.float32),
            weights=weights[chosen] / inclusion,
            scores=self.scores[chosen],
            summaries=summary_matrix,
        )

    def _outcomes(self, feature_bins: Array, predictions: Array, labels: Array | None) -> Outcomes:
        if labels is None or np.isnan(labels).all():
            return Outcomes(np.empty(0), np.empty(0))
        is_labelled = ~np.isnan(labels)
        residuals = self.explainer.output.residuals(labels[is_labelled], predictions[is_labelled])
        weights = self.training.weights[is_labelled]
        return measure_outcomes(feature_bins[is_labelled], residuals[:, self.watched], weights)


def _standard_deviations(values: Array, weights: Array) -> Array:
    """The weighted standard deviation of each column. It is never zero, so it can be a divisor."""
    centred = values - np.average(values, axis=0, weights=weights)
    return np.asarray(np.maximum(np.sqrt(np.average(centred**2, axis=0, weights=weights)), 1e-12))
