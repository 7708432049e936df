"""The ledger's context columns: one for each top-level field of the events' `context`.

Events may have any context, so these columns differ from one table to the next. A column holds
strings, whole numbers, floats or booleans if all of its values are of that type, and otherwise
JSON. A null value is the same as an absent field.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

CONTEXT_PREFIX = "context_"
#: At most this many fields get a column in one table: those that the most rows have. Without a
#: limit, events that use ids as the names of fields would each add a column.
MAX_CONTEXT_FIELDS = 256
#: This column holds the fields beyond the limit, and any context that is not an object, as JSON.
OTHER_CONTEXT = "context"
JSON = pa.json_()

_PLAIN_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset([str]): pa.string(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([bool]): pa.bool_(),
}

#: An Arrow array, chunked or not.
Column = Any


def context_column(name: str) -> str:
    return CONTEXT_PREFIX + name


def is_context_column(column_name: str) -> bool:
    return column_name.startswith(CONTEXT_PREFIX) or column_name == OTHER_CONTEXT


def from_contexts(contexts: Sequence[Any]) -> dict[str, Column]:
    """The columns, by name, for the decoded `context` of each event. None means no context.

    >>> columns = from_contexts([{"gate": "B7", "seats": 2}, None, {"seats": [1, 2]}])
    >>> {name: column.to_pylist() for name, column in columns.items()}
    {'context_gate': ['B7', None, None], 'context_seats': ['2', None, '[1,2]']}
    """
    objects = [context if type(context) is dict else {} for context in contexts]
    names = list(dict.fromkeys(chain.from_iterable(objects)))
    if len(names) > MAX_CONTEXT_FIELDS:
        names = _commonest(Counter(chain.from_iterable(objects)))
    columns = {
        context_column(name): _from_values([fields.get(name) for fields in objects])
        for name in names
    }
    name_set = set(names)
    if len(names) == MAX_CONTEXT_FIELDS or not set(map(type, contexts)) <= {dict, type(None)}:
        columns[OTHER_CONTEXT] = _as_json([_without(context, name_set) for context in contexts])
    return _with_values(columns)


def from_arrow(fields: Mapping[str, Column]) -> dict[str, Column]:
    """The columns, by name, for context fields that are Arrow columns of any types."""
    columns = {context_column(name): from_any_type(column) for name, column in fields.items()}
    columns = _with_values(columns)
    if len(columns) > MAX_CONTEXT_FIELDS:
        return from_contexts(to_contexts(pa.table(columns)))
    return columns


def to_contexts(table: pa.Table) -> list[Any]:
    """Each row's `context` as an event has it, or None for a row without one."""
    contexts: list[Any] = [None] * table.num_rows
    if OTHER_CONTEXT in table.column_names:
        contexts = _to_values(table[OTHER_CONTEXT])
    for column_name in table.column_names:
        if column_name.startswith(CONTEXT_PREFIX):
            name = column_name.removeprefix(CONTEXT_PREFIX)
            for row, value in enumerate(_to_values(table[column_name])):
                if value is not None:
                    contexts[row] = contexts[row] or {}
                    contexts[row][name] = value
    return contexts


def concat(tables: Iterable[pa.Table]) -> pa.Table:
    """Stack tables whose context columns differ. No value is lost or changed.

    A column that a table lacks is null there. Where types differ, the column becomes JSON, unless
    floats can hold all of its numbers exactly.
    """
    tables = list(tables)
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    value_counts: Counter[str] = Counter()
    for table in tables:
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name.startswith(CONTEXT_PREFIX):
                value_counts[name] += len(column) - column.null_count
    surplus = set(value_counts) - set(_commonest(value_counts))
    tables = [moved_to_other(table, surplus) for table in tables]
    columns_by_name: dict[str, list[Column]] = {}
    for table in tables:
        for name in filter(is_context_column, table.column_names):
            columns_by_name.setdefault(name, []).append(table[name])
    types = {name: _common_type(columns) for name, columns in columns_by_name.items()}
    return pa.concat_tables(
        [_converted(table, types) for table in tables], promote_options="default"
    )


def stacked(
    tables: Iterable[pa.Table], size: int, size_of: Callable[[pa.Table], int] = len
) -> Iterator[pa.Table]:
    """Stack tables until each stack has this size. By default the size is the number of rows."""
    stack: list[pa.Table] = []
    stack_size = 0
    for table in tables:
        stack.append(table)
        stack_size += size_of(table)
        if stack_size >= size:
            yield concat(stack)
            stack = []
            stack_size = 0
    if stack:
        yield concat(stack)


