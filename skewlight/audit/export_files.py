"""The file formats of an export: JSON Lines, CSV and Parquet.

Each format is written in chunks, so a large export needs little memory. Each can also be read back,
for verification offline.
"""

import csv
import io
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from skewlight.audit.export import KnownModel

Record = dict[str, Any]
#: Returns what reading a file would yield for a record of a model.
AsRead = Callable[[Record, KnownModel], Record]
#: JSON Lines and CSV are written in small chunks, so that a download starts at once.
_CHUNK_RECORDS = 250
#: Parquet compresses well only in larger groups of rows.
_ROW_GROUP_RECORDS = 5_000
#: This many pixels or tokens take about as much room in a chunk as one plain record.
_PIXELS_OR_TOKENS_PER_RECORD = 500
_SPACES = "\\s\v\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
#: Text that a spreadsheet would run as a formula. Python and Arrow read this pattern alike.
FORMULA_PATTERN = f"^[\t\r\n']|^[{_SPACES}]*[-=+@]"
#: The columns of CSV and Parquet, in order, with their Arrow types. A "json" cell holds JSON text.
#: Parquet gives some of them the richer types of `typed_records`.
#: docs/explanations.md says what the columns of an explanation mean.
_COLUMNS = {
    "model": "string",
    "version": "string",
    "id": "string",
    "index": "int64",
    "time": "string",
    "reason": "string",
    "decision": "string",
    "verdict": "string",
    "class": "string",
    "scale": "string",
    "method": "string",
    "inclusion_probability": "float64",
    "output": "float64",
    "baseline_output": "float64",
    "error": "float64",
    "approximation_error": "float64",
    "max_error": "float64",
    "converged": "bool",
    "budget": "int64",
    "prediction": "json",
    "label": "json",
    "features": "json",
    "attributions": "json",
    "baseline": "json",
    "context": "json",
    "substituted": "json",
    "verdicts": "json",
    "reasons": "json",
    "statement": "json",
    "notice": "json",
    "totals": "json",
    "tokens": "json",
    "seed": "string",
    "bundle_digest": "string",
    "seal": "json",
}


@dataclass(frozen=True)
class ExportFormat:
    """How to write and read one kind of export file."""

    media_type: str
    #: Takes the records, and the models that they may belong to.
    write: Callable[[Iterator[Record], Sequence[KnownModel]], Iterator[bytes]]
    #: Yields a file's lines as they are stored. In CSV, for example, every cell is text.
    read: Callable[[Path], Iterable[Record]]
    #: Says how a file stores a record, so that its lines can be compared with the sealed records.
    as_read: Callable[[Path], AsRead]


def _take(records: Iterator[Record], room: float) -> Iterator[Record]:
    """Yield the next records until they fill `room`, which is counted in plain records."""
    while room > 0 and (record := next(records, None)) is not None:
        yield record
        room -= 1
        # Only a record with an image or a text has `totals`, the sum of each one's attributions.
        if record.get("totals"):
            room -= _count_pixels_and_tokens(record) / _PIXELS_OR_TOKENS_PER_RECORD


def _count_pixels_and_tokens(record: Record) -> int:
    pixel_maps = [value for value in record["attributions"].values() if isinstance(value, list)]
    pixels = sum(len(pixel_map) * len(pixel_map[0]) for pixel_map in pixel_maps)
    return pixels + sum(len(tokens) for tokens in record["tokens"].values())


def _write_jsonl(records: Iterator[Record], _: Sequence[KnownModel]) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    while page := list(_take(records, _CHUNK_RECORDS)):
        yield encoder.encode_lines(page)


def _read_jsonl(path: Path) -> Iterator[Record]:
    with path.open(encoding="utf-8-sig", newline="\n") as file:
        yield from (msgspec.json.decode(line, type=Record) for line in file if line.strip())


def _flat_cells(record: Record, skipped: Container[str] = ()) -> Record:
    """Return the record with one value for each column, and nested values as JSON text."""
    return {
        name: _flat_cell(record.get(name), kind)
        for name, kind in _COLUMNS.items()
        if name not in skipped
    }


def _flat_cell(value: Any, kind: str) -> Any:
    if value is None or kind not in ("json", "string"):
        return value
    return msgspec.json.encode(value).decode() if kind == "json" else str(value)


