"""The examples on the page of a decay alert. They come from the ledger, and need no record."""

from typing import Any

from skewlight.audit.export import KnownModel
from skewlight.schema.times import parse_time
from skewlight.store import model_versions
from skewlight.store.ledger import columns
from skewlight.store.ledger.reading import Ledger, LedgerUnavailable
from skewlight.web.site import Site


def decay_examples(site: Site, model: KnownModel, alert: dict[str, Any]) -> list[dict[str, Any]]:
    """The alert's examples in its order, with their labels and the value of its feature."""
    event_ids = alert["details"].get("examples", [])
    try:
        table = Ledger(site.database).find(event_ids, with_labels=True).get(model.id)
    except LedgerUnavailable:
        return []
    if table is None:
        return []
    with site.database.read() as transaction:
        output = model_versions.output_of(transaction, model.id)
    times = columns.to_seconds(table["time"])
    predictions = columns.to_served(table, output)
    since = int(parse_time(alert["since"]))
    examples: dict[str, dict[str, Any]] = {}
    # An id may have been used before the change too.
    for row, time, served in zip(table.to_pylist(), times.tolist(), predictions, strict=True):
        if time >= since and row["label"] is not None:
            example = {key: row.get(key) for key in ("id", "decision", "label")}
            example["time"] = time
            example["value"] = row.get(columns.feature_column(alert["feature"] or ""))
            example["prediction"] = float(served.max())
            examples.setdefault(row["id"], example)
    return [examples[event_id] for event_id in event_ids if event_id in examples]
