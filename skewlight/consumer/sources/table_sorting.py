"""Sorts more rows than fit in memory, by an external merge sort.

Each piece is sorted and written to a temporary file, as a *run*. A sample of the keys divides their
range into slices of about one piece's size, and each slice is then gathered from all runs.
"""

import mmap
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from skewlight.consumer import table_cells
from skewlight.consumer.sources.file_order import seconds_of
from skewlight.schema.arrays import Array
from skewlight.store.ledger import context, id_filters

#: One key in this many is kept in memory.
_SAMPLE_STRIDE = 256
#: A slice is within about both of these bounds.
SLICE_ROWS = 65_536
_SLICE_BYTES = 1 << 25
#: The width of a key, and a multiple of the alignment that Arrow wants.
_ALIGNMENT = 16


class _Run(NamedTuple):
    #: Where it begins in the temporary file. Its keys come first, then its positions and its table.
    offset: int
    rows: int
    sampled_keys: Array


class TimeSorter:
    """Rows with one time come in the order of their ids' hashes, which mixes the files evenly."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="skewlight-")  # noqa: SIM115
        self.runs: list[_Run] = []

    def add(self, table: pa.Table, positions: Array) -> None:
        """`table` has the columns of a `Batch`, with `id` and `time`."""
        ids, _ = table_cells.read_ids(table_cells.plain(table["id"]))
        # Numpy orders complex numbers by their real parts, and then by their imaginary parts.
        keys = np.nan_to_num(seconds_of(table["time"]), nan=np.inf) + 1j * id_filters.hash_ids(ids)
        order = np.argsort(keys, kind="stable")
        columns = [table_cells.plain(column).take(order) for column in table.columns]
        table = pa.table(columns, table.column_names)
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        offset = self._file.tell()
        self._file.write(keys[order].tobytes())
        self._file.write(positions[order].astype(np.int64).tobytes())
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write_table(table)
        self.runs.append(_Run(offset, len(keys), keys[order[::_SAMPLE_STRIDE]]))

    def slices(self, after: int) -> Iterator[tuple[pa.Table, Array]]:
        """The sorted rows and their positions, without the first `after` of them."""
        if not self.runs:
            return
        self._file.flush()
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        runs = [_read_run(pa.py_buffer(mapped), run) for run in self.runs]
        row_bytes = len(mapped) / sum(run.rows for run in self.runs)
        step = max(int(min(SLICE_ROWS, _SLICE_BYTES / row_bytes) / _SAMPLE_STRIDE), 1)
        sampled_keys = np.sort(np.concatenate([run.sampled_keys for run in self.runs]))
        starts = np.zeros(len(runs), int)
        for bound in [*sampled_keys[step::step], complex(np.inf, np.inf)]:
            ends = np.array([np.searchsorted(keys, bound) for keys, _, _ in runs])
            if ends.sum() > max(after, starts.sum()):
                pieces = [
                    (keys[start:end], positions[start:end], table[start:end])
                    for (keys, positions, table), start, end in zip(runs, starts, ends, strict=True)
                    if end > start
                ]
                keys, positions, tables = zip(*pieces, strict=True)
                order = np.argsort(np.concatenate(keys), kind="stable")
                order = order[max(after - starts.sum(), 0) :]
                yield _stacked(tables).take(order), np.concatenate(positions)[order]
            starts = ends
            # The pages that have been read would otherwise count as this process's memory.
            mapped.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        self._file.close()


def _read_run(content: pa.Buffer, run: _Run) -> tuple[Array, Array, pa.Table]:
    keys = np.frombuffer(content, np.complex128, run.rows, run.offset)
    positions = np.frombuffer(content, np.int64, run.rows, run.offset + keys.nbytes)
    stream = content.slice(run.offset + keys.nbytes + positions.nbytes)
    return keys, positions, pa.ipc.open_stream(stream).read_all()


def _stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """A column whose types have nothing in common becomes text, which the consumer parses."""
    schemas = list(dict.fromkeys(table.schema for table in tables))
    if len(schemas) == 1:
        return pa.concat_tables(tables)
    columns = {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        pieces = [
            table.select([name])
            if name in table.schema.names
            else pa.table({name: pa.nulls(len(table))})
            for table in tables
        ]
        try:
            columns[name] = pa.concat_tables(pieces, promote_options="permissive")[name]
        except pa.ArrowException:
            texts = [context.as_text(context.from_any_type(piece[name])) for piece in pieces]
            columns[name] = pa.concat_tables(pa.table({name: text}) for text in texts)[name]
    return pa.table(columns)
