"""Reading the audit log out, in flat memory."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import msgspec
import sqlalchemy as sa

from skewlight.audit.blobs import unpack_rows
from skewlight.audit.database import Database
from skewlight.audit.tables import explanations, models, records
from skewlight.schema.seeds import identity_seed
from skewlight.schema.times import format_time

_PAGE = 2_000
#: The flat columns of CSV and Parquet, with their Arrow types. "json" cells hold JSON text.
_COLUMNS = {
    **dict.fromkeys(["model", "version", "id"], "string"),
    "index": "int64",
    **dict.fromkeys(["time", "reason", "decision", "class", "scale", "method"], "string"),
    **dict.fromkeys(["inclusion_probability", "output", "baseline_output"], "float64"),
    **dict.fromkeys(["error", "approximation_error", "max_error"], "float64"),
    "converged": "bool",
    "budget": "int64",
    **dict.fromkeys(["prediction", "features", "attributions", "baseline"], "json"),
    **dict.fromkeys(["context", "substituted"], "json"),
    **dict.fromkeys(["seed", "bundle_digest"], "string"),
}


@dataclass(frozen=True)
class Selection:
    model: str | None = None
    version: str | None = None
    id: str | None = None
    reason: str | None = None
    since: float | None = None
    until: float | None = None


def read_records(database: Database, selection: Selection) -> Iterator[dict[str, Any]]:
    """Explained records, in the order in which they were sampled."""
    with database.read() as connection:
        known = {
            row.id: row
            for row in connection.execute(sa.select(models))
            if selection.model in (None, row.name) and selection.version in (None, row.version)
        }
    # The sum hides the model's indexes from the planner, which would otherwise sort every page.
    query = sa.select(records, explanations).where((records.c.model_id + 0).in_(known))
    query = query.join_from(records, explanations, records.c.id == explanations.c.record_id)
    for column, value in (records.c.event_id, selection.id), (records.c.reason, selection.reason):
        query = query if value is None else query.where(column == value)
    if selection.since is not None:
        query = query.where(records.c.time >= selection.since)
    if selection.until is not None:
        query = query.where(records.c.time < selection.until)
    last = 0
    while True:
        # A transaction for each page: a slow reader must not hold the database's past open.
        with database.read() as connection:
            page = query.where(records.c.id > last).order_by(records.c.id).limit(_PAGE)
            rows = connection.execute(page).all()
        if not rows:
            return
        yield from (_describe(row, known[row.model_id]) for row in rows)
        last = rows[-1].id


def _describe(row: Any, model: Any) -> dict[str, Any]:
    about, event = model.description, msgspec.json.decode(row.event)
    attributions = unpack_rows([row.attributions], ()).tolist()
    classes = about["classes"] or [None]
    return {
        "model": model.name,
        "version": model.version,
        "id": row.event_id,
        "index": row.item,
        "time": format_time(row.time),
        "features": event["features"],
        "prediction": event["prediction"],
        "decision": classes[row.decision],
        "context": event.get("context"),
        "reason": row.reason,
        "inclusion_probability": row.inclusion_probability,
        "attributions": dict(zip(about["players"], attributions, strict=True)),
        "output": row.output,
        "baseline": about["baseline"],
        "baseline_output": row.baseline_output,
        "class": classes[row.explained_class],
        "scale": about["scale"],
        "method": about["method"],
        "error": row.error,
        "approximation_error": row.approximation_error,
        "converged": row.error <= about["max_error"],
        "substituted": msgspec.json.decode(row.substituted),
        "max_error": about["max_error"],
        "budget": about["budget"],
        "seed": f"{identity_seed(row.event_id, row.item, model.digest):016x}",
        "bundle_digest": model.digest,
    }


def write_jsonl(found: Iterator[dict[str, Any]], file: BinaryIO) -> None:
    encoder = msgspec.json.Encoder()
    while page := list(islice(found, _PAGE)):
        file.write(encoder.encode_lines(page))


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    def cell(value: Any, kind: str) -> Any:
        if value is None or kind not in ("json", "string"):
            return value
        return msgspec.json.encode(value).decode() if kind == "json" else str(value)

    return {name: cell(record[name], kind) for name, kind in _COLUMNS.items()}


def write_csv(found: Iterator[dict[str, Any]], file: BinaryIO) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for record in found:
        writer.writerow(
            _as_text(value) if value and _COLUMNS[name] == "string" else value
            for name, value in _flat(record).items()
        )
    text.detach()


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless a quote comes first."""
    return "'" + cell if cell[0] in "\t\r\n'" or cell.lstrip()[:1] in tuple("=+-@") else cell


def write_parquet(found: Iterator[dict[str, Any]], file: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    schema = pa.schema({name: kind.replace("json", "string") for name, kind in _COLUMNS.items()})
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while page := [_flat(record) for record in islice(found, 10 * _PAGE)]:
            writer.write_table(pa.Table.from_pylist(page, schema))


WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "parquet": write_parquet}
