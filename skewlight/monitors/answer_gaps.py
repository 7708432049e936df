"""How far the served answers are from those of the bundle's model."""

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output


def answer_gaps(output: Output, scores: Array, served: Array, decisions: Array) -> Array:
    """One gap for each row. `served` is NaN where the server gave only the class in `decisions`."""
    if not len(scores):
        return np.zeros(0)
    predictions = output.predictions(scores.astype(float))
    gaps = np.abs(predictions - served).max(axis=1)
    has_class_only = np.isnan(served[:, 0])
    if has_class_only.any():
        gaps[has_class_only] = _class_gaps(
            output, predictions[has_class_only], decisions[has_class_only]
        )
    return np.asarray(gaps)


def _class_gaps(output: Output, predictions: Array, decisions: Array) -> Array:
    """For each row, the least that a probability must move to give the served class."""
    if output.task == "binary":
        distances = np.abs(predictions[:, 0] - output.threshold)
    else:
        of_served_class = predictions[np.arange(len(decisions)), decisions]
        distances = (predictions.max(axis=1) - of_served_class) / 2
    return np.where(output.decisions(predictions) == decisions, 0, distances)
