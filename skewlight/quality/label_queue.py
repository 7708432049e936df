"""The queue of requested labels: which predictions wait, and storing an answer."""

from typing import Any

import msgspec
import numpy as np

from skewlight.quality.answers import Progress, follow_requests
from skewlight.quality.history import QualityHistory
from skewlight.quality.label_requests import rows_with_serials
from skewlight.schema.arrays import Value
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.schema.outputs import Output
from skewlight.schema.times import format_time
from skewlight.store import quality
from skewlight.store.database import lock
from skewlight.store.ledger import columns, context, labels
from skewlight.store.suppression import erased_rows


def progress_of(history: QualityHistory) -> list[Progress]:
    """Each of the version's requests, the newest first."""
    return follow_requests(history.requests, (day.tally for day in history.days.values()))[::-1]


def describe_progress(progress: Progress) -> dict[str, Any]:
    request = progress.request
    return {
        "request": request.id,
        "requested": format_time(request.requested_at),
        "from": format_time(request.since),
        "until": format_time(request.until),
        "answered": len(progress.answered),
        "waiting": len(progress.waiting),
        "corrects_estimate": bool(len(progress.serials)),
    }


def waiting_predictions(
    history: QualityHistory,
    progress: Progress,
    after: int | None,
    limit: int,
) -> list[dict[str, Any]]:
    """The next in the queue, after the one with the serial `after`.

    They lack the model's answer, since a person who saw it would lean towards it.
    """
    queue = progress.request.serials
    places = np.flatnonzero(queue == after)
    queue = queue[places[0] + 1 :] if len(places) else queue
    table = rows_with_serials(history, queue[np.isin(queue, progress.waiting)][:limit])
    if not len(table):
        return []
    with history.database.read() as transaction:
        names = quality.read_features(transaction, history.version.id)
    shown = [name for name in names if columns.feature_column(name) in table.column_names]
    predictions = []
    for row, fields in zip(table.to_pylist(), context.to_contexts(table), strict=True):
        features = {name: row[columns.feature_column(name)] for name in shown}
        predictions.append(
            {key: row[key] for key in ("serial", "id", "index")}
            | {
                "time": format_time(row["time"].timestamp()),
                "features": features,
                "context": fields,
            }
        )
    return predictions


def answer(history: QualityHistory, serial: int, label: Value) -> None:
    """Store the label of a requested prediction. Any label that is sent later replaces it."""
    output = history.yardstick.output
    text = msgspec.json.encode(_checked(output, label)).decode()
    is_requested = any(serial in request.serials for request in history.requests)
    prediction = rows_with_serials(history, np.array([serial] * is_requested, int), ["id", "index"])
    if not len(prediction):
        raise SkewlightError("No request for labels has this prediction, or it has been erased.")
    with history.database.write() as transaction:
        lock(transaction, "erasure", shared=True)
        if not erased_rows(transaction, prediction["id"]).any():
            model_id = history.version.id
            unattached = labels.attach(transaction, model_id, output, prediction, serial, [text])
            labels.receive(transaction, unattached)


def _checked(output: Output, label: Value) -> Value:
    if output.classes:
        return output.class_value(output.class_index(label))
    try:
        number = float(str(label))
    except ValueError:
        number = np.nan
    if not abs(number) <= MAX_MAGNITUDE:
        raise SkewlightError(f"This model's labels are numbers, and {label!r} is not one.")
    return number
