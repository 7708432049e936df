"""The training data's distributions of values, attributions and outputs.

Counts are kept per *scope* (all rows, the rare ones, then each slice) and per *track* (each
feature, each group of features, the further aspects of each image and text, and last the
prediction).
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from skewlight.bundle.manifest import Slice
from skewlight.schema.base import Array
from skewlight.schema.features import Schema
from skewlight.schema.kinds import media_kind
from skewlight.schema.rows import Rows
from skewlight.stats import bins as binning
from skewlight.stats.g_test import value_gaps

ALL, RARE = 0, 1


@dataclass(frozen=True)
class Tracks:
    """How values become bins, and bins become attributions."""

    #: Shape (tracks, VALUE_BINS - 1); unused for categories.
    edges: Array
    #: A typical value or category code, shape (tracks, BINS).
    typical: Array
    #: Every categorical feature's bin for each category, end to end.
    category_bins: Array
    #: The mean attribution, shape (tracks, BINS, watched outputs).
    curves: Array


@dataclass(frozen=True)
class Distributions:
    #: Shape (scopes, tracks, BINS), scaled to the number of equal rows that they are worth.
    counts: Array
    #: Shape (scopes, tracks, WINDOWS, FAMILIES).
    allowances: Array
    #: Shape (tracks, WINDOWS).
    step_limits: Array
    #: The allowance of each scope's share of all rows, shape (scopes, WINDOWS); and that share.
    rate_allowances: Array
    rates: Array
    #: Standard deviations of the watched outputs, and of the prediction.
    output_spread: Array
    prediction_spread: Array
    #: NaN where the table has no times.
    rows_per_second: Array
    #: Among many categories, unchanged traffic may show anything from `counts` less these to
    #: `counts` plus these. They have a sign, so that they add up over a set of bins.
    doubts: Array = field(default_factory=lambda: np.zeros(binning.BINS))


@dataclass(frozen=True)
class Backgrounds:
    """Rows on which the monitor plays out a change without running the model."""

    #: Shape (backgrounds, features).
    bins: Array
    #: Shape (backgrounds, scores).
    scores: Array
    #: Shape (scopes, backgrounds); each row sums to 1.
    weights: Array
    #: Watched outputs' change with a feature in each bin: (features, backgrounds, BINS, watched).
    responses: Array


@dataclass(frozen=True)
class Sample:
    """Explained rows, in time order: of the reference, or of live traffic."""

    #: Shape (rows, tracks).
    bins: Array
    #: Shape (rows, players, watched outputs).
    attributions: Array
    #: How many rows each one stands for.
    weights: Array
    #: The model's own scores, shape (rows, scores).
    scores: Array
    #: Of the attributions in images and texts, shape (rows, aspects).
    summaries: Array


@dataclass(frozen=True)
class Outcomes:
    """What the training labels say; empty without them."""

    #: Mean label less prediction, shape (features, BINS, watched outputs).
    residuals: Array
    #: How many times more their sums vary between stretches of time than independent ones would.
    burstiness: Array


@dataclass(frozen=True)
class Reference:
    tracks: Tracks
    distributions: Distributions
    backgrounds: Backgrounds
    sample: Sample
    outcomes: Outcomes


@dataclass(frozen=True)
class Binner:
    """Puts rows and their predictions into the bins of every track."""

    schema: Schema
    tracks: Tracks
    slices: tuple[Slice, ...] = ()

    @cached_property
    def category_tables(self) -> list[Array]:
        sizes = [len(feature.categories) for feature in self.schema.features]
        return np.split(self.tracks.category_bins, np.cumsum(sizes))[:-1]

    @cached_property
    def group_columns(self) -> list[list[int]]:
        return [
            [self.schema.names.index(name) for name in group] for _, group in self.schema.groups
        ]

    @cached_property
    def track_of_player(self) -> Array:
        names = self.schema.names + tuple(name for name, _ in self.schema.groups)
        track = {name: index for index, name in enumerate(names)}
        return np.array([track[player] for player in self.schema.players])

    @cached_property
    def categorical(self) -> Array:
        """A mask over the tracks."""
        kinds = [feature.categorical for feature in self.schema.features]
        return np.pad(kinds, (0, len(self.tracks.edges) - len(kinds)))

    @cached_property
    def gaps(self) -> Array:
        """Distances between neighbouring bins of each track; NaN between categories."""
        gaps = [value_gaps(typical) for typical in self.tracks.typical]
        return np.where(self.categorical[:, None], np.nan, gaps)

    @cached_property
    def aspect_tracks(self) -> dict[int, list[int]]:
        """For each image and text, the tracks of its aspects. The first is the feature's own."""
        found, start = {}, len(self.schema.features) + len(self.schema.groups)
        for j in self.schema.media:
            further = len(media_kind(self.schema.features[j]).aspects()) - 1
            found[j], start = [j, *range(start, start + further)], start + further
        return found

    def gauges(self, rows: Rows) -> dict[int, Array]:
        """For each image and text, shape (rows, aspects)."""
        return {
            j: np.reshape(
                list(map(media_kind(rows.features[j]).gauges, rows.items(j))), (-1, len(tracks))
            )
            for j, tracks in self.aspect_tracks.items()
        }

    def bin_column(self, column: int, values: Array) -> Array:
        if self.schema.features[column].categorical:
            return binning.bin_categories(values, self.category_tables[column])
        return binning.bin_numbers(values, self.tracks.edges[column])

    def feature_bins(self, rows: Rows, gauged: dict[int, Array] | None = None) -> Array:
        bins, gauged = np.empty(rows.values.shape, np.uint8), gauged or self.gauges(rows)
        for column, values in enumerate(rows.values.T):
            own = gauged[column][:, 0] if column in gauged else values
            bins[:, column] = self.bin_column(column, own)
        return bins

    def group_curves(self, feature_bins: Array) -> list[Array]:
        """For each group its members' summed curves, shape (rows, watched outputs)."""
        return [
            self.tracks.curves[own, feature_bins[:, own]].sum(axis=1) for own in self.group_columns
        ]

    def bins(self, rows: Rows, predictions: Array) -> Array:
        """Shape (rows, tracks)."""
        of_features = self.feature_bins(rows, gauged := self.gauges(rows))
        derived = [sums[:, 0] for sums in self.group_curves(of_features)]
        derived += [values for own in gauged.values() for values in own.T[1:]]
        derived.append(prediction_value(predictions))
        edges = self.tracks.edges[len(self.schema.features) :]
        return np.column_stack([of_features, *map(binning.bin_numbers, derived, edges)]).astype(
            np.uint8
        )

    def scopes(self, rows: Rows, rare: Array) -> Array:
        """Membership, shape (scopes, rows)."""
        values = rows.values
        inside = [
            (s.low <= values[:, s.column]) & (values[:, s.column] < s.high) for s in self.slices
        ]
        return np.array([np.ones(len(rows), bool), rare, *inside])


def prediction_value(predictions: Array) -> Array:
    """What the prediction's track counts: itself, or among several classes the top one."""
    return (
        predictions[:, 0] if predictions.shape[1] == 1 else predictions.argmax(axis=1).astype(float)
    )
