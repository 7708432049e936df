"""Loss, precision and recall over time, and each feature's part in the loss.

Every figure is weighted by the inverse of its rows' inclusion probabilities.
"""

from typing import Any

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.monitors.labelled import Labelled
from skewlight.schema.base import Array
from skewlight.schema.times import format_time
from skewlight.stats.bins import effective_size
from skewlight.stats.intervals import Z, wilson

_MOST_COHORTS, _FEWEST_PER_COHORT = 12, 200


def summarise(bundle: Bundle, labelled: Labelled) -> dict[str, Any]:
    count = len(labelled.labels)
    cohorts = np.array_split(
        np.arange(count), int(np.clip(count // _FEWEST_PER_COHORT, 1, _MOST_COHORTS))
    )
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
        said, was = (
            np.isin(labelled.decisions[rows], classes),
            np.isin(labelled.labels[rows], classes),
        )
        cohort |= {
            "precision": _share(was[said], weights[said]),
            "recall": _share(said[was], weights[was]),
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
    output, watched, sample = bundle.output, list(bundle.manifest.watched), labelled.sample
    reference = bundle.reference.sample
    centred = sample.attributions - np.average(
        reference.attributions, axis=0, weights=reference.weights
    )
    slope = np.zeros((len(sample), len(watched)))
    for node, weight in zip(*np.polynomial.legendre.leggauss(6), strict=True):
        scores = sample.scores.astype(float)
        scores[:, watched] -= centred.sum(axis=1) * (1 - node) / 2
        predictions = output.predictions(scores)
        pull = -output.residuals(labelled.labels, predictions)
        if not output.classes:
            pull *= 2 * (predictions if output.link == "log" else 1)
        elif output.link == "identity":
            pull /= np.maximum(predictions * (1 - predictions), 1e-2)
        slope += weight / 2 * pull[:, watched]
    return np.einsum("rpo,ro->rp", centred, slope)
