"""Reading CSV text as people and spreadsheets save it. Every cell comes back as text."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skewlight.schema.arrays import Array
from skewlight.schema.errors import quoted
from skewlight.tables.cell_kinds import is_word
from skewlight.tables.headers import find_units_row, is_header
from skewlight.tables.summary_rows import ExtraRow, find_summary_rows, is_footer_text, leave_out

log = logging.getLogger(__name__)

#: Table metadata that marks a CSV, whose cells are all text, with its separator.
SEPARATOR = b"skewlight.separator"
_SEPARATORS = ",;\t|"
#: The separator and the header are looked for in this many lines, which is more than any title.
_LINES_TO_SNIFF = 60
#: A longer last line is never taken for a note.
_LONGEST_NOTE_CHARACTERS = 1000
#: What `pandas.read_csv` reads as missing.
NA_WORDS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"}
    | {"NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
)


class Layout(NamedTuple):
    """How the first lines of a file read under one separator."""

    separator: str
    header: list[str]
    #: How many lines the header and any title above it take.
    header_lines: int
    #: How many rows have as many cells as the header.
    agreeing_rows: int

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in self.header]

    def body_of(self, text: str) -> str:
        """What follows the header in the file's text."""
        return "".join(text.split("\n", self.header_lines)[self.header_lines :])


def read_csv(text: str, trim: bool = True) -> pa.Table:
    """An empty cell is null. With `trim`, the spaces around each cell are removed first.

    Titles, units, totals, notes and repeats of the header are left out. A `ValueError` names the
    line where the header is missing, or where a row may or may not be data.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    layout = find_layout(text)
    separator = layout.separator
    width = len(layout.header)
    body = without_short_footer(layout.body_of(text), separator, width, layout.header_lines)
    # Counting lines is slow, so it is done only for a message that needs them.
    line_numbers = cache(lambda: _line_numbers(body, separator, width, layout.header_lines))
    try:
        cells = split_cells(body, separator, width)
    except pa.ArrowInvalid:
        line_numbers()  # This names the line that has too many or too few cells.
        raise
    data, data_rows = find_data_rows(cells, layout)
    require_header(layout, data)
    table = data if trim else _empty_as_null(cells.columns).take(data_rows)
    extra_rows = find_extra_rows(data)
    table = leave_out(table, extra_rows, lambda row: f"line {line_numbers()[data_rows[row]]}")
    return with_names(table, layout)


def find_data_rows(cells: pa.Table, layout: Layout) -> tuple[pa.Table, Array]:
    """The trimmed rows that are neither empty nor a repeat of the header, and their indexes."""
    trimmed = _empty_as_null([pc.utf8_trim_whitespace(column) for column in cells.columns])
    is_filled = reduce(pc.or_, [column.is_valid() for column in trimmed.columns])
    is_data = pc.and_not(is_filled, _repeats_header(trimmed, layout.names)).to_numpy()
    return trimmed if is_data.all() else trimmed.filter(is_data), np.flatnonzero(is_data)


def require_header(layout: Layout, data: pa.Table) -> None:
    if not is_header(layout.names, data):
        raise ValueError(
            f"it seems to have no header, since line {layout.header_lines} "
            f"({quoted(layout.names, 4)}) looks like the rows under it. Start the file with a "
            "line that names each column in words."
        )


def with_names(table: pa.Table, layout: Layout) -> pa.Table:
    """Name the columns. One without a name is a saved index or a trailing separator."""
    names = layout.names
    named = [column for column, name in enumerate(names) if name]
    table = table.select(named).rename_columns([names[column] for column in named])
    return table.replace_schema_metadata({SEPARATOR: layout.separator})


def find_extra_rows(data: pa.Table) -> list[ExtraRow]:
    """The rows of units, totals and notes."""
    units = find_units_row(data)
    if units is None:
        return find_summary_rows(data)
    return [units, *(replace(row, index=row.index + 1) for row in find_summary_rows(data[1:]))]


def split_cells(body: str, separator: str, width: int) -> pa.Table:
    """A table of text. A line with the wrong number of cells is an error, unless all are empty."""

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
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
    def without_empty(column: pa.ChunkedArray) -> pa.ChunkedArray:
        is_filled = pc.not_equal(column, "")
        return column if pc.all(is_filled).as_py() else pc.if_else(is_filled, column, None)

    columns = list(map(without_empty, columns))
    return pa.table(columns, names=[str(column) for column in range(len(columns))])


def _repeats_header(table: pa.Table, names: list[str]) -> pa.ChunkedArray:
    """A mask of the rows that repeat the header, as they do in files joined end to end.

    A header of numbers, or of one word, is too like a row to be told from one.
    """
    is_distinctive = len(names) > 1 and any(map(is_word, names))
    repeats = pa.chunked_array([np.full(table.num_rows, is_distinctive)])
    for name, column in zip(names, table.columns, strict=True):
        if name and pc.any(repeats).as_py():
            repeats = pc.and_(repeats, pc.equal(column, name).fill_null(False))
    return repeats


def without_short_footer(body: str, separator: str, width: int, header_lines: int) -> str:
    """Leave out last lines such as "(120 rows)", which have too few cells to be rows."""
    while True:
        above = body.rstrip("\n \t" + separator).rpartition("\n")[0]
        line = body[len(above) :].lstrip("\n").partition("\n")[0]
        cells = next(csv.reader([line[:_LONGEST_NOTE_CHARACTERS]], delimiter=separator), [])
        # An odd number of quotes ends a cell that began on an earlier line.
        if (
            not 0 < len(cells) < width
            or line.count('"') % 2
            or len(line) > _LONGEST_NOTE_CHARACTERS
        ):
            return body
        is_set_apart = above.endswith("\n") and is_word(cells[0]) and " " in cells[0].strip()
        if not is_set_apart and not is_footer_text(cells[0].strip()):
            return body
        lines_above = above.count("\n") + 1 if above else 0
        line_number = header_lines + lines_above + 1
        log.warning("Left out line %d (%r), which holds a note.", line_number, line[:80])
        body = above


def numbered_rows(body: str, separator: str, lines_above: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the line on which the row starts. This is slow."""
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(io.StringIO(body), delimiter=separator)
    number = lines_above + 1
    for cells in reader:
        yield number, cells
        number = lines_above + reader.line_num + 1


