"""Tables that set each served decision beside another one, and the files that they are saved as.

Such a list may have millions of rows, so it is handled as a stream of Arrow tables. These have the
same columns, except for those of the context.
"""

import io
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skewlight.audit import entries
from skewlight.audit.export_files import FORMULA_PATTERN, parquet_bytes
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.store.database import Database
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import prediction_columns, to_decisions, to_numpy
from skewlight.store.suppression import erased_rows

if TYPE_CHECKING:
    import pandas as pd


def identity_columns(predictions: pa.Table) -> dict[str, Any]:
    return {name: predictions[name] for name in ("id", "index", "time")}


def class_values(output: Output) -> pa.Array:
    """The classes as JSON shows them: numbers if all their names are numbers."""
    values = [output.class_value(index) for index in range(len(output.classes))]
    return pa.array(values if len(set(map(type, values))) == 1 else output.classes)


def decision_columns(
    predictions: pa.Table, output: Output, prefix: str, decisions: Array, answers: Array
) -> dict[str, Any]:
    """The served decisions and predictions, and the other ones under names with a prefix.

    `answers` has shape (rows, outputs). A regression's decision is its prediction.
    """
    if output.classes:
        classes = class_values(output)
        served = classes.take(to_decisions(predictions, output))
        other = classes.take(decisions)
    else:
        served = predictions["prediction"]
        other = answers[:, 0]
    columns = {"decision": served, f"{prefix}_decision": other}
    for name, other_answers in zip(prediction_columns(output), answers.T, strict=True):
        columns[name] = predictions[name]
        columns[f"{prefix}_{name}"] = other_answers
    return columns


def with_context(columns: dict[str, Any], predictions: pa.Table) -> pa.Table:
    names = filter(context.is_context_column, predictions.column_names)
    return pa.table(columns | {name: predictions[name] for name in names})


def without_erased(database: Database, table: pa.Table) -> pa.Table:
    """An erasure may not have rewritten the ledger's files yet."""
    with database.read() as transaction:
        return table.filter(~erased_rows(transaction, table["id"]))


def log_export(database: Database, actor: str, what: str, which: str | int) -> None:
    """The log shows it as an export of `what`, followed by `which`."""
    with database.write() as transaction:
        entries.append(transaction, "export", actor, {"selection": {what: which}})


def to_frame(tables: Iterable[pa.Table]) -> "pd.DataFrame":
    import pandas as pd

    tables = list(tables)
    return context.concat(tables).to_pandas() if tables else pd.DataFrame()


def write(tables: Iterable[pa.Table], file_format: str) -> Iterator[bytes]:
    """The bytes of a "jsonl", "csv" or "parquet" file."""
    if file_format == "jsonl":
        return map(_json_lines, tables)
    flat_tables = _with_fixed_columns(tables, for_spreadsheet=file_format == "csv")
    return _write_csv(flat_tables) if file_format == "csv" else _write_parquet(flat_tables)


def _json_lines(table: pa.Table) -> bytes:
    """Each line has its context as one object, as an event does."""
    names = [name for name in table.column_names if not context.is_context_column(name)]
    values = [to_numpy(_time_as_text(table[name])).tolist() for name in names]
    rows = zip(*values, context.to_contexts(table), strict=True)
    lines = list(map(dict, map(zip, repeat([*names, "context"]), rows)))
    return msgspec.json.Encoder().encode_lines(lines)


def _time_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_timestamp(column.type):
        return column
    as_context = context.from_arrow({"time": column})
    return as_context.get(context.context_column("time"), pa.nulls(len(column), pa.string()))


def _with_fixed_columns(tables: Iterable[pa.Table], for_spreadsheet: bool) -> Iterator[pa.Table]:
    """The first rows' context fields get columns of text. Later fields go into `context`."""
    fields: list[str] | None = None
    empty = None
    for table in tables:
        if fields is None and not len(table):
            empty = table
            continue
        if fields is None:
            fields = _context_fields(table)
        yield _flattened(table, fields, for_spreadsheet)
    if fields is None and empty is not None:
        yield _flattened(empty, [], for_spreadsheet)


def _context_fields(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name.startswith(context.CONTEXT_PREFIX)]


def _flattened(table: pa.Table, fields: list[str], for_spreadsheet: bool) -> pa.Table:
    table = context.moved_to_other(table, set(_context_fields(table)) - set(fields))
    names = [name for name in table.column_names if not context.is_context_column(name)]
    columns = {}
    for name in [*names, *fields, context.OTHER_CONTEXT]:
        column = table[name] if name in table.column_names else pa.nulls(len(table))
        may_be_formula = column.type in (pa.string(), context.JSON)
        if context.is_context_column(name):
            column = context.as_text(column)
        if for_spreadsheet and may_be_formula:
            is_risky = pc.match_substring_regex(column, FORMULA_PATTERN)
            column = pc.if_else(is_risky, pc.binary_join_element_wise("'", column, ""), column)
        columns[name] = _time_as_text(column) if for_spreadsheet else column
    return pa.table(columns)


def _write_csv(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    for number, table in enumerate(tables):
        # Every cell is quoted, because a spreadsheet may also start a new cell at a semicolon.
        options = pyarrow.csv.WriteOptions(include_header=number == 0, quoting_style="all_valid")
        text = io.BytesIO()
        pyarrow.csv.write_csv(table, text, options)
        yield text.getvalue()


def _write_parquet(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    tables = iter(tables)
    first = next(tables, pa.table({}))
    yield from parquet_bytes(chain([first], tables), first.schema)
