"""Reading tables from files and from memory into Arrow.

The cells of a CSV stay text here. `columns.py` gives them a type later, once it is known what the
model takes in each column.
"""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import charset_normalizer
import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.json_text import parse_json
from skewlight.tables.csv_tables import read_csv
from skewlight.tables.summary_rows import without_summary_rows

#: Table metadata that holds the path of a CSV in which some cells have spaces around them.
_PADDED_FILE = b"skewlight.padded_file"
#: A space beside a separator, a quote or the end of a line.
_PADDING = re.compile(r'[ \u00a0](?:[,;|\t\r\n"]|\Z)|[,;|\t\n"][ \u00a0]')
#: Field metadata that marks a data frame's column which mixed text and numbers.
MIXED_TYPES = b"skewlight.mixed_types"
#: Field metadata that marks a data frame's column whose missing values were None, not NaN.
MISSING_IS_NONE = b"skewlight.missing_is_none"
#: The first bytes of a Parquet file.
PARQUET_MAGIC = b"PAR1"
#: The first bytes of a zip archive, which an Excel workbook is too.
_ZIP_MAGIC = b"PK\x03\x04"


def read_text(path: Path) -> str:
    """A file's text, whether it is saved as UTF-8, UTF-16 or Windows-1252."""
    return str(detect_encoding(path.read_bytes(), str(path)))


def detect_encoding(content: bytes, name: str) -> charset_normalizer.CharsetMatch:
    """The match has the `encoding`, and `str` gives its text."""
    matches = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"])
    # Windows-1252 is almost never valid UTF-8 by chance, however odd the symbols look.
    decoded = next((match for match in matches if match.encoding == "utf_8"), matches.best())
    if decoded is None:
        raise SkewlightError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252.")
    return decoded


def read_table(source: Any) -> pa.Table:
    """Read a CSV, Parquet or JSON Lines file, a data frame, one dict or a list of dicts."""
    if isinstance(source, str | PathLike):
        table = _read_file(Path(source))
    elif isinstance(source, Mapping):
        holds_columns = any(
            hasattr(value, "__len__") and not isinstance(value, str) for value in source.values()
        )
        table = pa.table(dict(source)) if holds_columns else _from_records([source])
    elif isinstance(source, list):
        table = _from_records(source)
    elif hasattr(source, "iloc"):
        table = _from_frame(source)
    else:
        table = pa.table(source)
    refuse_repeated_names(table.column_names)
    return table


def refuse_repeated_names(names: Iterable[Any]) -> None:
    if repeated_names := [name for name, count in Counter(names).items() if count > 1]:
        raise SkewlightError(f"The table has more than one column named {quoted(repeated_names)}.")


def with_padding(table: pa.Table) -> pa.Table:
    """A CSV's cells with the spaces that the file has around them. Other tables are unchanged."""
    path = (table.schema.metadata or {}).get(_PADDED_FILE)
    if path is None:
        return table
    written = read_csv(read_text(Path(os.fsdecode(path))), trim=False)
    for name in set(written.column_names) & set(table.column_names):
        trimmed = pc.utf8_trim_whitespace(written[name].fill_null(""))
        # The table may have been filtered or retyped since it was read.
        if table[name].type == trimmed.type and trimmed.equals(table[name].fill_null("")):
            table = table.set_column(table.column_names.index(name), name, written[name])
    return table


def find_column(table: pa.Table, name: str, role: str) -> str:
    """The table's spelling of a column name, which may differ in letter case or spacing.

    `role` tells the user what the column is needed for, if it is missing.
    """
    if table.schema.get_field_index(name) >= 0:
        return name
    matches = [column for column in table.column_names if loose_name(column) == loose_name(name)]
    if len(matches) != 1:
        raise SkewlightError(
            f"The table has no column {name!r} ({role}). "
            f"Its columns are {quoted(table.column_names, 20)}."
        )
    return str(matches[0])


def loose_name(name: str) -> str:
    """One spelling for the names that differ only in letter case or spacing."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def _read_file(path: Path) -> pa.Table:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == PARQUET_MAGIC:
            return _read_parquet(path)
        if magic == _ZIP_MAGIC:
            raise SkewlightError(f"{path} is a workbook or archive. Save it as CSV or Parquet.")
        text = read_text(path)
        is_json = "json" in path.suffix.lower() or re.match(r"\s*(\[\s*)?\{", text)
        return without_summary_rows(_read_json(text)) if is_json else _read_csv_file(text, path)
    except OSError as error:
        raise SkewlightError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (pa.ArrowException, csv.Error, ValueError) as error:
        raise SkewlightError(f"Cannot read {path} as a table: {error}") from error


def _read_csv_file(text: str, path: Path) -> pa.Table:
    table = read_csv(text)
    if not _PADDING.search(text):
        return table
    return table.replace_schema_metadata(table.schema.metadata | {_PADDED_FILE: bytes(path)})


def _from_frame(frame: Any) -> pa.Table:
    """A column that mixes text and numbers becomes text, and is marked as mixed."""
    from pandas.api.types import infer_dtype

    refuse_repeated_names(frame.columns)
    marks = {}
    for name in [name for name, dtype in frame.dtypes.items() if dtype == "O"]:
        cells = frame[name]
        if any(cell is None for cell in cells[cells.isna()].iloc[:1]):
            marks[str(name)] = {MISSING_IS_NONE: b""}
        if infer_dtype(cells) in ("mixed", "mixed-integer") and str in set(map(type, cells)):
            frame = frame.copy(deep=False)
            frame[name] = cells.map(str, na_action="ignore")
            marks[str(name)] = {MIXED_TYPES: b""}
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False)
    except (pa.ArrowException, OverflowError) as error:
        causes = ". ".join(map(str, error.args))
        raise SkewlightError(f"Cannot read the data frame: {causes}") from error
    fields = [field.with_metadata(marks.get(field.name, {})) for field in table.schema]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields, table.schema.metadata))


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet

    table = without_summary_rows(pyarrow.parquet.read_table(path))
    return without_pandas_index(table)


def without_pandas_index(table: pa.Table) -> pa.Table:
    pandas_indexes = [name for name in table.column_names if name.startswith("__index_level_")]
    return table.drop_columns(pandas_indexes)


def _read_json(text: str) -> pa.Table:
    """Read one JSON array of objects, or JSON Lines."""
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
            # The values have no common type, so they become text. Only NaN differs from itself.
            texts = [None if value is None or value != value else str(value) for value in values]
            columns[name] = pa.array(texts)
    return pa.table(columns)
