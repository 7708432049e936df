"""Records from a time without the ledger, whose labels must reach them all the same."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.store import record_labels
from skewlight.store.database import Database
from skewlight.store.ledger.columns import to_microseconds
from skewlight.store.ledger.parts import microseconds_of
from skewlight.store.ledger.reading import Ledger


def labels_for_earlier_records(database: Database, unmatched: pa.Table) -> pa.Table:
    """Those of the labels whose id has a record of a prediction that the ledger lacks."""
    with database.read() as transaction:
        records = record_labels.with_event_ids(transaction, pc.unique(unmatched["id"]).to_pylist())
    if not records:
        return unmatched[:0]
    event_ids = pa.array(list({record.event_id for record in records}))
    in_ledger: set[tuple[str, int]] = set()
    for _, table in Ledger(database).with_ids(event_ids, "predictions", ["serial", "id", "time"]):
        times = microseconds_of(table["time"]).tolist()
        in_ledger.update(zip(table["id"].to_pylist(), times, strict=True))
    record_times = to_microseconds(np.array([record.time for record in records]))
    earlier_ids = [
        record.event_id
        for record, time in zip(records, record_times.tolist(), strict=True)
        if (record.event_id, time) not in in_ledger
    ]
    return unmatched.filter(pc.is_in(unmatched["id"], pa.array(earlier_ids, pa.string())))
