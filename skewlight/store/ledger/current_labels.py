"""Which label a prediction has now, given all the rows of labels that were stored for it.

Rows are only ever added. A row replaces an earlier one with the same `label_time`, and a row with
no label withdraws it. Of the labels that remain, the one with the latest `label_time` counts.
"""

import numpy as np
import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.store.ledger.parts import microseconds_of

#: The columns of a part of labels that this module needs.
COLUMNS = ("serial", "prediction_serial", "label", "label_time")


def standing(labels: pa.Table) -> pa.Table:
    """The rows that are neither replaced nor withdrawn, by prediction and then by `label_time`."""
    prediction_serials = labels["prediction_serial"].to_numpy()
    if not (np.diff(prediction_serials) > 0).all():
        label_times = microseconds_of(labels["label_time"])
        order = np.argsort(prediction_serials)
        if not np.diff(prediction_serials[order]).all():
            order = np.lexsort((labels["serial"].to_numpy(), label_times, prediction_serials))
        labels = labels.take(order[_ends_run(prediction_serials[order], label_times[order])])
    return labels.filter(labels["label"].is_valid()) if labels["label"].null_count else labels


def for_predictions(labels: pa.Table, serials: Array) -> pa.Table:
    """A row for each of these predictions, with its current label, or with nulls."""
    labels = standing(labels)
    prediction_serials = labels["prediction_serial"].to_numpy()
    if np.array_equal(prediction_serials, serials):
        return labels.select(["label", "label_time"])
    latest_rows = np.searchsorted(prediction_serials, serials, side="right") - 1
    # The added last value is what the row number -1 reads. No prediction has the serial 0.
    is_unlabelled = np.append(prediction_serials, 0)[latest_rows] != serials
    return labels.select(["label", "label_time"]).take(pa.array(latest_rows, mask=is_unlabelled))


def _ends_run(first_keys: Array, second_keys: Array) -> Array:
    """Whether each row is the last of the rows that have the same two keys."""
    return np.append((np.diff(first_keys) != 0) | (np.diff(second_keys) != 0), True)
