"""What measured rows show besides their metrics: calibration, confusion and other thresholds."""

from dataclasses import asdict
from typing import Any

import numpy as np

from skewlight.quality import curves
from skewlight.quality.score_digest import PERCENTS, ScoreDigest
from skewlight.quality.summary import Summary, ranked_classes
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.outputs import Output

#: Thresholds are also offered that flag these shares of the rows, for models of rare classes.
_FLAGGED_SHARES = np.r_[np.geomspace(1e-4, 0.1, 19), np.arange(2, 10) / 10]


def describe_details(
    output: Output, summary: Summary, target: str | None = None, threshold: float | None = None
) -> dict[str, Any]:
    """The curves are about the class `target`. By default that is the positive class, or else the
    one with the fewest labels. `threshold` is one more threshold to try.
    """
    details: dict[str, Any] = {"rows": round(summary.rows), "classes": list(output.classes)}
    details |= {"confusion": summary.confusion.round().astype(int).tolist(), "class": None}
    details |= {"calibration": [], "calibration_by_decile": [], "thresholds": []}
    ranked = ranked_classes(output)
    if not ranked:
        return details
    actual = summary.confusion.sum(axis=1)
    index = min(ranked, key=lambda index: actual[index] or np.inf)
    index = index if target is None else output.class_index(target)
    if index not in ranked:
        raise SkewlightError(f"The curves are about the positive class, {output.classes[1]!r}.")
    digest = summary.digests[ranked.index(index)]
    if not len(digest.scores):
        return details
    tried = [output.threshold] * (output.task == "binary") + [threshold] * (threshold is not None)
    columns = curves.at_thresholds(digest, np.union1d(_thresholds(digest), np.array(tried, float)))
    values_by_threshold = zip(*(column.tolist() for column in columns.values()), strict=True)
    return details | {
        "class": output.classes[index],
        "calibration": list(map(asdict, curves.calibration_curve(digest))),
        "calibration_by_decile": list(map(asdict, curves.calibration_curve(digest, "quantile"))),
        "thresholds": [
            {
                name: None if np.isnan(value) else value
                for name, value in zip(columns, values, strict=True)
            }
            for values in values_by_threshold
        ],
    }


def _thresholds(digest: ScoreDigest) -> Array:
    """The whole percents among the scores, and round scores near some of their quantiles."""
    scores = digest.scores
    rows = digest.positives + digest.negatives
    quantiles = np.quantile(scores, 1 - _FLAGGED_SHARES, weights=rows, method="inverted_cdf")
    rounded = [float(f"{quantile:.3g}") for quantile in quantiles]
    return np.union1d(rounded, PERCENTS[(scores[0] <= PERCENTS) & (scores[-1] >= PERCENTS)])
