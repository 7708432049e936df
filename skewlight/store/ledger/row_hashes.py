"""64-bit hashes of the ledger's rows, by which repeats are recognised.

A row's hash depends on that row alone, and not on the table or the file format that it came in.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from skewlight.schema.arrays import Array
from skewlight.schema.seeds import content_seeds, scramble
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import FEATURE_PREFIX, IMAGES_HASH, to_numpy
from skewlight.store.ledger.id_filters import hash_ids


def name_hashes(id_hashes: Array, indexes: Array) -> Array:
    """A hash of each id together with its index."""
    return scramble(id_hashes + indexes.astype(np.uint64))


def identity_hashes(names: Array, microseconds: Array) -> Array:
    """A hash of each id, index and time. `names` comes from `name_hashes`."""
    return scramble(names ^ scramble(microseconds.astype(np.uint64)))


def answer_hashes(names: Array, served: Array) -> Array:
    """A hash of each id, index and answer. It stands in for the identity where there is no time."""
    return scramble(names ^ content_seeds(_sure_answers(served)))


def answer_columns(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name.startswith("prediction")]


def served_in(table: pa.Table) -> Array:
    """The answers, shape (rows, outputs), read without the model's description."""
    columns = [table[name].cast(pa.float64()) for name in answer_columns(table)]
    return np.column_stack([to_numpy(column) for column in columns])


def content_hashes(table: pa.Table, shared_features: Collection[str] | None = None) -> Array:
    """A hash of each row's answer, decision, features and context.

    To compare the rows of two versions, give the columns of the features that both have. The
    decision then counts only where it is the whole answer, since their thresholds may differ.
    """
    answers = _sure_answers(served_in(table))
    total = content_seeds(answers)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name == "decision":
            counts = np.isnan(answers[:, 0]) | (shared_features is None)
            total += _value_hashes(name, column) * counts
        elif name == context.OTHER_CONTEXT:
            total += _other_context_hashes(table)
        elif context.is_context_column(name):
            total += _value_hashes(name, context.as_text(column))
        elif name == IMAGES_HASH or (
            name.startswith(FEATURE_PREFIX) and (shared_features is None or name in shared_features)
        ):
            total += _value_hashes(name, column)
    return total


def _sure_answers(served: Array) -> Array:
    """An answer of 0 or 1 is read as a class or as a probability, depending on its neighbours."""
    return np.where((served == 0) | (served == 1), np.nan, served)


def _value_hashes(name: str, column: context.Column) -> Array:
    """A null gives 0, so that a column of nulls is the same as no column."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_floating(column.type):
        # Models take 32 bits, and a table may hold no more. Adding zero turns -0.0 into 0.0.
        words = (to_numpy(column).astype(np.float32) + 0).view(np.uint32).astype(np.uint64)
    elif pa.types.is_string(column.type):
        encoded = pc.dictionary_encode(column.fill_null(""))
        words = hash_ids(encoded.dictionary)[to_numpy(encoded.indices)]
    else:
        words = to_numpy(column.cast(pa.int64()).fill_null(0)).astype(np.uint64)
    hashes = scramble(words ^ np.uint64(xxh3_64_intdigest(name.encode())))
    return hashes * to_numpy(column.is_valid()) if column.null_count else hashes


def _other_context_hashes(table: pa.Table) -> Array:
    """Hash each field as if it had a column, because that depends on the row's neighbours."""
    rows = []
    name_words = []
    value_words = []
    for row, fields in enumerate(context.to_contexts(table.select([context.OTHER_CONTEXT]))):
        for name, value in fields.items() if type(fields) is dict else [("", fields)]:
            if value is not None:
                rows.append(row)
                name_words.append(xxh3_64_intdigest(context.context_column(name).encode()))
                value_words.append(xxh3_64_intdigest(context.text_of(value).encode()))
    sums = np.zeros(table.num_rows, np.uint64)
    hashes = scramble(np.array(name_words, np.uint64) ^ np.array(value_words, np.uint64))
    np.add.at(sums, np.array(rows, int), hashes)
    return sums
