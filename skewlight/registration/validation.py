"""Reading `--validation`: labelled rows that the model was not fitted on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from skewlight.bundle.reference import Binner, Validation
from skewlight.explainers.explainer import Explainer
from skewlight.registration.binding import score_all
from skewlight.registration.options import Options
from skewlight.registration.output_inference import label_values
from skewlight.registration.training import read_labels, read_weights, time_order
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.rows import Rows
from skewlight.tables.columns import to_rows
from skewlight.tables.media_columns import FOLDER, read_sheet

#: Fewer labelled rows than this say too little about the model.
FEWEST_ROWS = 50
#: A larger table is sampled, which bounds the bundle's size.
MOST_ROWS = 500_000
#: The rows are taken for training rows if this share of them is in the training table.
_TRAINING_SHARE = 0.9


@dataclass(frozen=True)
class ValidationRows:
    """The labelled rows in time order, with the model's predictions."""

    rows: Rows
    predictions: Array
    labels: Array
    weights: Array

    def binned(self, binner: Binner) -> Validation:
        """What the bundle keeps. It has the features' bins, and none of their values."""
        # A text feature has learnt its key tokens since these rows were read.
        bins = binner.feature_bins(replace(self.rows, features=binner.schema.features))
        return Validation(bins, self.predictions, self.labels, self.weights)


def read_validation(explainer: Explainer, training: Rows, options: Options) -> ValidationRows:
    """The table has the features and the label. It may have the time and the weight."""
    try:
        return _read(options.validation, explainer, training, options)
    except SkewlightError as error:
        raise SkewlightError(f"--validation: {error}") from error


def _read(source: Any, explainer: Explainer, training: Rows, options: Options) -> ValidationRows:
    sheet = read_sheet(source)
    table = sheet.table
    names = table.column_names
    label = options.label or (FOLDER if FOLDER in names else "label")
    labels = label_values(read_labels(table, label), explainer.output)
    weights = np.ones(len(labels))
    if options.weight and options.weight in names:
        weights = read_weights(table, options.weight)
    order = np.arange(len(labels))
    if options.time and options.time in names:
        order = time_order(table, options.time)[0]
    order = order[(np.isfinite(labels) & (weights > 0))[order]]
    if len(order) < FEWEST_ROWS:
        raise SkewlightError(
            f"The table has {len(order)} labelled rows, but needs {FEWEST_ROWS} or more."
        )
    if explainer.output.classes and np.ptp(labels[order]) == 0:
        raise SkewlightError("All its labels are of one class.")
    order = order[np.sort(np.random.default_rng(0).permutation(len(order))[:MOST_ROWS])]
    rows = to_rows(sheet, training.features)[order]
    if _are_training_rows(rows, training):
        raise SkewlightError(
            "Its rows are in the training table too. Training rows flatter the model, so give "
            "rows that it was not fitted on, and leave those out of the training table."
        )
    scores = score_all(explainer, rows, lambda stage, share: None)
    return ValidationRows(rows, explainer.output.predictions(scores), labels[order], weights[order])


def _are_training_rows(rows: Rows, training: Rows) -> bool:
    """Where the training rows often repeat each other, other rows repeat them by chance."""
    if training.media:
        return False
    hashes, training_hashes = (
        pd.util.hash_pandas_object(pd.DataFrame(part.values), index=False)
        for part in (rows, training)
    )
    is_chance = training_hashes.duplicated(keep=False).mean() > 0.5
    return bool(hashes.isin(training_hashes).mean() >= _TRAINING_SHARE and not is_chance)
