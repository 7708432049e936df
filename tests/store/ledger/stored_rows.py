"""Putting plain rows into the ledger, and reading them back."""

import numpy as np
import pyarrow as pa

from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.store.ledger import parts
from skewlight.store.ledger.columns import from_seconds
from skewlight.store.ledger.reading import Ledger

DAY = 86_400
START = 20_454 * DAY


def append(database, model_id, ids, seconds, **columns):
    """`seconds` count from the start of 2026."""
    table = pa.table(
        {
            "id": pa.array(ids, pa.string()),
            "index": np.zeros(len(ids), np.int32),
            "time": from_seconds(START + np.full(len(ids), seconds, float)),
        }
        | columns
    )
    with database.write() as transaction:
        return parts.append(transaction, model_id, "predictions", table)


def fold(database, final=True):
    while LedgerFolder(database).step(final):
        pass


def listed(database, kind="predictions"):
    with database.read() as transaction:
        return parts.overlapping(transaction, None, kind)


def scanned(database, model_id, **options):
    tables = Ledger(database).scan(model_id, **options)
    return sorted((row for table in tables for row in table.to_pylist()), key=lambda r: r["serial"])
