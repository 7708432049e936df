"""Setting aside the labels that cannot be joined, as events that can be mended and fed again."""

from collections import Counter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.schema.errors import quoted
from skewlight.store import model_versions, queue, rejects, streams
from skewlight.store.database import Transaction
from skewlight.store.rejects import Reject

#: What `skewlight rejects` shows as the source of such a label.
_SOURCE = "labels"
_AMBIGUOUS = (
    "Predictions of several times have this id, and the label has no time of its own to tell "
    "which one it is for. Give the label a time."
)


def set_aside(
    transaction: Transaction, received: pa.Table, ambiguous_for: Array, unfit_for: Array
) -> None:
    """Each array has, for each label, the id of the version that refused it for that reason, or 0.

    This updates the models' counters, so call it last in a transaction.
    """
    model_ids = np.where(unfit_for > 0, unfit_for, ambiguous_for)
    rows = np.flatnonzero(model_ids)
    if not len(rows):
        return
    stream_id = streams.find_or_make(transaction, _SOURCE, part=0, active_until=0).id
    unfit_reasons = {
        model_id: _unfit_reason(transaction, model_id) for model_id in set(model_ids[rows].tolist())
    }
    refused = [
        Reject(
            model_id=model_id,
            stream_id=stream_id,
            position=0,
            payload=_as_event(label),
            reason=unfit_reasons[model_id] if unfit_for[row] else _AMBIGUOUS,
        )
        for row, model_id, label in zip(
            rows, model_ids[rows].tolist(), received.take(rows).to_pylist(), strict=True
        )
    ]
    rejects.store_within_bounds(transaction, refused)
    for model_id, count in sorted(Counter(model_ids[rows].tolist()).items()):
        queue.count(transaction, model_id, rejected=count)


def _unfit_reason(transaction: Transaction, model_id: int) -> str:
    if classes := model_versions.output_of(transaction, model_id).classes:
        return f"The label is not a class of this model: its classes are {quoted(classes)}."
    return "The label is not a number, and this model predicts numbers."


def _as_event(label: dict[str, Any]) -> bytes:
    event = {
        "id": label["id"],
        "index": label["index"],
        "model": label["model"],
        "time": label["time"] if label["timed"] else None,
    }
    given = {name: value for name, value in event.items() if value}
    return msgspec.json.encode(given | {"label": msgspec.Raw(label["label"].encode())})
