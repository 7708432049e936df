"""Encoding a part's rows as a small Parquet file, quickly."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

#: Fetching one row decodes its whole row group, so a group takes about this much memory.
_ROW_GROUP_BYTES = 16 << 20
#: How many of a column's values are looked at to choose its encoding.
_SAMPLE_ROWS = 2_000
#: A dictionary pays if the sample has at most this share of distinct values.
_DISTINCT_SHARE = 0.8
#: The columns by whose least and greatest values a query engine can skip row groups.
_PRUNING_COLUMNS = ("serial", "id", "time", "prediction_serial")


def encode(table: pa.Table) -> bytes:
    encodings = {name: _encoding(table[name]) for name in table.column_names}
    content = pa.BufferOutputStream()
    pq.write_table(
        table,
        content,
        row_group_size=max(len(table) * _ROW_GROUP_BYTES // max(table.nbytes, 1), 1),
        compression="zstd",
        use_dictionary=[name for name, encoding in encodings.items() if encoding is None],
        column_encoding={name: encoding for name, encoding in encodings.items() if encoding},
        write_statistics=[name for name in _PRUNING_COLUMNS if name in encodings],
    )
    return bytes(content.getvalue())


def _encoding(column: pa.ChunkedArray) -> str | None:
    """The Parquet encoding that suits the column, or None for a dictionary."""
    if isinstance(column.type, pa.BaseExtensionType) or pa.types.is_null(column.type):
        return None
    sample = column[:_SAMPLE_ROWS].drop_null()
    if len(pc.unique(sample)) <= _DISTINCT_SHARE * len(sample):
        return None
    if pa.types.is_integer(column.type) or pa.types.is_timestamp(column.type):
        return "DELTA_BINARY_PACKED"
    if pa.types.is_floating(column.type) and not pc.round(sample, 6).equals(sample):
        # This suits full-precision numbers. Short decimals compress better as they are.
        return "BYTE_STREAM_SPLIT"
    return "PLAIN"
