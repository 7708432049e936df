"""Reading a CSV or Parquet file of any size, one chunk of rows at a time.

A row's *position* is its line in a CSV, and its number in a Parquet file. Both start at 1.
"""

import csv
import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.tables import csv_tables
from skewlight.tables.cell_kinds import row_texts
from skewlight.tables.csv_tables import Layout
from skewlight.tables.reading import refuse_repeated_names, without_pandas_index
from skewlight.tables.summary_rows import ExtraRow, find_summary_rows

log = logging.getLogger(__name__)

#: A chunk of Parquet is within all three of these bounds.
CHUNK_ROWS = 65_536
_CHUNK_CELLS = 2_000_000
_CHUNK_BYTES = 1 << 26
#: The size of a chunk of CSV.
CHUNK_CHARACTERS = 1 << 23
#: The buffers of all columns together. Without buffers, Arrow reads a whole row group at once.
_PARQUET_BUFFER_BYTES = 1 << 25
#: A longer row means that a quote is never closed. It must not fill the memory.
_LONGEST_ROW_CHARACTERS = 1 << 25


class UnreadableRow(NamedTuple):
    position: int
    #: The cells by their columns' names, as far as there are both.
    cells: dict[str, str]
    text: str
    reason: str


@dataclass(frozen=True)
class Chunk:
    table: pa.Table
    #: Each row's position, in rising order.
    positions: Array
    #: The last position that the chunk covers. Lines that are no rows count too.
    end: int
    #: How much of the file lies before the chunk's end, from 0 to 1.
    share: float
    unreadable: tuple[UnreadableRow, ...] = ()
    #: Whether the chunk ends with the last line of a CSV.
    has_last_line: bool = False

    def between(self, after: int, end: int) -> "Chunk":
        """The part of the chunk past the position `after`, up to and including `end`."""
        first, last = np.searchsorted(self.positions, [after, end], "right").tolist()
        return replace(
            self,
            table=self.table[first:last],
            positions=self.positions[first:last],
            end=min(end, self.end),
            has_last_line=self.has_last_line and end >= self.end,
            unreadable=tuple(row for row in self.unreadable if after < row.position <= end),
        )