def _line_numbers(body: str, separator: str, width: int, header_lines: int) -> list[int]:
    """The line on which each row of `split_cells` starts. A ragged row is a `ValueError`."""
    numbers = []
    for number, cells in numbered_rows(body, separator, header_lines):
        if len(cells) == width:
            numbers.append(number)
        elif any(cell.strip() for cell in cells):
            raise ValueError(
                f"Expected {width} columns, but line {number} has {len(cells)}: "
                f"{quoted([cell[:40] for cell in cells], 4)}."
            )
    return numbers


def find_layout(text: str) -> Layout:
    """Choose the separator that splits the most rows into the same number of cells."""

    def merit(layout: Layout) -> tuple[bool, int, int]:
        return len(layout.header) > 1, layout.agreeing_rows, len(layout.header)

    return max((_try_separator(text, separator) for separator in _SEPARATORS), key=merit)


def _try_separator(text: str, separator: str) -> Layout:
    reader = csv.reader(io.StringIO(text[: 1 << 22]), delimiter=separator)
    rows = [(cells, reader.line_num) for cells in islice(reader, _LINES_TO_SNIFF)]
    rows = [(cells, line) for cells, line in rows if any(cell.strip() for cell in cells)]
    if not rows:
        raise ValueError("it is empty")
    # Ties go to the later rows, since titles come first.
    width, agreeing_rows = Counter(len(cells) for cells, _ in reversed(rows)).most_common(1)[0]
    full_rows = [(cells, line) for cells, line in rows if len(cells) == width]
    # Spreadsheets pad a title with empty cells to the table's width, so the header is the first
    # row that is mostly filled.
    filled_counts = [sum(bool(cell.strip()) for cell in cells) for cells, _ in full_rows]
    first = next(row for row, count in enumerate(filled_counts) if count > max(filled_counts) / 2)
    header, header_lines = full_rows[first]
    return Layout(separator, header, header_lines, agreeing_rows)
