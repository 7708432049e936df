"""Storing a transaction's labels: in the ledger, or in a table of their own if that is off."""

from collections.abc import Sequence

import pyarrow as pa

from skewlight.store import labels, suppression
from skewlight.store.catalog import Deployed
from skewlight.store.database import Transaction
from skewlight.store.ledger import labels as ledger_labels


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
        labels.store(transaction, received)
