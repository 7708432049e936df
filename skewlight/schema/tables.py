"""Tables from files and from memory, as Arrow. Text is typed later, column by column."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import charset_normalizer
import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skewlight.schema.base import SkewlightError, quoted
from skewlight.schema.json_text import parse_json

#: Table metadata that marks a CSV, whose cells are all text, with its separator.
SEPARATOR = b"skewlight.separator"
_SEPARATORS = ",;\t|"
_LINES_TO_SNIFF = 60


def read_text(path: Path) -> str:
    decoded = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None:
        raise SkewlightError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return str(decoded)


def read_table(source: Any) -> pa.Table:
    """Read a CSV, Parquet or JSON Lines file, a data frame, one dict or a list of dicts."""
    if isinstance(source, str | PathLike):
        table = _read_file(Path(source))
    elif isinstance(source, Mapping):
        columnar = any(hasattr(v, "__len__") and not isinstance(v, str) for v in source.values())
        table = pa.table(dict(source)) if columnar else _from_records([source])
    elif isinstance(source, list):
        table = _from_records(source)
    elif hasattr(source, "iloc"):
        table = pa.Table.from_pandas(source, preserve_index=False)
    else:
        table = pa.table(source)
    repeated = [name for name, count in Counter(table.column_names).items() if count > 1]
    if repeated:
        raise SkewlightError(f"The table has more than one column named {quoted(repeated)}.")
    return table


def find_column(table: pa.Table, name: str, role: str) -> str:
    """The table's spelling of a column name, which may differ in letter case or spacing."""
    if table.schema.get_field_index(name) >= 0:
        return name
    matches = [column for column in table.column_names if _loose(column) == _loose(name)]
    if len(matches) != 1:
        raise SkewlightError(
            f"The table has no column {name!r} ({role}). "
            f"Its columns are {quoted(table.column_names, 20)}."
        )
    return str(matches[0])


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _read_file(path: Path) -> pa.Table:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return _read_parquet(path)
        if magic == b"PK\x03\x04":
            raise SkewlightError(f"{path} is a workbook or archive. Save it as CSV or Parquet.")
        text = read_text(path)
        is_json = "json" in path.suffix.lower() or re.match(r"\s*(\[\s*)?\{", text)
        return _read_json(text) if is_json else _read_csv(text)
    except OSError as error:
        raise SkewlightError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (pa.ArrowException, csv.Error, ValueError) as error:
        raise SkewlightError(f"Cannot read {path} as a table: {error}") from error


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path)
    return table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])


def _read_json(text: str) -> pa.Table:
    if text.lstrip().startswith("["):
        return _from_records(parse_json(text))
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                records.append(parse_json(line))
        except msgspec.DecodeError as error:
            raise ValueError(f"line {number}: {error}") from error
    return _from_records(records)


def _from_records(records: Iterable[Any]) -> pa.Table:
    rows = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise SkewlightError(f"Row {number} is not an object of names and values.")
        # A file of prediction events is a table of their features.
        nested = record.get("features")
        rows.append(nested if isinstance(nested, Mapping) else record)
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        try:
            columns[name] = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            columns[name] = pa.array([None if v is None or v != v else str(v) for v in values])
    return pa.table(columns)


def _read_csv(text: str) -> pa.Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator, header, header_lines = _find_header(text)
    body = "".join(text.split("\n", header_lines)[header_lines:])
    names = [str(i) for i in range(len(header))]

    def on_ragged(row: Any) -> str:
        return "error" if row.text.strip(separator + " \t") else "skip"

    table = pyarrow.csv.read_csv(
        io.BytesIO(body.encode() + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    # A column without a name is a saved index or a trailing separator.
    named = [(name.strip(), cells) for name, cells in zip(header, table.columns, strict=True)]
    named = [(name, pc.utf8_trim_whitespace(cells)) for name, cells in named if name]
    filled = [pc.not_equal(cells, "") for _, cells in named]
    table = pa.table(
        [pc.if_else(keep, cells, None) for (_, cells), keep in zip(named, filled, strict=True)],
        names=[name for name, _ in named],
        metadata={SEPARATOR: separator},
    )
    any_filled = filled[0]
    for column in filled[1:]:
        any_filled = pc.or_(any_filled, column)
    return table.filter(any_filled)


def _find_header(text: str) -> tuple[str, list[str], int]:
    """The separator, the header's cells, and how many lines the header and any title take."""
    layouts = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text[: 1 << 22]), delimiter=separator)
        rows = [(row, reader.line_num) for row in islice(reader, _LINES_TO_SNIFF)]
        rows = [(row, line) for row, line in rows if any(cell.strip() for cell in row)]
        if not rows:
            raise ValueError("it is empty")
        # Ties go to the later rows, since titles come first.
        width, agreeing = Counter(len(row) for row, _ in reversed(rows)).most_common(1)[0]
        full = [(row, line) for row, line in rows if len(row) == width]
        # Spreadsheets pad a title with empty cells to the table's width.
        filled = [sum(bool(cell.strip()) for cell in row) for row, _ in full]
        first = next(i for i, count in enumerate(filled) if count > max(filled) / 2)
        layouts.append(((width > 1, agreeing, width), separator, *full[first]))
    _, separator, header, line = max(layouts, key=lambda layout: layout[0])
    return separator, header, line
