"""Recognises features that look like identifiers, such as a row number or an order id."""

import re

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.schema.arrays import Array
from skewlight.stats.bins import UNSEEN, shares

#: With fewer rows or categories than these, distinct values prove nothing.
_MIN_ROWS = 100
_MIN_CATEGORIES = 50
#: A categorical feature is suspect if more than this share of rows have a unique category.
_MAX_UNIQUE_SHARE = 0.5
#: A number counts along with the rows if about 99% of its steps go the same way.
_COUNTER_TREND = 0.98
#: Matches names such as `order_id`, `row number` and `customerId`.
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|no|nr|number|index)$)|[a-z]I[Dd]$")


def identifier_evidence(bundle: Bundle, column: int, values: Array) -> str | None:
    """Why a feature looks like an identifier, or None if it does not.

    `values` holds the feature's values in the order of the table's rows.
    """
    feature = bundle.schema.features[column]
    if not feature.categorical:
        return _numeric_evidence(feature.name, values[~np.isnan(values)])
    # The reference expects unseen categories as often as it saw a category only once.
    unique_share = shares(bundle.reference.distributions.counts[ALL, column])[UNSEEN]
    if unique_share > _MAX_UNIQUE_SHARE and len(feature.categories) >= _MIN_CATEGORIES:
        return f"{unique_share:.0%} of the training rows have a value of their own"
    return None


def _numeric_evidence(name: str, values: Array) -> str | None:
    """An identifier is a whole number that repeats in at most 1% of the rows."""
    if len(values) < _MIN_ROWS or (values % 1).any():
        return None
    repeats = len(values) - len(np.unique(values))
    if repeats > len(values) / 100:
        return None
    if abs(np.sign(np.diff(values)).mean()) > _COUNTER_TREND:
        return "it counts along with the rows"
    # Measurements that lie close together repeat by chance, as in the birthday problem. This is
    # the number of equal pairs to expect among the middle half of the values.
    interquartile_range = np.ptp(np.quantile(values, [0.25, 0.75]))
    expected_repeats = len(values) ** 2 / 4 / interquartile_range / 2
    if expected_repeats > 10 * (repeats + 1) or _ID_NAME.search(name):
        return "every row has a whole number of its own"
    return None
