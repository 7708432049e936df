"""Reading CSV text as people and spreadsheets save it. Every cell comes back as text."""

import csv
import io
import logging
from collections import Counter
from dataclasses import replace
from functools import cache, reduce
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skewlight.schema.base import quoted
from skewlight.tables.cell_kinds import is_word
from skewlight.tables.headers import find_units_row, is_header
from skewlight.tables.summary_rows import find_summary_rows, is_footer_text, leave_out

log = logging.getLogger(__name__)

#: Table metadata that marks a CSV, whose cells are all text, with its separator.
SEPARATOR = b"skewlight.separator"
_SEPARATORS = ",;\t|"
_LINES_TO_SNIFF = 60
_LONGEST_NOTE = 1000
#: What `pandas.read_csv` reads as missing.
NA_WORDS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"}
    | {"NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)


def read_csv(text: str, trim: bool = True) -> pa.Table:
    """An empty cell is null. With `trim`, the spaces around each cell are removed first.

    Titles, units, totals, notes and repeats of the header are left out. A `ValueError` names the
    line where the header is missing, or where a row may or may not be data.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    separator, header, header_lines = _find_header(text)
    names = [name.strip() for name in header]
    body = "".join(text.split("\n", header_lines)[header_lines:])
    body = _without_short_footer(body, separator, len(names), header_lines)
    line_numbers = cache(lambda: _line_numbers(body, separator, len(names), header_lines))
    try:
        cells = _split_cells(body, separator, len(names))
    except pa.ArrowInvalid:
        line_numbers()  # This names the line that has too many or too few cells.
        raise
    trimmed = _empty_as_null([pc.utf8_trim_whitespace(column) for column in cells.columns])
    is_filled = reduce(pc.or_, [column.is_valid() for column in trimmed.columns])
    is_data = pc.and_not(is_filled, _repeats_header(trimmed, names)).to_numpy()
    rows = np.flatnonzero(is_data)
    data = trimmed.filter(is_data)
    if not is_header(names, data):
        raise ValueError(
            f"it seems to have no header, since line {header_lines} ({quoted(names, 4)}) looks "
            "like the rows under it. Start the file with a line that names each column in words."
        )
    units = find_units_row(data)
    first = 1 if units else 0
    extras = [units] if units else []
    extras += [replace(row, index=row.index + first) for row in find_summary_rows(data[first:])]
    table = data if trim else _empty_as_null(cells.columns).filter(is_data)
    table = leave_out(table, extras, lambda row: f"line {line_numbers()[rows[row]]}")
    # A column without a name is a saved index or a trailing separator.
    named = [column for column, name in enumerate(names) if name]
    table = table.select(named).rename_columns([names[column] for column in named])
    return table.replace_schema_metadata({SEPARATOR: separator})


def _split_cells(body: str, separator: str, width: int) -> pa.Table:
    def on_ragged(row: Any) -> str:
        return "error" if row.text.strip(separator + " \t") else "skip"

    names = [str(column) for column in range(width)]
    return pyarrow.csv.read_csv(
        io.BytesIO(body.encode() + b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 24),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _empty_as_null(columns: list[pa.ChunkedArray]) -> pa.Table:
    columns = [pc.if_else(pc.not_equal(column, ""), column, None) for column in columns]
    return pa.table(columns, names=[str(column) for column in range(len(columns))])


def _repeats_header(table: pa.Table, names: list[str]) -> pa.ChunkedArray:
    """Files that were joined end to end have their header again.

    A header of numbers, or of one word, is too like a row to be told from one.
    """
    is_distinctive = sum(map(is_word, names)) > (len(names) == 1)
    repeats = pa.chunked_array([np.full(table.num_rows, is_distinctive)])
    for name, column in zip(names, table.columns, strict=True):
        if name and pc.any(repeats).as_py():
            repeats = pc.and_(repeats, pc.equal(column, name).fill_null(False))
    return repeats


def _without_short_footer(body: str, separator: str, width: int, header_lines: int) -> str:
    """Leave out last lines such as "(120 rows)", which have too few cells to be rows."""
    while True:
        above, _, line = body.rstrip("\n \t" + separator).rpartition("\n")
        line = body[len(above) :].lstrip("\n").partition("\n")[0]
        cells = next(csv.reader([line[:_LONGEST_NOTE]], delimiter=separator), [])
        # An odd number of quotes ends a cell that began on an earlier line.
        if not 0 < len(cells) < width or line.count('"') % 2 or len(line) > _LONGEST_NOTE:
            return body
        is_set_apart = above.endswith("\n") and is_word(cells[0]) and " " in cells[0].strip()
        if not is_set_apart and not is_footer_text(cells[0].strip()):
            return body
        number = header_lines + above.count("\n") + 1 + bool(above)
        log.warning("Left out line %d (%r), which holds a note.", number, line[:80])
        body = above


def _line_numbers(body: str, separator: str, width: int, header_lines: int) -> list[int]:
    """The line on which each row of `_split_cells` starts. A ragged row is a `ValueError`."""
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(io.StringIO(body), delimiter=separator)
    numbers = []
    number = header_lines + 1
    for cells in reader:
        if len(cells) == width:
            numbers.append(number)
        elif any(cell.strip() for cell in cells):
            raise ValueError(
                f"Expected {width} columns, but line {number} has {len(cells)}: "
                f"{quoted([cell[:40] for cell in cells], 4)}."
            )
        number = header_lines + reader.line_num + 1
    return numbers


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
