"""The metrics of one class against the rest, from counts. They are defined as in scikit-learn.

Every function takes any number of leading dimensions, so that many simulated outcomes are measured
at once. A metric that the counts do not define, such as the recall without positives, is NaN.
"""

import numpy as np

from skewlight.schema.arrays import Array


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or NaN where the denominator is zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def at_or_above(counts: Array) -> Array:
    """For counts at ascending scores, how many rows a threshold at each score would flag."""
    return np.cumsum(counts[..., ::-1], axis=-1)[..., ::-1]


def ranking_metrics(positives: Array, negatives: Array) -> dict[str, Array]:
    """AUC, Gini, KS and average precision, from counts at ascending scores: shape (..., points).

    >>> metrics = ranking_metrics(np.array([0.0, 1.0, 1.0]), np.array([1.0, 1.0, 0.0]))
    >>> float(metrics["auc"]), float(metrics["ks"])
    (0.875, 0.5)
    """
    true_positives = at_or_above(positives)
    false_positives = at_or_above(negatives)
    positive_count = positives.sum(axis=-1, keepdims=True)
    negative_count = negatives.sum(axis=-1, keepdims=True)
    ordered_pairs = (negatives * (true_positives - positives / 2)).sum(axis=-1)
    auc = ratio(ordered_pairs, (positive_count * negative_count)[..., 0])
    gaps = ratio(true_positives, positive_count) - ratio(false_positives, negative_count)
    precisions = true_positives / (true_positives + false_positives)
    return {
        "auc": auc,
        "gini": 2 * auc - 1,
        "ks": np.abs(gaps).max(axis=-1),
        "average_precision": ratio((positives * precisions).sum(axis=-1), positive_count[..., 0]),
    }


def decision_metrics(true_positives: Array, decided: Array, actual: Array) -> dict[str, Array]:
    """Precision, recall and F1, from the rows that were decided as the class, and that were it."""
    return {
        "precision": ratio(true_positives, decided),
        "recall": ratio(true_positives, actual),
        "f1": ratio(2 * true_positives, decided + actual),
    }


def macro_average(name: str, by_class: Array, is_present: Array) -> Array:
    """The mean over the classes, which lie along the first axis of both arrays.

    As in scikit-learn, a class that is neither decided nor actual is left out, and the undefined
    precision or recall of any other class counts as zero. An undefined AUC is left out.
    """
    counts = is_present if name in ("precision", "recall", "f1") else ~np.isnan(by_class)
    return ratio((np.nan_to_num(by_class) * counts).sum(axis=0), counts.sum(axis=0))
