"""Storing labels in the ledger. `label_join.py` later finds their predictions."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.schema.outputs import Output
from skewlight.store import model_versions
from skewlight.store.database import Transaction
from skewlight.store.ledger import parts
from skewlight.store.ledger.columns import TIME, distinct_values

#: A label as it came. `model` is empty if it is for any model, and `label` is JSON. `time` is the
#: label's own if `timed` is true, and otherwise its arrival.
RECEIVED = pa.schema(
    {
        "id": pa.string(),
        "index": pa.int32(),
        "model": pa.string(),
        "label": pa.string(),
        "time": TIME,
        "timed": pa.bool_(),
    }
)


def receive(transaction: Transaction, labels: pa.Table) -> None:
    """Store labels that have the columns of `RECEIVED`. Call it after any `attach`."""
    if len(labels):
        table = labels.select(RECEIVED.names).cast(RECEIVED)
        parts.append(transaction, parts.NO_MODEL, "received", table)


def attach(
    transaction: Transaction,
    model_id: int,
    output: Output,
    predictions: pa.Table,
    first_serial: int,
    texts: Sequence[str | None] | pa.Array | pa.ChunkedArray,
) -> pa.Table:
    """Store the labels that came with these new predictions: a JSON text, or None, for each.

    Returns the labels that must go to `receive` after all. Those are the ones that do not fit the
    model, and all of them if another version is serving the same traffic.
    """
    versions = model_versions.read(transaction)
    [name] = [version.name for version in versions if version.id == model_id]
    has_sibling = any(
        version.name == name and version.id != model_id and version.stage != "retired"
        for version in versions
    )
    count = len(predictions)
    columns = {
        "id": predictions["id"],
        "index": predictions["index"],
        "model": pa.repeat(name, count),
        "label": texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts),
        "time": predictions["time"],
        "timed": pa.repeat(True, count),
    }
    received = pa.table(columns).cast(RECEIVED)
    serials = np.arange(first_serial, first_serial + count)
    matched = as_matched(received, serials, predictions["time"], output, movable=False)
    is_attached = matched["label"].is_valid().to_numpy() & (not has_sibling)
    if is_attached.any():
        parts.append(transaction, model_id, "labels", matched.filter(is_attached))
    return received.filter(received["label"].is_valid().to_numpy() & ~is_attached)


def as_matched(
    received: pa.Table, serials: Any, times: Any, output: Output, movable: bool
) -> pa.Table:
    """The rows of a part of labels, given the serial and the time of each label's prediction.

    `label` is null where the text is not one of the model's classes, or not a number.
    """
    texts, text_of_row = distinct_values(received["label"])
    values = [None if text is None else _label_value(text, output) for text in texts]
    return pa.table(
        {
            "prediction_serial": serials,
            "id": received["id"],
            "index": received["index"],
            "time": times,
            "label": pa.array(values, label_type(output)).take(text_of_row),
            "label_time": received["time"],
            "timed": received["timed"],
            "label_json": received["label"],
            "for_model": received["model"],
            "movable": pa.repeat(movable, len(received)),
        }
    )


def as_received(matched: pa.Table) -> pa.Table:
    """The inverse of `as_matched`."""
    names = ["id", "index", "for_model", "label_json", "label_time", "timed"]
    return matched.select(names).rename_columns(RECEIVED.names)


def label_type(output: Output) -> pa.DataType:
    return pa.string() if output.classes else pa.float64()


def _label_value(text: str, output: Output) -> str | float | None:
    label = msgspec.json.decode(text)
    try:
        if output.classes:
            return output.classes[output.class_index(label)]
        value = float(label)
    except (SkewlightError, ValueError, TypeError, OverflowError):
        return None
    return value if abs(value) <= MAX_MAGNITUDE else None
