"""The metrics of labelled predictions, each with an interval for the chance in which rows came.

A model of three or more classes has each metric for every class against the rest, under a name such
as `f1:late`. The plain name is then the mean over the classes, which is the macro average.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from skewlight.quality import formulas
from skewlight.quality.score_digest import ScoreDigest
from skewlight.quality.summary import Summary, judged_classes, ranked_classes
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.stats.intervals import Interval, wilson

#: Every interval of quality is meant to hold the true value this often.
CONFIDENCE = 0.9
Z = float(special.ndtri((1 + CONFIDENCE) / 2))

RANKING_METRICS = ("auc", "gini", "ks", "average_precision")
DECISION_METRICS = ("precision", "recall", "f1")
REGRESSION_METRICS = ("mae", "rmse", "bias")
#: For these a rise is a loss of quality. For `bias`, a move away from zero is.
LOWER_IS_BETTER = ("log_loss", "brier", "mae", "rmse", "psi")


def metric_names(output: Output, per_class: bool = True) -> list[str]:
    """The metrics that need labels, in the order in which they are shown."""
    if not output.classes:
        return list(REGRESSION_METRICS)
    of_a_class = [*(RANKING_METRICS if ranked_classes(output) else ()), *DECISION_METRICS]
    names = [*of_a_class, "accuracy", "log_loss", "brier"]
    if output.task == "multiclass" and per_class:
        names += [f"{name}:{label}" for label in output.classes for name in of_a_class]
    return names


def measure(output: Output, summary: Summary, z: float = Z) -> dict[str, Interval]:
    """Every metric that the rows define. The intervals are `z` standard errors wide on each side.

    >>> from skewlight.quality.summary import summarise
    >>> output = Output("regression", "identity")
    >>> summary = summarise(output, np.array([[1.0], [5.0]]), np.zeros(2), np.array([2.0, 2.0]))
    >>> measure(output, summary)["mae"].value
    2.0
    """
    metrics = {
        name: _mean_interval(moments, z, is_signed=name == "bias")
        for name, moments in summary.losses.items()
        if moments[0] > 0
    }
    if "mse" in metrics:
        metrics["rmse"] = _mapped(metrics.pop("mse"), np.sqrt)
    if not (output.classes and summary.rows):
        return metrics
    confusion = summary.confusion
    metrics["accuracy"] = wilson(np.trace(confusion) / summary.rows, summary.rows, z)
    decided = confusion.sum(axis=0)
    actual = confusion.sum(axis=1)
    by_class = [
        _decision_intervals(confusion[index, index], decided[index], actual[index], z)
        for index in judged_classes(output)
    ]
    for class_metrics, digest in zip(by_class, summary.digests, strict=False):
        class_metrics |= _ranking_intervals(digest, z)
    if output.task == "binary":
        return metrics | by_class[0]
    for label, class_metrics in zip(output.classes, by_class, strict=True):
        metrics |= {f"{name}:{label}": interval for name, interval in class_metrics.items()}
    for name in (*RANKING_METRICS, *DECISION_METRICS):
        if any(name in class_metrics for class_metrics in by_class):
            metrics[name] = _macro_interval(name, by_class, decided + actual > 0)
    return metrics


def _mapped(interval: Interval, increasing: Callable[[float], float]) -> Interval:
    ends = (interval.value, interval.low, interval.high)
    return Interval(*(float(increasing(end)) for end in ends))


def _mean_interval(moments: Array, z: float, is_signed: bool) -> Interval:
    """Student's interval. Losses have a long upper tail, so theirs is on the logarithmic scale."""
    count, total, squares = moments
    mean = float(total / count)
    freedom = max(count - 1, 1)
    variance = max(squares - count * mean**2, 0) / freedom if count > 1 else mean**2
    margin = float(special.stdtrit(freedom, special.ndtr(z)) * np.sqrt(variance / count))
    if is_signed or mean <= 0:
        return Interval(mean, mean - margin, mean + margin)
    factor = float(np.exp(margin / mean))
    return Interval(mean, mean / factor, mean * factor)


