"""Exported records as JSON Lines, CSV or Parquet: written in chunks, and read back."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

Record = dict[str, Any]
_CHUNK, _ROW_GROUP = 250, 5_000
#: A record counts once more towards a chunk for each this many pixels or tokens.
_UNITS_PER_RECORD = 500
#: The flat columns of CSV and Parquet, with their Arrow types. "json" cells hold JSON text.
_COLUMNS = {
    **dict.fromkeys(["model", "version", "id"], "string"),
    "index": "int64",
    **dict.fromkeys(["time", "reason", "decision", "verdict", "class"], "string"),
    **dict.fromkeys(["scale", "method"], "string"),
    **dict.fromkeys(["inclusion_probability", "output", "baseline_output"], "float64"),
    **dict.fromkeys(["error", "approximation_error", "max_error"], "float64"),
    "converged": "bool",
    "budget": "int64",
    **dict.fromkeys(["prediction", "label", "features", "attributions", "baseline"], "json"),
    **dict.fromkeys(["context", "substituted", "verdicts", "totals", "tokens"], "json"),
    **dict.fromkeys(["seed", "bundle_digest"], "string"),
    "seal": "json",
}


@dataclass(frozen=True)
class Format:
    media_type: str
    write: Callable[[Iterator[Record]], Iterator[bytes]]
    #: Lines as they stand in a file; and a record as it would stand there.
    read: Callable[[Path], Iterable[Record]]
    as_read: Callable[[Record], Record]


def _take(found: Iterator[Record], room: float) -> Iterator[Record]:
    while room > 0 and (record := next(found, None)) is not None:
        yield record
        room -= 1
        if record.get("totals"):
            maps = record["attributions"].values()
            pixels = sum(len(own) * len(own[0]) for own in maps if isinstance(own, list))
            room -= (pixels + sum(map(len, record["tokens"].values()))) / _UNITS_PER_RECORD


def _write_jsonl(found: Iterator[Record]) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    while page := list(_take(found, _CHUNK)):
        yield encoder.encode_lines(page)


def _read_jsonl(path: Path) -> Iterator[Record]:
    with path.open(encoding="utf-8-sig", newline="\n") as file:
        yield from (msgspec.json.decode(line, type=Record) for line in file if line.strip())


def _flat(record: Record) -> Record:
    def cell(value: Any, kind: str) -> Any:
        if value is None or kind not in ("json", "string"):
            return value
        return msgspec.json.encode(value).decode() if kind == "json" else str(value)

    return {name: cell(record.get(name), kind) for name, kind in _COLUMNS.items()}


def _csv_cells(record: Record) -> Record:
    return {
        name: "" if value is None else _as_text(value) if _COLUMNS[name] == "string" else str(value)
        for name, value in _flat(record).items()
    }


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless a quote comes first."""
    risky = cell[:1] in tuple("\t\r\n'") or cell.lstrip()[:1] in tuple("=+-@")
    return "'" + cell if risky else cell


def _write_csv(found: Iterator[Record]) -> Iterator[bytes]:
    rows: list[Any] = [list(_COLUMNS)]
    while rows:
        # All quoted, since a spreadsheet may split on semicolons too and start a cell there.
        csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
        yield text.getvalue().encode()
        rows = [_csv_cells(record).values() for record in _take(found, _CHUNK)]


def _read_csv(path: Path) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)


def _write_parquet(found: Iterator[Record]) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet

    schema = pa.schema({name: kind.replace("json", "string") for name, kind in _COLUMNS.items()})
    sink = io.BytesIO()
    with pyarrow.parquet.ParquetWriter(sink, schema) as writer:
        while page := [_flat(record) for record in _take(found, _ROW_GROUP)]:
            writer.write_table(pa.Table.from_pylist(page, schema))
            # The writer counts its own place, so the sink can be emptied under it.
            yield sink.getvalue()
            sink.truncate(sink.seek(0))
    yield sink.getvalue()


def _read_parquet(path: Path) -> Iterator[Record]:
    import pyarrow.parquet

    for batch in pyarrow.parquet.ParquetFile(path).iter_batches(_CHUNK):
        yield from batch.to_pylist()


FORMATS = {
    "jsonl": Format(
        "application/jsonl",
        _write_jsonl,
        _read_jsonl,
        lambda record: msgspec.json.decode(msgspec.json.encode(record)),
    ),
    "csv": Format("text/csv", _write_csv, _read_csv, _csv_cells),
    "parquet": Format("application/vnd.apache.parquet", _write_parquet, _read_parquet, _flat),
}


def format_of(path: Path) -> str:
    return suffix if (suffix := path.suffix[1:].lower()) in FORMATS else "jsonl"
