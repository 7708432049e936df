"""Storing a transaction's labels: in the ledger, or in a table of their own if that is off."""

from collections.abc import Sequence

import pyarrow as pa

from skewlight.store import labels, suppression
from skewlight.store.catalog import Deployed
from skewlight.store.database import Transaction, clock_of
from skewlight.store.ledger import labels as ledger_labels
from skewlight.store.ledger.columns import to_seconds


def attach_labels(
    transaction: Transaction,
    model: Deployed,
    predictions: pa.Table,
    first_serial: int,
    texts: Sequence[pa.Array],
) -> list[pa.Table]:
    """Store the labels that came with new predictions. Returns those left for `store_labels`."""
    column = pa.chunked_array(texts, pa.string())
    if column.null_count == len(column):
        return []
    output = model.bundle.output
    return [ledger_labels.attach(transaction, model.id, output, predictions, first_serial, column)]


def store_labels(transaction: Transaction, tables: Sequence[pa.Table], with_ledger: bool) -> None:
    """Store labels that have the columns of `RECEIVED`, except those of erased ids."""
    if not any(map(len, tables)):
        return
    received = pa.concat_tables(tables)
    received = received.filter(~suppression.erased_rows(transaction, received["id"]))
    if with_ledger:
        ledger_labels.receive(transaction, received)
    else:
        labels.store(transaction, _latest_labels(received, clock_of(transaction).now()))


def _latest_labels(received: pa.Table, now: float) -> list[dict[str, object]]:
    """The latest label for each id, index and model, in the order in which rows are locked."""
    in_order = received.sort_by("time")
    keys = zip(*(in_order[name].to_pylist() for name in ("id", "index", "model")), strict=True)
    texts = in_order["label"].to_pylist()
    times = to_seconds(in_order["time"]).tolist()
    latest = dict(zip(keys, zip(texts, times, strict=True), strict=True))
    return [
        labels.LabelKey(*key)._asdict()
        | {"label": text, "time": time, "received_at": now, "matched": False}
        for key, (text, time) in sorted(latest.items())
    ]
