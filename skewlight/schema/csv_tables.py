"""Reading CSV text as people and spreadsheets save it. Every cell comes back as text."""

import csv
import io
from collections import Counter
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

#: Table metadata that marks a CSV, whose cells are all text, with its separator.
SEPARATOR = b"skewlight.separator"
_SEPARATORS = ",;\t|"
_LINES_TO_SNIFF = 60


def read_csv(text: str, trim: bool = True) -> pa.Table:
    """An empty cell is null. With `trim`, the spaces around each cell are removed first."""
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
    named = [
        (name, pc.utf8_trim_whitespace(cells) if trim else cells) for name, cells in named if name
    ]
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
