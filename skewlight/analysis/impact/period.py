"""The first and the last row that a fault affected.

Both functions take each row's likelihood ratio, in time order. They give the maximum-likelihood
change points (Hinkley, 1970): the turning points of the running sum of the log-likelihoods.
"""

import numpy as np

from skewlight.analysis.impact.mixture import log_likelihoods
from skewlight.schema.arrays import Array

#: A row is almost surely affected if the fault makes it this much likelier.
_SURE_RATIO = 1_000
_TELLING_RATIO = 2
#: A roll-out begins with few rows, and a fault may come and go. So the period also takes in sure
#: rows that are this much thinner, if they raise the log-likelihood by so much.
_THINNER_SHARES = (1 / 8, 1 / 64)
_LEAST_GAIN = 8.0
#: A fault has ended once the rows after its last one are this much likelier without it.
_ENDED_LOG_LIKELIHOOD = 25.0


def first_affected(ratios: Array, share: float, unlikely_before: int = 0) -> int:
    """The index of the first affected row. The fault may have ended before the last of the rows.

    Before the index `unlikely_before` only sure rows count, since drift could look like the fault.

    >>> first_affected(np.array([0, 0, 0, 1e6, 0, 1e6, 0, 0]), share=0.5)
    3
    """
    ratios = np.r_[_if_sure(ratios[:unlikely_before]), ratios[unlikely_before:]]
    sums = np.r_[0, np.cumsum(log_likelihoods(ratios, share))]
    end = max(int((sums - np.minimum.accumulate(sums)).argmax()), 1)
    return end - max(_length(ratios[:end][::-1], share), 1)


def last_affected(ratios: Array, share: float) -> int | None:
    """The index of the last affected row, or None if the fault may still go on.

    The rows begin with an affected one.

    >>> last_affected(np.r_[1e6, 0, 1e6, np.zeros(100)], share=0.5)
    2
    """
    length = max(_length(ratios, share), 1)
    has_ended = -log_likelihoods(ratios[length:], share).sum() > _ENDED_LOG_LIKELIHOOD
    return length - 1 if has_ended else None


def _length(ratios: Array, share: float) -> int:
    """For how many rows the fault lasts, from the first of these."""
    length = int(np.r_[0, np.cumsum(log_likelihoods(ratios, share))].argmax())
    if (ratios[:length] > _SURE_RATIO).any():
        # A zero stays zero under any factor. Such a row at the edge was not affected.
        length = int(np.flatnonzero(ratios[:length] > _TELLING_RATIO)[-1]) + 1
    sure_ratios = _if_sure(ratios)
    for thinner in _THINNER_SHARES:
        gains = np.r_[0, np.cumsum(log_likelihoods(sure_ratios[length:], share * thinner))]
        if gains.max() > _LEAST_GAIN:
            length += int(gains.argmax())
    return length


def _if_sure(ratios: Array) -> Array:
    """The ratios, without the evidence for the fault that is not sure."""
    return np.where(ratios > _SURE_RATIO, ratios, np.minimum(ratios, 1))
