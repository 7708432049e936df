"""The reference: the training data's distributions of values, attributions and outputs.

The monitor compares live traffic with these arrays. Both are counted in the same bins
(`stats/bins.py`), for each scope and each track:

- A *scope* is a set of rows. The scopes are all rows, the rare rows, and then each slice.
- A *track* is one quantity of a row. The tracks are each feature, each group of features, the
  further aspects of each image and text (`schema/aspects.py`), and last the prediction.

The fields' names are the arrays' names in `reference.npz`, so they are part of the stored format.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from skewlight.bundle.manifest import Slice
from skewlight.schema.arrays import Array
from skewlight.schema.features import Schema
from skewlight.schema.kinds import media_kind
from skewlight.schema.rows import Rows
from skewlight.stats import bins as binning
from skewlight.stats.g_test import value_gaps

# The indexes of the first two scopes.
ALL = 0
RARE = 1


@dataclass(frozen=True)
class Tracks:
    """How each track's values are put into bins, and what attribution each bin tends to get."""

    #: The edges between the bins, shape (tracks, VALUE_BINS - 1). Categories do not use them.
    edges: Array
    #: A typical value or category code of each bin, shape (tracks, BINS).
    typical: Array
    #: The bin of each category, for one categorical feature after another.
    category_bins: Array
    #: The mean attribution in each bin, shape (tracks, BINS, watched outputs).
    curves: Array


@dataclass(frozen=True)
class Distributions:
    """The training data's histograms, and how much they varied over time.

    An *allowance* raises an alert threshold by the variation that training already showed.
    """

    #: Shape (scopes, tracks, BINS). Weighted counts are scaled to their effective sample size.
    counts: Array
    #: Shape (scopes, tracks, WINDOWS, FAMILIES).
    allowances: Array
    #: The allowances for `rates`, shape (scopes, WINDOWS).
    rate_allowances: Array
    #: Each scope's share of all rows, shape (scopes,).
    rates: Array
    #: The standard deviation of each watched output.
    output_spread: Array
    #: The standard deviation of the prediction.
    prediction_spread: Array
    #: NaN if the training table has no times.
    rows_per_second: Array
    #: The uncertainty of `counts` for a feature with many categories. Unchanged traffic may show
    #: anything between `counts - doubts` and `counts + doubts`. The values have signs, so that they
    #: can be summed over a set of bins.
    doubts: Array = field(default_factory=lambda: np.zeros(binning.BINS))
    #: Only in a bundle without `Movements`: the distance between two adjacent windows that counts
    #: as a step, shape (tracks, WINDOWS).
    step_limits: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Backgrounds:
    """Training rows on which the monitor simulates a change without running the model."""

    #: Shape (backgrounds, features).
    bins: Array
    #: The model's scores, shape (backgrounds, scores).
    scores: Array
    #: Each background's weight in each scope, shape (scopes, backgrounds). Each row sums to 1.
    weights: Array
    #: How the watched outputs change when one feature is moved into each bin, shape (features,
    #: backgrounds, BINS, watched outputs).
    responses: Array


@dataclass(frozen=True)
class Sample:
    """Explained rows in time order, from the training data or from live traffic."""

    #: Shape (rows, tracks).
    bins: Array
    #: Shape (rows, players, watched outputs).
    attributions: Array
    #: How many rows each one stands for, shape (rows,).
    weights: Array
    #: The model's scores, shape (rows, scores).
    scores: Array
    #: The summaries of the attributions in images and texts, shape (rows, aspects).
    summaries: Array


@dataclass(frozen=True)
class Outcomes:
    """How the model's predictions compare with the training labels. Empty without labels."""

    #: The mean of label minus prediction, shape (features, BINS, watched outputs).
    residuals: Array
    #: The variance of the residuals' sums over stretches of time, divided by the variance that
    #: independent residuals would give. It has the shape of `residuals`.
    burstiness: Array


@dataclass(frozen=True)
class Movements:
    """How the training rows changed over time. The arrays are empty in an older bundle."""

    #: The largest changes beyond chance, shape (scopes, tracks, SWING_ROWS, SIGNS). See
    #: `stats/swings.py`.
    swings: Array = field(default_factory=lambda: np.empty(0))
    #: The histograms of the first rows and of the last, shape (2, tracks, BINS). They give a trend.
    ends: Array = field(default_factory=lambda: np.empty(0))
    #: 1 for a number that only rises, -1 for one that only falls, and else 0. Shape (tracks,).
    directions: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Pairs:
    """Pairs of features whose values go together (`stats/agreement.py`). Old bundles have none."""

    #: Shape (pairs, 2).
    columns: Array = field(default_factory=lambda: np.empty(0))
    #: The score of each two bins, shape (pairs, BINS, BINS).
    tables: Array = field(default_factory=lambda: np.empty(0))
    #: The mean score of new rows, how far it falls if a pair's values come from different rows, and
    #: the scores' standard deviation. Each has shape (pairs,).
    means: Array = field(default_factory=lambda: np.empty(0))
    spans: Array = field(default_factory=lambda: np.empty(0))
    spreads: Array = field(default_factory=lambda: np.empty(0))
    #: The largest changes of the mean score beyond chance, shape (pairs, AGREEMENT_COMPARISONS).
    swings: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Reference:
    """All of a bundle's arrays about its training data."""

    tracks: Tracks
    distributions: Distributions
    backgrounds: Backgrounds
    sample: Sample
    outcomes: Outcomes
    movements: Movements
    pairs: Pairs


