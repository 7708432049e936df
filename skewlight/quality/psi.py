"""The population stability index (PSI) of a score, over the deciles of its reference."""

import numpy as np
from scipy import special

from skewlight.quality.metrics import Z
from skewlight.schema.arrays import Array
from skewlight.stats.intervals import Interval

PSI_BINS = 10
#: An empty bin would make the index infinite, so it is given this share, as is usual.
_SMALLEST_SHARE = 1e-4


def decile_edges(reference_scores: Array, weights: Array | None = None) -> Array:
    """The upper edges of all bins but the last, shape (PSI_BINS - 1,). Ties repeat an edge.

    An edge lies halfway to the next higher score. So a server that rounds a frequent score, or
    computes it in 32 bits, does not move all its rows into another bin.
    """
    levels = np.arange(1, PSI_BINS) / PSI_BINS
    deciles = np.quantile(reference_scores, levels, weights=weights, method="inverted_cdf")
    distinct = np.unique(reference_scores)
    distinct = np.append(distinct, distinct[-1] + 1e-3 * abs(distinct[-1]) + 1e-300)
    return (deciles + distinct[np.searchsorted(distinct, deciles, "right")]) / 2


def count_in_bins(scores: Array, edges: Array, weights: Array | None = None) -> Array:
    """Shape (PSI_BINS,). A bin includes its upper edge. NaN is in no bin."""
    masks = (scores <= edge for edge in (*edges, np.inf))
    below = [np.count_nonzero(mask) if weights is None else weights @ mask for mask in masks]
    return np.diff(below, prepend=0).astype(float)


def psi(reference_counts: Array, counts: Array, z: float = Z) -> Interval:
    """The index, from counts in the same bins.

    Without any shift, the index times the number of rows is chi-squared (Yurdakul and Naranjo,
    2020). So its square root has a nearly constant standard error, and is too large by chance.

    >>> round(psi(np.array([500, 500]), np.array([250, 750])).value, 4)
    0.2747
    """
    is_used = (reference_counts > 0) | (counts > 0)
    expected = np.maximum(reference_counts[is_used] / reference_counts.sum(), _SMALLEST_SHARE)
    actual = np.maximum(counts[is_used] / counts.sum(), _SMALLEST_SHARE)
    value = float((actual - expected) @ np.log(actual / expected))
    variance = 1 / counts.sum() + 1 / reference_counts.sum()
    by_chance = variance * special.chdtri(max(is_used.sum() - 1, 1), 0.5)
    margin = z * np.sqrt(variance)
    low = max(np.sqrt(max(value - by_chance, 0)) - margin, 0) ** 2
    return Interval(value, float(low), float((np.sqrt(value) + margin) ** 2))