def parquet_chunks(
    file: BinaryIO, after: int = 0, most_rows: int = CHUNK_ROWS, columns: list[str] | None = None
) -> Iterator[Chunk]:
    """Yield the chunks that end past the position `after`, with these columns or with all."""
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(file)
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    group_ends = np.cumsum([0] + [group.num_rows for group in groups])
    first_group = int(np.searchsorted(group_ends[1:], after, "right"))
    if first_group == len(groups):
        return
    width = max(metadata.num_columns, 1)
    row_bytes = max(group.total_byte_size / max(group.num_rows, 1) for group in groups)
    chunk_rows = min(most_rows, _CHUNK_CELLS // width, _CHUNK_BYTES // max(row_bytes, 1))
    reader = pyarrow.parquet.ParquetFile(
        file, metadata=metadata, pre_buffer=False, buffer_size=_PARQUET_BUFFER_BYTES // width
    )
    refuse_repeated_names(reader.schema_arrow.names)
    end = int(group_ends[first_group])
    remaining_groups = range(first_group, len(groups))
    batches = reader.iter_batches(
        max(int(chunk_rows), 1), remaining_groups, columns, use_threads=False
    )
    for batch in batches:
        positions = np.arange(end + 1, end + len(batch) + 1)
        end += len(batch)
        if end > after:
            table = without_pandas_index(pa.table(batch)).replace_schema_metadata()
            yield Chunk(table, positions, end, end / metadata.num_rows)


def csv_chunks(
    file: BinaryIO, encoding: str, size: int, after: int = 0, most_characters: int | None = None
) -> Iterator[Chunk]:
    """Yield the chunks of the file's first `size` bytes that end past the position `after`.

    The cells are text, as `read_csv` gives them. A row that `read_csv` would refuse the whole file
    for is one of the chunk's `unreadable` rows.
    """
    file.seek(0)
    limited = _FirstBytes(file, size)
    text_file = io.TextIOWrapper(io.BufferedReader(limited), encoding, newline=None)
    blocks = _blocks(text_file, most_characters or CHUNK_CHARACTERS)
    text, is_last = next(blocks)
    layout = csv_tables.find_layout(text)
    refuse_repeated_names(filter(None, layout.names))
    text = layout.body_of(text)
    lines_above = layout.header_lines
    while True:
        length = len(text) if is_last else _length_of_whole_rows(text, layout.separator)
        body = text[:length]
        if len(text) - length > _LONGEST_ROW_CHARACTERS:
            raise ValueError(f"a row after line {lines_above} never ends. Is a quote left open?")
        end = lines_above + _count_lines(body)
        if end > max(after, lines_above):
            chunk = _read_body(body, layout, lines_above, is_last)
            yield replace(chunk, end=end, share=limited.bytes_read / size, has_last_line=is_last)
        if is_last:
            return
        lines_above = end
        block, is_last = next(blocks)
        text = text[length:] + block


class _FirstBytes(io.RawIOBase):
    """The start of a file, which may be growing. Closing this leaves the file open."""

    def __init__(self, file: BinaryIO, size: int):
        self._file = file
        self._size = size
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        content = self._file.read(min(len(buffer), self._size - self.bytes_read))
        buffer[: len(content)] = content
        self.bytes_read += len(content)
        return len(content)


def _blocks(text_file: io.TextIOWrapper, characters: int) -> Iterator[tuple[str, bool]]:
    """Each block, and whether it is the last.

    A short last block joins the one before, because the spelling of numbers and the footer are
    judged from a block's other rows.
    """
    block = text_file.read(characters).removeprefix("\ufeff")
    while len(following := text_file.read(characters)) >= characters / 2:
        yield block, False
        block = following
    yield block + following, True


def _count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def _length_of_whole_rows(text: str, separator: str) -> int:
    """Where the last whole row ends. A line break between quotes does not end a row."""
    length = text.rfind("\n") + 1
    if text.count('"', 0, length) % 2 == 0:
        return length
    # A cell goes on in the next block, or there is a stray quote inside a cell.
    starts = [number for number, _ in csv_tables.numbered_rows(text[:length], separator, 0)]
    return length - len(text[:length].split("\n", starts[-1] - 1)[-1])


def _read_body(body: str, layout: Layout, lines_above: int, is_last: bool) -> Chunk:
    is_first = lines_above == layout.header_lines
    if is_last:
        width = len(layout.header)
        body = csv_tables.without_short_footer(body, layout.separator, width, lines_above)
    cells, line_numbers, unreadable = _split_rows(body, layout, lines_above)
    data, data_rows = csv_tables.find_data_rows(cells, layout)
    positions = line_numbers[data_rows]
    extra_rows: list[ExtraRow] = []
    if is_first:
        csv_tables.require_header(layout, data)
        extra_rows = csv_tables.find_extra_rows(data)
        # The end of any other chunk is the middle of the file, where there is no footer.
        extra_rows = [extra for extra in extra_rows if is_last or extra.index == 0]
    elif is_last:
        extra_rows = find_summary_rows(data)
    for extra in extra_rows:
        position = int(positions[extra.index])
        if extra.is_certain:
            log.warning("Left out line %d, which holds %s.", position, extra.holds)
        else:
            reason = f"The line looks like {extra.holds}, not like data."
            unreadable.append(_unreadable(position, row_texts(data, extra.index), layout, reason))
    if extra_rows:
        is_kept = ~np.isin(np.arange(len(data)), [extra.index for extra in extra_rows])
        data = data.filter(is_kept)
        positions = positions[is_kept]
    return Chunk(csv_tables.with_names(data, layout), positions, 0, 0, tuple(sorted(unreadable)))


def _split_rows(
    body: str, layout: Layout, lines_above: int
) -> tuple[pa.Table, Array, list[UnreadableRow]]:
    """The cells of the rows that have the header's width, the line of each, and the other rows."""
    width = len(layout.header)
    try:
        cells = csv_tables.split_cells(body, layout.separator, width)
        if len(cells) == _count_lines(body):
            return cells, np.arange(len(cells)) + lines_above + 1, []
    except pa.ArrowInvalid:
        pass
    # There are empty lines, ragged rows or line breaks in cells, so go row by row.
    rows = list(csv_tables.numbered_rows(body, layout.separator, lines_above))
    full_rows = [(number, texts) for number, texts in rows if len(texts) == width]
    columns = list(zip(*(texts for _, texts in full_rows), strict=True)) or [()] * width
    cells = pa.table(
        {str(index): pa.array(texts, pa.string()) for index, texts in enumerate(columns)}
    )
    unreadable = [
        _unreadable(
            number, texts, layout, f"The line has {len(texts)} cells; the header has {width}."
        )
        for number, texts in rows
        if len(texts) != width and any(map(str.strip, texts))
    ]
    return cells, np.array([number for number, _ in full_rows], int), unreadable


def _unreadable(position: int, texts: list[str], layout: Layout, reason: str) -> UnreadableRow:
    line = io.StringIO()
    csv.writer(line, delimiter=layout.separator, lineterminator="").writerow(texts)
    cells = dict(zip(layout.names, map(str.strip, texts), strict=False))
    return UnreadableRow(position, cells, line.getvalue(), reason)
