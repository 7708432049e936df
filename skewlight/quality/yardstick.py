"""`Yardstick`: what one version's quality is judged against.

It is taken from the bundle once, and then kept in the database. So the pages need no bundle, and a
retired version can be judged after its bundle is gone.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL, Binner, Tracks
from skewlight.quality import constants, psi
from skewlight.quality.calibration import (
    Calibration,
    ScoredRows,
    calibrate,
    feature_basis,
    uncalibrated,
)
from skewlight.quality.summary import MAX_RANKED_CLASSES, Summary, summarise
from skewlight.schema.arrays import Array
from skewlight.schema.features import Schema
from skewlight.schema.outputs import Output
from skewlight.stats.bins import effective_size
from skewlight.store.ledger.columns import to_rows

#: A feature with more categories than this is too large to keep, and too thinly spread to help.
_MOST_CATEGORIES = 5_000


@dataclass(frozen=True)
class ScoreReference:
    """The deciles of one column of the predictions, and how many reference rows each one holds."""

    column: int
    edges: Array
    counts: Array


@dataclass(frozen=True)
class Yardstick:
    output: Output
    #: The features that the calibration looks at, and how to put their values into bins.
    schema: Schema
    tracks: Tracks
    #: The `feature_basis` of those features.
    basis: Array
    #: From the validation rows, or else from the training rows.
    score_references: tuple[ScoreReference, ...]
    validation: Summary | None
    #: None for a model with too many classes to estimate.
    calibration: Calibration | None
    #: The columns of `--segment`.
    segments: tuple[str, ...] = ()

    def feature_bins(self, table: pa.Table) -> Array:
        """The bins of a ledger's table, shape (rows, features)."""
        return Binner(self.schema, self.tracks).feature_bins(to_rows(table, self.schema.features))

    def calibrated_on(self, rows: ScoredRows, labels: Array) -> "Yardstick":
        assert self.calibration
        has_scores = self.calibration.has_scores
        return replace(
            self, calibration=calibrate(self.output, rows, labels, self.basis, has_scores)
        )


def without_bundle(output: Output, has_scores: bool) -> Yardstick:
    """For a version whose bundle cannot be opened. It has no PSI and no validation figure."""
    nothing = np.zeros((0, 0))
    tracks = Tracks(nothing, nothing, np.zeros(0, np.uint8), nothing)
    can_be_estimated = len(output.classes) <= MAX_RANKED_CLASSES
    calibration = uncalibrated(output, has_scores) if can_be_estimated else None
    return Yardstick(output, Schema(()), tracks, nothing, (), None, calibration)


def from_bundle(bundle: Bundle, has_scores: bool) -> Yardstick:
    """`has_scores` is False if the version's server gives only classes."""
    output = bundle.output
    reference = bundle.reference
    columns = influential_columns(bundle)[: constants.CALIBRATED_FEATURES]
    yardstick = without_bundle(output, has_scores)
    category_bins = [bundle.binner.category_tables[column] for column in columns]
    yardstick = replace(
        yardstick,
        segments=bundle.manifest.segments,
        schema=Schema(tuple(bundle.schema.features[column] for column in columns)),
        tracks=replace(
            yardstick.tracks,
            edges=reference.tracks.edges[columns],
            category_bins=np.concatenate([yardstick.tracks.category_bins, *category_bins]),
        ),
        basis=feature_basis(
            reference.distributions.counts[ALL, columns], bundle.binner.categorical[columns]
        ),
    )
    validation = bundle.validation
    if validation is None:
        predictions = output.predictions(reference.sample.scores.astype(float))
        references = _score_references(bundle, predictions, reference.sample.weights)
        return replace(yardstick, score_references=references)
    predictions = validation.predictions.astype(float)
    weights = validation.weights * (effective_size(validation.weights) / validation.weights.sum())
    decisions = output.decisions(predictions)
    yardstick = replace(
        yardstick,
        score_references=_score_references(bundle, predictions, weights),
        validation=summarise(output, predictions, decisions, validation.labels, weights),
    )
    if yardstick.calibration is None:
        return yardstick
    rows = ScoredRows(predictions, decisions, validation.bins[:, columns], weights)
    return yardstick.calibrated_on(rows, validation.labels)


def influential_columns(bundle: Bundle) -> list[int]:
    """The features whose bins can tell about outcomes, the most influential first."""
    schema = bundle.schema
    influences = [bundle.manifest.influence[schema.players[player]] for player in schema.player_of]
    usable = [
        column
        for column, feature in enumerate(schema.features)
        if not feature.is_media and len(feature.categories) <= _MOST_CATEGORIES
    ]
    usable.sort(key=lambda column: -influences[column])
    return usable


def _score_references(
    bundle: Bundle, predictions: Array, weights: Array
) -> tuple[ScoreReference, ...]:
    weights = weights * (effective_size(weights) / weights.sum())
    references = []
    for column in bundle.manifest.watched:
        scores = predictions[:, column]
        edges = psi.decile_edges(scores, weights)
        references.append(ScoreReference(column, edges, psi.count_in_bins(scores, edges, weights)))
    return tuple(references)
