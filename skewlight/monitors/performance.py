"""Loss, precision and recall over time, and each feature's part in the loss.

Every figure is weighted by the inverse of its rows' inclusion probabilities.
"""

from typing import Any

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.monitors import constants
from skewlight.monitors.labelled import Labelled
from skewlight.schema.arrays import Array
from skewlight.schema.times import format_time
from skewlight.stats.bins import effective_size
from skewlight.stats.intervals import Z, wilson


def summarise(bundle: Bundle, labelled: Labelled) -> dict[str, Any]:
    count = len(labelled.labels)
    cohort_count = int(np.clip(count // constants.MIN_COHORT_ROWS, 1, constants.MAX_COHORTS))
    cohorts = np.array_split(np.arange(count), cohort_count)
    # Where the server gave only a class, the loss is that of the bundle's own probability.
    served = labelled.sample.served
    computed = bundle.output.predictions(labelled.sample.scores.astype(float))
    losses = bundle.output.losses(labelled.labels, np.where(np.isnan(served), computed, served))
    parts = _loss_attributions(bundle, labelled)
    return {
        "labelled": count,
        "unreadable_labels": labelled.unreadable,
        "loss_kind": "log-loss" if bundle.output.classes else "squared-error",
        "cohorts": [
            _cohort(bundle, labelled, losses, parts, rows) for rows in cohorts if len(rows)
        ],
    }


def _cohort(
    bundle: Bundle, labelled: Labelled, losses: Array, parts: Array, rows: Array
) -> dict[str, Any]:
    weights = labelled.sample.weights[rows]
    cohort = {
        "from": format_time(labelled.times[rows[0]]),
        "to": format_time(labelled.times[rows[-1]]),
        "labelled": len(rows),
        "loss": _mean(losses[rows], weights),
        "loss_attributions": {
            name: _mean(part, weights)
            for name, part in zip(bundle.schema.players, parts[rows].T, strict=True)
        },
    }
    if bundle.output.classes:
        # Of the rare classes taken together; without any, of the last class.
        classes = bundle.manifest.rarity.classes or (len(bundle.output.classes) - 1,)
        is_predicted = np.isin(labelled.sample.decisions[rows], classes)
        is_actual = np.isin(labelled.labels[rows], classes)
        cohort |= {
            "precision": _share(is_actual[is_predicted], weights[is_predicted]),
            "recall": _share(is_predicted[is_actual], weights[is_actual]),
        }
    return cohort


def _mean(values: Array, weights: Array) -> dict[str, float]:
    weights = weights / weights.sum()
    mean = float(weights @ values)
    margin = Z * float(np.sqrt(weights**2 @ (values - mean) ** 2))
    return {"value": mean, "low": mean - margin, "high": mean + margin}


def _share(hits: Array, weights: Array) -> dict[str, float] | None:
    """With Wilson's interval, at the effective size of the weights."""
    if not len(hits):
        return None
    return vars(wilson(float(np.average(hits, weights=weights)), effective_size(weights)))


def _loss_attributions(bundle: Bundle, labelled: Labelled) -> Array:
    """Shape (rows, players): what each adds to the loss, against predicting the average output.

    The output is the sum of the attributions, so the loss's slope along the straight way from the
    average shares out the change exactly. A feature that helps has a negative mean.
    """
    output = bundle.output
    watched = list(bundle.manifest.watched)
    sample = labelled.sample
    reference = bundle.reference.sample
    centred = sample.attributions - np.average(
        reference.attributions, axis=0, weights=reference.weights
    )
    slope = np.zeros((len(sample), len(watched)))
    nodes, node_weights = np.polynomial.legendre.leggauss(constants.LOSS_QUADRATURE_NODES)
    for node, weight in zip(nodes, node_weights, strict=True):
        scores = sample.scores.astype(float)
        scores[:, watched] -= centred.sum(axis=1) * (1 - node) / 2
        predictions = output.predictions(scores)
        gradient = -output.residuals(labelled.labels, predictions)
        if not output.classes:
            gradient *= 2 * (predictions if output.link == "log" else 1)
        elif output.link == "identity":
            gradient /= np.maximum(predictions * (1 - predictions), constants.MIN_LOSS_VARIANCE)
        slope += weight / 2 * gradient[:, watched]
    return np.einsum("rpo,ro->rp", centred, slope)