def _csv_cells(record: Record) -> Record:
    cells = {}
    for name, value in _flat_cells(record).items():
        if value is None:
            cells[name] = ""
        elif _COLUMNS[name] == "string":
            cells[name] = _escape_formula(value)
        else:
            cells[name] = str(value)
    return cells


def _escape_formula(cell: str) -> str:
    """Put a quote before text that a spreadsheet would otherwise run as a formula."""
    return "'" + cell if re.match(FORMULA_PATTERN, cell) else cell


def _write_csv(records: Iterator[Record], _: Sequence[KnownModel]) -> Iterator[bytes]:
    rows: list[Any] = [list(_COLUMNS)]
    while rows:
        text = io.StringIO()
        # Every cell is quoted, because a spreadsheet may also start a new cell at a semicolon.
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
        yield text.getvalue().encode()
        rows = [_csv_cells(record).values() for record in _take(records, _CHUNK_RECORDS)]


def _read_csv(path: Path) -> Iterator[Record]:
    # A cell with an image's attributions is longer than the module's default limit.
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)


def _write_parquet(records: Iterator[Record], models: Sequence[KnownModel]) -> Iterator[bytes]:
    import pyarrow as pa

    from skewlight.audit.typed_records import TypedCells, column_types

    typed_columns = column_types(models)
    flat_columns = {name: kind.replace("json", "string") for name, kind in _COLUMNS.items()}
    schema = pa.schema(flat_columns | typed_columns)
    typed_cells = TypedCells(typed_columns)
    descriptions = {model.digest: model.description for model in models}

    def cells(record: Record) -> Record:
        description = descriptions.get(record["bundle_digest"], {})
        return _flat_cells(record, typed_columns) | typed_cells.of(record, description)

    def row_groups() -> Iterator[pa.Table]:
        while page := list(map(cells, _take(records, _ROW_GROUP_RECORDS))):
            yield pa.Table.from_pylist(page, schema)

    return parquet_bytes(row_groups(), schema)


def parquet_bytes(tables: Iterable[Any], schema: Any) -> Iterator[bytes]:
    """A Parquet file of these Arrow tables, in one piece for each."""
    import pyarrow.parquet

    sink = io.BytesIO()
    with pyarrow.parquet.ParquetWriter(sink, schema) as writer:
        for table in tables:
            writer.write_table(table)
            yield sink.getvalue()
            # The writer tracks its offset in the file itself, so the buffer can be emptied.
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def _read_parquet(path: Path) -> Iterator[Record]:
    import pyarrow.parquet

    for batch in pyarrow.parquet.ParquetFile(path).iter_batches(_CHUNK_RECORDS):
        yield from map(_join_overflow, batch.to_pylist())


def _join_overflow(row: Record) -> Record:
    """Pair each struct with its overflow column, so that a row has the keys of a record."""
    from skewlight.audit.typed_records import OVERFLOW_COLUMNS

    for column, overflow in OVERFLOW_COLUMNS.items():
        if overflow in row:
            row[column] = (row[column], row.pop(overflow))
    return row


def _parquet_as_read(path: Path) -> AsRead:
    import pyarrow as pa
    import pyarrow.parquet

    from skewlight.audit.typed_records import TypedCells

    types = {field.name: field.type for field in pyarrow.parquet.read_schema(path)}
    # Exports of the first release hold times and nested values as text.
    if not pa.types.is_timestamp(types["time"]):
        return lambda record, _: _flat_cells(record)
    typed_cells = TypedCells(types)
    return lambda record, model: _join_overflow(
        _flat_cells(record) | typed_cells.of(record, model.description)
    )


FORMATS = {
    "jsonl": ExportFormat(
        "application/jsonl",
        _write_jsonl,
        _read_jsonl,
        lambda _: lambda record, _: msgspec.json.decode(msgspec.json.encode(record)),
    ),
    "csv": ExportFormat(
        "text/csv", _write_csv, _read_csv, lambda _: lambda record, _: _csv_cells(record)
    ),
    "parquet": ExportFormat(
        "application/vnd.apache.parquet", _write_parquet, _read_parquet, _parquet_as_read
    ),
}


def format_of(path: Path) -> str:
    """Return the name of the format that a file's suffix asks for. The default is JSON Lines."""
    suffix = path.suffix[1:].lower()
    return suffix if suffix in FORMATS else "jsonl"
