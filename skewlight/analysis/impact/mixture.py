"""The likelihood of a mixture of two distributions, such as of faulty and of sound rows.

A row's *ratio* is its probability under the first distribution, divided by that under the second.
The *share* is the weight of the first.
"""

import numpy as np

from skewlight.schema.arrays import Array

#: "Every row" leaves room for a straggler, so that one sound row does not refute a fault.
EVERY_ROW = 0.9999
_COARSE_SHARES = np.array([0.003, 0.03, 0.1, 0.3, 0.6, 0.9, EVERY_ROW], np.float32)
_SHARE_BISECTIONS = 14


def log_likelihoods(ratios: Array, share: Array | float) -> Array:
    """Each row's log-likelihood ratio if the fault hits this share of the rows."""
    return np.log(1 - share + share * ratios)


def rough_gain(ratios: Array, counts: Array) -> Array:
    """The log-likelihood ratio at the best of a few shares. `ratios` has shape (faults, values)."""
    by_share = log_likelihoods(np.minimum(ratios, 1e30).astype("f4"), _COARSE_SHARES[:, None, None])
    return np.asarray((by_share @ counts).max(axis=0))


def best_share(ratios: Array) -> float:
    """The share of affected rows with the greatest likelihood, which is concave in the share.

    >>> round(best_share(np.r_[np.full(30, 1e9), np.zeros(70)]), 2)
    0.3
    """
    low = 0.0
    high = 1.0
    for _ in range(_SHARE_BISECTIONS):
        share = (low + high) / 2
        if ((ratios - 1) / (1 - share + share * ratios)).sum() > 0:
            low = share
        else:
            high = share
    return min((low + high) / 2, EVERY_ROW)