def _decision_intervals(
    hits: float, decided: float, actual: float, z: float
) -> dict[str, Interval]:
    """Wilson's intervals. F1 is a function of the Jaccard index, which is a share too."""
    trials = {"precision": decided, "recall": actual, "f1": decided + actual - hits}
    intervals = {name: wilson(hits / size, size, z) for name, size in trials.items() if size > 0}
    if "f1" in intervals:
        intervals["f1"] = _mapped(intervals["f1"], lambda jaccard: 2 * jaccard / (1 + jaccard))
    return intervals


def _ranking_intervals(digest: ScoreDigest, z: float) -> dict[str, Interval]:
    positives = digest.positives
    negatives = digest.negatives
    if not (positives.any() and negatives.any()):
        return {}
    values = {
        name: float(np.clip(value, -1, 1))
        for name, value in formulas.ranking_metrics(positives, negatives).items()
    }
    smaller_class = min(positives.sum(), negatives.sum())
    auc = _share_interval(values["auc"], auc_variance(digest), smaller_class, z)
    precision = values["average_precision"]
    precision_variance = _average_precision_variance(digest, precision)
    return {
        "auc": auc,
        "gini": _mapped(auc, lambda value: 2 * value - 1),
        "ks": _share_interval(values["ks"], _ks_variance(digest), smaller_class, z),
        "average_precision": _share_interval(precision, precision_variance, positives.sum(), z),
    }


def _share_interval(share: float, variance: float, smaller_class: float, z: float) -> Interval:
    """Wilson's interval, at the number of trials that would give this variance.

    A handful of rows can show almost no variance by chance. So the estimate is blended with two
    rows of the largest variance that is possible, which is that of plain trials.
    """
    spread = share * (1 - share)
    blended = (variance * max(smaller_class - 1, 0) + 2 * spread / smaller_class) / (
        max(smaller_class - 1, 0) + 2
    )
    return wilson(share, spread / blended if spread > 1e-12 else smaller_class, z)


def auc_variance(digest: ScoreDigest) -> float:
    """The variance of the AUC (DeLong, DeLong and Clarke-Pearson, 1988)."""
    variance = 0.0
    for counts, others in (
        (digest.positives, digest.negatives),
        (digest.negatives, digest.positives),
    ):
        placements = (np.cumsum(others) - others / 2) / others.sum()
        deviations = placements - np.average(placements, weights=counts)
        variance += counts @ deviations**2 / counts.sum() ** 2
    return float(variance)


def _ks_variance(digest: ScoreDigest) -> float:
    """The variance of the gap between the two classes, at the score where the gap is widest."""
    counts = np.array([digest.positives, digest.negatives])
    totals = counts.sum(axis=1)
    shares = formulas.at_or_above(counts) / totals[:, None]
    widest = shares[:, np.abs(shares[0] - shares[1]).argmax()]
    return max(float(np.sum(widest * (1 - widest) / totals)), 0)


def _average_precision_variance(digest: ScoreDigest, average_precision: float) -> float:
    """By the delta method: the sum over the rows of the square of each one's effect."""
    positives = digest.positives
    flagged = formulas.at_or_above(positives + digest.negatives)
    precisions = formulas.at_or_above(positives) / flagged
    # One more row changes the precision of every positive at or below its score.
    of_negative = -np.cumsum(positives * precisions / flagged)
    of_positive = of_negative + np.cumsum(positives / flagged) + precisions - average_precision
    squares = positives @ of_positive**2 + digest.negatives @ of_negative**2
    return float(squares / positives.sum() ** 2)


def _macro_interval(name: str, by_class: list[dict[str, Interval]], is_present: Array) -> Interval:
    """A wrong row harms two classes, so the variance is up to twice that of independent classes."""
    undefined = Interval(np.nan, np.nan, np.nan)
    intervals = [class_metrics.get(name, undefined) for class_metrics in by_class]
    values = np.array([interval.value for interval in intervals])
    mean = float(formulas.macro_average(name, values, is_present))
    margins = []
    for ends in ([one.low for one in intervals], [one.high for one in intervals]):
        distances = np.abs(np.array(ends) - values)
        widest = float(formulas.macro_average(name, distances, is_present))
        total = np.nansum(distances)
        narrowing = np.sqrt(2 * np.nansum(distances**2)) / total if total else 1
        margins.append(widest * min(float(narrowing), 1))
    return Interval(mean, mean - margins[0], mean + margins[1])