def as_text(column: Column) -> Column:
    """A context column as strings, with one spelling for a value whatever the column's type is.

    >>> as_text(from_contexts([{"a": 7.0}, {"a": "7"}, {"a": True}, {}])["context_a"]).to_pylist()
    ['7', '7', 'true', None]
    """
    if column.type != JSON and not pa.types.is_floating(column.type):
        return column.cast(pa.string())
    if column.type == JSON:
        column = column.cast(pa.string())
        distinct = pc.unique(column).drop_null()
        texts = [text_of(msgspec.json.decode(text)) for text in distinct.to_pylist()]
        return pa.array(texts, pa.string()).take(pc.index_in(column, distinct))
    # Arrow writes a large whole float with an exponent, which a search for its digits would miss.
    is_whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
    digits = pc.if_else(is_whole, column, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(is_whole, digits, column.cast(pa.string()))


def text_of(value: Any) -> str:
    """What `as_text` gives for one decoded value."""
    if type(value) is float:
        return str(as_text(pa.array([value]))[0].as_py())
    return value if type(value) is str else msgspec.json.encode(value, order="sorted").decode()


def _commonest(counts: Counter[str]) -> list[str]:
    """The names that get a column, in their first order."""
    if len(counts) <= MAX_CONTEXT_FIELDS:
        return list(counts)
    kept = dict(counts.most_common(MAX_CONTEXT_FIELDS))
    return [name for name in counts if name in kept]


def _without(context: Any, names: set[str]) -> Any:
    if type(context) is not dict:
        return context
    return {name: value for name, value in context.items() if name not in names} or None


def _with_values(columns: dict[str, Column]) -> dict[str, Column]:
    return {name: column for name, column in columns.items() if column.null_count < len(column)}


def _from_values(values: list[Any]) -> Column:
    plain_type = _PLAIN_TYPES.get(frozenset(map(type, values)) - {type(None)})
    try:
        return pa.array(values, plain_type) if plain_type else _as_json(values)
    except (pa.ArrowInvalid, OverflowError):
        # A whole number is too large for the type.
        return _as_json(values)


def _as_json(values: list[Any]) -> Column:
    encode = msgspec.json.Encoder(enc_hook=str).encode
    texts = pa.array([None if value is None else encode(value) for value in values], pa.string())
    return pa.ExtensionArray.from_storage(JSON, texts)


def _to_values(column: Column) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if column.type != JSON:
        return values
    return [None if text is None else msgspec.json.decode(text) for text in values]


def from_any_type(column: Column) -> Column:
    """Give a column the type that its values would get if they came in JSON events."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if pa.types.is_boolean(kind) or kind == JSON:
        return column
    if pa.types.is_floating(kind):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_finite(column), column, None)
    if pa.types.is_timestamp(kind):
        moments = column.cast(pa.timestamp("us", kind.tz), safe=False).cast(pa.timestamp("us"))
        texts = pc.replace_substring(moments.cast(pa.string()), " ", "T")
        texts = pc.replace_substring(texts, ".000000", "")
        return pc.binary_join_element_wise(texts, "Z" if kind.tz else "", "")
    try:
        if pa.types.is_integer(kind):
            return column.cast(pa.int64())
        if not pa.types.is_nested(kind) and not pa.types.is_duration(kind):
            return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    return _from_values(column.to_pylist())


def moved_to_other(table: pa.Table, column_names: set[str]) -> pa.Table:
    """Move the fields of these columns into the column for all other context."""
    moved = [name for name in table.column_names if name in column_names]
    if not moved:
        return table
    moved += [OTHER_CONTEXT] * (OTHER_CONTEXT in table.column_names)
    others = _as_json(to_contexts(table.select(moved)))
    return table.drop_columns(moved).append_column(OTHER_CONTEXT, others)


def _common_type(columns: list[Column]) -> pa.DataType:
    types = {column.type for column in columns if column.null_count < len(column)}
    if len(types) <= 1:
        return types.pop() if types else columns[0].type
    if types != {pa.int64(), pa.float64()}:
        return JSON
    try:
        for column in columns:
            if column.type == pa.int64():
                column.cast(pa.float64())
    except pa.ArrowInvalid:
        return JSON
    return pa.float64()


def _converted(table: pa.Table, types: dict[str, pa.DataType]) -> pa.Table:
    for index, field in enumerate(table.schema):
        wanted = types.get(field.name, field.type)
        if wanted != field.type:
            column = table.column(index)
            if column.null_count == len(column):
                column = pa.nulls(len(column), wanted)
            else:
                column = _as_json(column.to_pylist()) if wanted == JSON else column.cast(wanted)
            table = table.set_column(index, field.name, column)
    return table
