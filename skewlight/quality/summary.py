"""`Summary`: all that the metrics need to know about some labelled predictions.

Its size does not grow with the rows, and the summaries of two sets of rows merge into the summary
of both. `skewlight.quality.metrics.measure` turns one into figures with intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.quality.score_digest import ScoreDigest, digest_labels, digest_weights, merge_digests
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output

#: With more classes than this, the metrics that rank scores (such as AUC) are left out.
MAX_RANKED_CLASSES = 32
#: The log loss keeps probabilities this far from zero, as scikit-learn's does.
SMALLEST_PROBABILITY = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Summary:
    rows: float
    #: Shape (classes, classes): rows by actual class, then by decided class. Empty for regression.
    confusion: Array
    #: One digest for each of `judged_classes`, against the rest. Rows without a score are left out.
    digests: tuple[ScoreDigest, ...]
    #: For each loss, such as `log_loss`: the number of rows, its sum and the sum of its squares.
    losses: dict[str, Array]


def judged_classes(output: Output) -> range:
    """The classes that get metrics of their own: the positive one of two, or else all."""
    return range(1, 2) if output.task == "binary" else range(len(output.classes))


def ranked_classes(output: Output) -> range:
    """The classes whose scores are kept in digests. The nth has column n of the predictions."""
    return judged_classes(output) if len(output.classes) <= MAX_RANKED_CLASSES else range(0)


def summarise(
    output: Output,
    predictions: Array,
    decisions: Array,
    labels: Array,
    weights: Array | None = None,
) -> Summary:
    """Summarise rows that all have a label.

    `predictions` has shape (rows, output.width), with NaN where the server gave only a class.
    `decisions` and `labels` have shape (rows,), and hold class indexes. For a regression the labels
    are values, and the decisions are ignored. A row of weight 2 counts as two rows.

    >>> output = Output("binary", "logit", ("no", "yes"))
    >>> summary = summarise(output, np.array([[0.9], [0.8]]), np.array([1, 1]), np.array([1, 0]))
    >>> summary.confusion.tolist()
    [[0.0, 1.0], [0.0, 1.0]]
    """
    rows = float(len(labels) if weights is None else weights.sum())
    class_count = len(output.classes)
    confusion = np.zeros((class_count, class_count))
    if class_count:
        labels = labels.astype(np.intp, copy=False)
        cells = labels * class_count + decisions
        confusion += np.bincount(cells, weights, class_count**2).reshape(confusion.shape)
    has_score = ~np.isnan(predictions[:, 0])
    if not has_score.all():
        predictions = predictions[has_score]
        labels = labels[has_score]
        weights = None if weights is None else weights[has_score]
    digests = tuple(
        _digest(predictions[:, column], labels == index, weights)
        for column, index in enumerate(ranked_classes(output))
    )
    losses = {
        name: _moments(values, weights)
        for name, values in row_losses(output, predictions, labels).items()
    }
    return Summary(rows, confusion, digests, losses)


def merge_summaries(summaries: Sequence[Summary]) -> Summary:
    """The summary of all the rows of one or more summaries, which are about the same classes."""
    digests_by_class = zip(*(summary.digests for summary in summaries), strict=True)
    return Summary(
        rows=sum(summary.rows for summary in summaries),
        confusion=sum((summary.confusion for summary in summaries[1:]), summaries[0].confusion),
        digests=tuple(merge_digests(digests) for digests in digests_by_class),
        losses={
            name: np.sum([summary.losses[name] for summary in summaries], axis=0)
            for name in summaries[0].losses
        },
    )


def row_losses(output: Output, predictions: Array, labels: Array) -> dict[str, Array]:
    """Each row's losses, of shape (rows,). A regression's `bias` is prediction less label."""
    if not output.classes:
        errors = predictions[:, 0] - labels
        return {"mae": np.abs(errors), "mse": errors**2, "bias": errors}
    if output.task == "binary":
        label_probabilities = np.abs(predictions[:, 0] - (labels == 0))
        brier = (1 - label_probabilities) ** 2
    else:
        label_probabilities = predictions[np.arange(len(labels)), labels.astype(np.intp)]
        brier = np.einsum("rc,rc->r", predictions, predictions) - 2 * label_probabilities + 1
    log_loss = -np.log(np.maximum(label_probabilities, SMALLEST_PROBABILITY))
    return {"log_loss": log_loss, "brier": brier}


def _digest(scores: Array, is_positive: Array, weights: Array | None) -> ScoreDigest:
    if weights is None:
        return digest_labels(scores, is_positive)
    return digest_weights(scores, weights * is_positive, weights * ~is_positive)


def _moments(values: Array, weights: Array | None) -> Array:
    if weights is None:
        return np.array([len(values), values.sum(), values @ values])
    return np.array([weights.sum(), weights @ values, weights @ values**2])
