"""Building the reference from the training rows and the model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from skewlight.bundle.manifest import Slice
from skewlight.bundle.reference import (
    RARE,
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
from skewlight.registration import media_sample, probing
from skewlight.registration.category_reference import (
    FEWEST_CATEGORIES,
    expected_counts,
    scores_as_served,
)
from skewlight.registration.sample_sizes import sample_sizes
from skewlight.registration.training import Training
from skewlight.schema.base import Array
from skewlight.schema.outputs import Rarity
from skewlight.schema.rows import concatenate
from skewlight.stats import bins as binning
from skewlight.stats.bins import BINS, FIRST_VALUE, UNSEEN, VALUE_BINS
from skewlight.stats.constants import BLOCK_EVENTS, WINDOWS
from skewlight.stats.g_test import FAMILIES
from skewlight.stats.sampling import chances, systematic_sample
from skewlight.stats.tolerances import allowances, step_limits

#: Called with the name of a stage and the share of it that is done.
Progress = Callable[[str, float], None]

_EXPLAINED_ROWS = 3_000
#: Evaluations for the whole explained sample, which shrinks to a tenth for a costly model.
_EXPLAINED_EVALUATIONS = 20_000_000
_BACKGROUNDS_PER_SLICE = 24
_CURVE_BACKGROUNDS = 64
_STRETCHES = 32
_MOST_RESPONSES = 30_000_000
#: Probing grows with the square of the features. Beyond this many it may be off by this share of
#: the output's spread, a fiftieth of what pages.
_FULLY_PROBED, _SLACK = 64, 0.0005


@dataclass(frozen=True)
class ReferenceBuilder:
    explainer: Explainer
    training: Training
    scores: Array
    rarity: Rarity
    slices: tuple[Slice, ...]
    watched: tuple[int, ...]
    question: ExplainConfig
    progress: Progress

    def measure(self, labels: Array | None) -> Reference:
        output, rows = self.explainer.output, self.training.rows
        random = np.random.default_rng(0)
        predictions = output.predictions(self.scores)
        rare = self.rarity.flags(predictions, output.decisions(predictions))
        gauged = Binner(self.training.schema, Tracks(*[np.empty(0)] * 4)).gauges(rows)
        binner = self._feature_binner(gauged, random)
        scopes = binner.scopes(rows, rare)
        chosen, weights = self._choose_backgrounds(scopes, predictions, random)
        curves, responses = self._probe(binner.tracks.typical, chosen, random)
        binner = self._with_derived_tracks(
            replace(binner, tracks=replace(binner.tracks, curves=curves)), gauged, predictions
        )
        bins = binner.bins(rows, predictions)
        return Reference(
            binner.tracks,
            self._distributions(binner, bins, scopes),
            Backgrounds(
                bins[chosen, : len(rows.features)], self.scores[chosen], weights, responses
            ),
            self._explain_sample(bins, rare, random),
            self._outcomes(bins, predictions, labels),
        )

    @property
    def _contrast(self) -> Array:
        """From scores to the watched outputs."""
        return self.explainer.output.contrast(np.array(self.watched)).T

    def _draw(self, count: int, random: np.random.Generator) -> Array:
        weights = self.training.weights
        return random.choice(len(weights), count, p=weights / weights.sum())

    def _feature_binner(self, gauged: dict[int, Array], random: np.random.Generator) -> Binner:
        rows, weights = self.training.rows, self.training.weights
        edges = np.zeros((len(rows.features), VALUE_BINS - 1))
        typical, tables = np.zeros((len(edges), BINS)), [np.empty(0, np.uint8)]
        backgrounds = rows[self._draw(32, random)]
        for j, (feature, values) in enumerate(zip(rows.features, rows.values.T, strict=True)):
            if feature.categorical:
                present = ~np.isnan(values)
                mass = np.bincount(
                    values[present].astype(int), weights[present], len(feature.categories)
                )
                effect = probing.category_effects(
                    self.explainer, backgrounds, j, self._contrast[:, 0]
                )
                table, typical[j] = binning.category_bins(mass, effect)
                tables.append(table)
            else:
                edges[j], typical[j] = binning.numeric_bins(
                    gauged[j][:, 0] if j in gauged else values, weights
                )
            self.progress("Binning values", (j + 1) / len(edges))
        tracks = Tracks(edges, typical, np.concatenate(tables), np.empty(0))
        return Binner(self.training.schema, tracks, self.slices)

    def _choose_backgrounds(
        self, scopes: Array, predictions: Array, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Rows from each stratum: the rare, those nearest to being rare, each slice, and all."""
        weights, rare = self.training.weights, scopes[RARE]
        cells = len(self.training.schema.features) * BINS * len(self.watched)
        sizes = sample_sizes(self.training.rows)
        affordable = _MOST_RESPONSES // cells
        total = int(np.clip(affordable, sizes.fewest_backgrounds, sizes.most_backgrounds))
        if self.rarity.classes and predictions.shape[1] > 1:
            nearness = predictions[:, self.rarity.classes].sum(axis=1)
        else:
            ranks = predictions.max(axis=1).argsort().argsort() / len(rare)
            nearness = (
                np.abs(ranks - 0.5)
                if not self.rarity.classes
                else ranks * (2 * self.rarity.classes[0] - 1)
            )
        common = np.flatnonzero(~rare)
        near = np.zeros_like(rare)
        near[common[np.argsort(-nearness[common])[: max(2 * rare.sum(), 16)]]] = True
        strata = [(rare, total * 5 // 16), (near, total * 5 // 16), (scopes[0], total * 6 // 16)]
        strata += [(inside, _BACKGROUNDS_PER_SLICE) for inside in scopes[RARE + 1 :]]
        inclusion = sum(chances(weights * inside, count) for inside, count in strata)
        chosen, inclusion = systematic_sample(np.minimum(inclusion, 1), random)
        stand_for = scopes[:, chosen] * weights[chosen] / inclusion
        return chosen, binning.shares(stand_for)

    def _probe(
        self, typical: Array, chosen: Array, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Each feature's attribution curve, and the backgrounds' responses."""
        rows, baselines = self.training.rows, self.explainer.baselines
        media = self.training.schema.media
        if len(media) == len(rows.features):
            responses = np.zeros((len(media), len(chosen), BINS, len(self.watched)), np.float32)
            return responses[:, 0], responses
        # A Shapley value is the mean gain over coalitions in which each other feature is present
        # with one uniformly drawn probability; the rest stay at the baseline.
        presence = (np.arange(_CURVE_BACKGROUNDS) + 0.5) / _CURVE_BACKGROUNDS
        present = random.random((_CURVE_BACKGROUNDS, len(rows.features))) < presence[:, None]
        present[:, media] = True
        foils = baselines.values[np.arange(_CURVE_BACKGROUNDS) % len(baselines)]
        mixes = np.where(present, rows.values[self._draw(_CURVE_BACKGROUNDS, random)], foils)
        probes, done = probing.probe_rows(self.explainer, typical), iter(range(1, 1 << 30))
        spread = _spread(self.scores @ self._contrast, self.training.weights)
        gains, responses = probing.responses(
            self.explainer,
            replace(baselines, values=mixes, media=rows.media),
            replace(baselines, values=rows.values[chosen], media=rows.media),
            concatenate([probes, baselines[:16]]),
            self._contrast,
            _SLACK * spread if len(rows.features) > _FULLY_PROBED else None,
            lambda: self.progress("Probing the model", next(done) / len(rows.features)),
        )
        curves = gains[:, :BINS] - gains[:, BINS:].mean(axis=1, keepdims=True)
        return curves, np.ascontiguousarray(responses[:, :, :BINS])

    def _with_derived_tracks(
        self, binner: Binner, gauged: dict[int, Array], predictions: Array
    ) -> Binner:
        """Add the tracks of groups, by their members' summed curves; of aspects; of predictions."""
        tracks, weights = binner.tracks, self.training.weights
        sums = binner.group_curves(binner.feature_bins(self.training.rows, gauged))
        values = [group[:, 0] for group in sums]
        values += [
            *(v for own in gauged.values() for v in own.T[1:]),
            prediction_value(predictions),
        ]
        edges, typical = zip(*(binning.numeric_bins(own, weights) for own in values), strict=True)
        curves = np.zeros((len(values), *tracks.curves.shape[1:]), np.float32)
        for index, group in enumerate(sums):
            bins = binning.bin_numbers(values[index], edges[index])
            curves[index] = _bin_means(bins, group, weights)
            curves[index, FIRST_VALUE:, 0] = typical[index][FIRST_VALUE:]
        return replace(
            binner,
            tracks=Tracks(
                np.vstack([tracks.edges, *edges]),
                np.vstack([tracks.typical, *typical]),
                tracks.category_bins,
                np.concatenate([tracks.curves, curves]),
            ),
        )

    def _distributions(self, binner: Binner, bins: Array, trained_scopes: Array) -> Distributions:
        """What unchanged traffic will look like, with the unseen categories that it will have."""
        output = self.explainer.output
        predictions = output.predictions(
            scores_as_served(self.explainer, self.training.rows, self.scores)
        )
        rare = self.rarity.flags(predictions, output.decisions(predictions))
        scopes = binner.scopes(self.training.rows, rare)
        bins = bins.copy()
        bins[:, -1] = binning.bin_numbers(prediction_value(predictions), binner.tracks.edges[-1])
        features, weights, tracks = (
            self.training.schema.features,
            self.training.weights,
            bins.shape[1],
        )
        block = np.arange(len(bins)) // BLOCK_EVENTS
        blocks = int(block[-1]) + 1

        def by_block(own_bins: Array, mass: Array) -> Array:
            return np.bincount(block * BINS + own_bins, mass, blocks * BINS).reshape(blocks, BINS)

        masses = scopes * weights
        squares = [np.bincount(block, mass**2) for mass in masses]
        counts = np.zeros((len(scopes), tracks, BINS))
        doubts = np.zeros_like(counts)
        allowed = np.zeros((len(scopes), tracks, len(WINDOWS), len(FAMILIES)))
        steps = np.empty((tracks, len(WINDOWS)))
        for track in range(tracks):
            for scope, mass in enumerate(masses):
                own = by_block(bins[:, track], mass)
                allowed[scope, track] = allowances(own, squares[scope])
                counts[scope, track] = binning.shares(own.sum(axis=0)) * binning.effective_size(
                    mass
                )
                if scope == 0:
                    steps[track] = step_limits(own, binner.gaps[track])
            if track < len(features) and len(features[track].categories) >= FEWEST_CATEGORIES:
                counts[:, track], doubts[:, track] = expected_counts(
                    self.training.rows.values[:, track],
                    binner.category_tables[track],
                    masses,
                    trained_scopes * weights,
                )
            elif track < len(features) and features[track].categorical:
                # New categories arrive about as often as those seen only once (Good and Turing).
                codes = np.nan_to_num(self.training.rows.values[:, track], nan=-1).astype(int) + 1
                once = np.count_nonzero(np.bincount(codes)[1:] == 1) / len(codes)
                counts[:, track, UNSEEN] = once * counts[:, track].sum(axis=1)
                counts[:, track, FIRST_VALUE:] *= 1 - once
            self.progress("Measuring tolerances", (track + 1) / tracks)
        membership = [by_block(np.where(inside, 0, FIRST_VALUE), weights) for inside in scopes]
        return Distributions(
            counts,
            allowed,
            steps,
            np.array([allowances(own, squares[0])[:, 0] for own in membership]),
            masses.sum(axis=1) / weights.sum(),
            _spread(self.scores @ self._contrast, weights),
            _spread(predictions, weights).max(),
            np.array(self.training.rows_per_second),
            doubts,
        )

    def _explain_sample(self, bins: Array, rare: Array, random: np.random.Generator) -> Sample:
        rows, weights, schema = self.training.rows, self.training.weights, self.training.schema
        question = replace(self.question, watched=self.watched if self.scores.shape[1] > 1 else ())
        if schema.media:
            count, question = media_sample.plan(self.explainer, rows, question)
        else:
            cost = self.explainer.explain(rows[self._draw(16, random)], question).evaluations.mean()
            count = int(
                np.clip(_EXPLAINED_EVALUATIONS / (cost + 1), _EXPLAINED_ROWS / 10, _EXPLAINED_ROWS)
            )
        inclusion = chances(weights, count * 5 // 6) + chances(weights * rare, count // 6)
        chosen, inclusion = systematic_sample(np.minimum(inclusion, 1), random)
        parts, summaries = [], []
        for part in np.array_split(chosen, min(len(chosen), sample_sizes(rows).explained_parts)):
            explained = self.explainer.explain(rows[part], question)
            parts.append(
                explained.watched if question.watched else explained.attributions[:, :, None]
            )
            summaries += [
                explained.summaries(schema, at) for at in range(len(part)) if schema.media
            ]
            self.progress("Explaining the reference", sum(map(len, parts)) / len(chosen))
        found = np.array(summaries, np.float32).reshape(len(chosen), -1)
        if question.budget < self.question.budget:
            found[:, media_sample.fine_aspects(schema)] = np.nan
        attributions = np.concatenate(parts, dtype=np.float32)
        weights = weights[chosen] / inclusion
        return Sample(bins[chosen], attributions, weights, self.scores[chosen], found)

    def _outcomes(self, bins: Array, predictions: Array, labels: Array | None) -> Outcomes:
        if labels is None or np.isnan(labels).all():
            return Outcomes(np.empty(0), np.empty(0))
        known = ~np.isnan(labels)
        residuals = self.explainer.output.residuals(labels[known], predictions[known])[
            :, self.watched
        ]
        weights, columns = (
            self.training.weights[known],
            bins[known, : len(self.training.schema.features)].T,
        )
        means = np.array([_bin_means(own, residuals, weights) for own in columns])
        centred = (
            (residuals - mean[own]) * weights[:, None]
            for own, mean in zip(columns, means, strict=True)
        )
        return Outcomes(means, np.array(list(map(_burstiness, columns, centred))))


def _burstiness(bins: Array, centred: Array) -> Array:
    cells = np.arange(len(bins)) * _STRETCHES // len(bins) * BINS + bins
    ratios = []
    for column in centred.T:
        sums = np.bincount(cells, column, _STRETCHES * BINS).reshape(_STRETCHES, BINS)
        ratios.append(
            (sums**2).sum(axis=0) / np.maximum(np.bincount(bins, column**2, BINS), 1e-300)
        )
    return np.maximum(np.transpose(ratios), 1)


def _bin_means(bins: Array, values: Array, weights: Array) -> Array:
    sums = np.column_stack([np.bincount(bins, column * weights, BINS) for column in values.T])
    return np.asarray(sums / np.maximum(np.bincount(bins, weights, BINS), 1e-12)[:, None])


def _spread(values: Array, weights: Array) -> Array:
    centred = values - np.average(values, axis=0, weights=weights)
    return np.asarray(np.maximum(np.sqrt(np.average(centred**2, axis=0, weights=weights)), 1e-12))