@dataclass(frozen=True)
class Validation:
    """Labelled rows that the model was not fitted on, in time order. `validation.npz` has them."""

    #: Shape (rows, features).
    bins: Array
    #: What the server would answer, shape (rows, output.width).
    predictions: Array
    #: Class indexes, or the values of a regression.
    labels: Array
    weights: Array


@dataclass(frozen=True)
class Binner:
    """Puts rows and their predictions into the bins of every track, and into scopes."""

    schema: Schema
    tracks: Tracks
    slices: tuple[Slice, ...] = ()

    @cached_property
    def category_tables(self) -> list[Array]:
        """For each feature, the bin of each of its categories."""
        sizes = [len(feature.categories) for feature in self.schema.features]
        return np.split(self.tracks.category_bins, np.cumsum(sizes))[:-1]

    @cached_property
    def group_columns(self) -> list[list[int]]:
        """For each group, the columns of its members."""
        return [
            [self.schema.names.index(name) for name in members] for _, members in self.schema.groups
        ]

    @cached_property
    def track_of_player(self) -> Array:
        """Shape (players,)."""
        track_names = self.schema.names + tuple(name for name, _ in self.schema.groups)
        track_by_name = {name: track for track, name in enumerate(track_names)}
        return np.array([track_by_name[player] for player in self.schema.players])

    @cached_property
    def categorical(self) -> Array:
        """Which tracks are categorical features, shape (tracks,)."""
        by_feature = [feature.categorical for feature in self.schema.features]
        return np.pad(by_feature, (0, len(self.tracks.edges) - len(by_feature)))

    @cached_property
    def gaps(self) -> Array:
        """The distances between neighbouring bins of each track. They are NaN for categories."""
        gaps = [value_gaps(typical) for typical in self.tracks.typical]
        return np.where(self.categorical[:, None], np.nan, gaps)

    @cached_property
    def aspect_tracks(self) -> dict[int, list[int]]:
        """By the column of an image or a text, the tracks of its aspects.

        The first aspect uses the feature's track.
        """
        tracks_by_column = {}
        next_track = len(self.schema.features) + len(self.schema.groups)
        for column in self.schema.media:
            further_aspects = len(media_kind(self.schema.features[column]).aspects()) - 1
            tracks_by_column[column] = [column, *range(next_track, next_track + further_aspects)]
            next_track += further_aspects
        return tracks_by_column

    def gauges(self, rows: Rows) -> dict[int, Array]:
        """By the column of an image or a text, its measured aspects with shape (rows, aspects)."""
        gauges_by_column = {}
        for column, tracks in self.aspect_tracks.items():
            by_row = list(map(media_kind(rows.features[column]).gauges, rows.items(column)))
            gauges_by_column[column] = np.reshape(by_row, (-1, len(tracks)))
        return gauges_by_column

    def bin_column(self, column: int, values: Array) -> Array:
        """The bins of one feature's values or category codes."""
        if self.schema.features[column].categorical:
            return binning.bin_categories(values, self.category_tables[column])
        return binning.bin_numbers(values, self.tracks.edges[column])

    def feature_bins(self, rows: Rows, gauges: dict[int, Array] | None = None) -> Array:
        """Shape (rows, features). Pass the rows' `gauges` if they have been measured already."""
        gauges = gauges or self.gauges(rows)
        bins = np.empty(rows.values.shape, np.uint8)
        for column, values in enumerate(rows.values.T):
            binned_values = gauges[column][:, 0] if column in gauges else values
            bins[:, column] = self.bin_column(column, binned_values)
        return bins

    def group_curves(self, feature_bins: Array) -> list[Array]:
        """For each group, the sum of its members' curves, shape (rows, watched outputs).

        A group has no single value, so its track counts this sum.
        """
        return [
            self.tracks.curves[columns, feature_bins[:, columns]].sum(axis=1)
            for columns in self.group_columns
        ]

    def bins(self, rows: Rows, predictions: Array) -> Array:
        """Each row's bin in every track, shape (rows, tracks)."""
        gauges = self.gauges(rows)
        feature_bins = self.feature_bins(rows, gauges)
        derived_values = [sums[:, 0] for sums in self.group_curves(feature_bins)]
        for by_aspect in gauges.values():
            derived_values.extend(by_aspect.T[1:])
        derived_values.append(prediction_value(predictions))
        derived_edges = self.tracks.edges[len(self.schema.features) :]
        derived_bins = map(binning.bin_numbers, derived_values, derived_edges)
        return np.column_stack([feature_bins, *(bins.astype(np.uint8) for bins in derived_bins)])

    def scopes(self, rows: Rows, rare: Array) -> Array:
        """Which rows are in each scope, shape (scopes, rows). `rare` is a mask of the rows."""
        memberships = [np.ones(len(rows), bool), rare]
        for row_slice in self.slices:
            values = rows.values[:, row_slice.column]
            memberships.append((row_slice.low <= values) & (values < row_slice.high))
        return np.array(memberships)


def prediction_value(predictions: Array) -> Array:
    """What the prediction's track counts: the prediction, or the index of the top class."""
    if predictions.shape[1] == 1:
        return predictions[:, 0]
    return predictions.argmax(axis=1).astype(float)
