"""The columns of the ledger's predictions, and conversions between them and Skewlight's arrays.

A table holds the rows of one model version. `context.py` makes its context columns.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature, encode_categories
from skewlight.schema.kinds import media_kinds
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows
from skewlight.schema.times import format_time
from skewlight.store.ledger.context import Column, to_contexts
from skewlight.store.ledger.context import context_column as context_column

FEATURE_PREFIX = "feature_"
TIME = pa.timestamp("us", "UTC")
#: False where the event gave no time, so that `time` is when it arrived.
TIMED = "timed"
#: False where the event named no version, and so went to the version that was live.
VERSIONED = "versioned"
#: Only for a model that takes images: a hash that tells whether two rows had the same ones.
IMAGES_HASH = "images_hash"


def feature_column(name: str) -> str:
    return FEATURE_PREFIX + name


def feature_columns(features: Sequence[Feature]) -> list[str]:
    """The columns that `to_rows` reads. Images have none."""
    return [feature_column(feature.name) for feature in features if feature.kind != "image"]


def prediction_columns(output: Output) -> list[str]:
    """The columns of the served answer: one for each class, if there are three or more."""
    if output.task != "multiclass":
        return ["prediction"]
    return [f"prediction_{index}" for index in range(output.width)]


def prediction_table(
    *,
    ids: Sequence[str] | Column,
    times: Array,
    rows: Rows,
    output: Output,
    served: Array,
    decisions: Array,
    indexes: Array | int = 0,
    context: Mapping[str, Column] | None = None,
    timed: Array | bool = True,
    versioned: Array | bool = False,
) -> pa.Table:
    """The ledger's rows for some predictions, without their serials.

    `times` are seconds. `served` has shape (rows, outputs), with NaN where only a class was
    served. `decisions` are indexes of classes. `context` comes from `context.py`.
    """
    count = len(rows)
    columns = {
        "id": ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids, pa.string()),
        "index": pa.array(np.full(count, indexes, np.int32)),
        "time": from_seconds(times),
    }
    for name, answers in zip(prediction_columns(output), served.T, strict=True):
        columns[name] = _floats(answers)
    if output.classes:
        columns["decision"] = pa.array(output.classes, pa.string()).take(decisions)
    by_column = rows.with_values(np.asfortranarray(rows.values))
    for column, feature in enumerate(rows.features):
        if feature.kind != "image":
            columns[feature_column(feature.name)] = feature_values(by_column, column)
    if any(feature.kind == "image" for feature in rows.features):
        columns[IMAGES_HASH] = _images_hashes(rows)
    columns |= context or {}
    columns[TIMED] = pa.array(np.full(count, timed, bool))
    columns[VERSIONED] = pa.array(np.full(count, versioned, bool))
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def to_microseconds(seconds: Array) -> Array:
    """Times as the ledger holds them: whole microseconds since 1970."""
    return np.asarray(np.round(np.asarray(seconds, float) * 1e6).astype(np.int64))


def from_seconds(seconds: Array) -> Column:
    """A column of times from seconds since 1970. NaN becomes null."""
    is_missing = np.isnan(seconds)
    if not is_missing.any():
        return pa.array(to_microseconds(seconds), TIME)
    return pa.array(to_microseconds(np.where(is_missing, 0, seconds)), TIME, mask=is_missing)


def to_seconds(column: Column) -> Array:
    """A column of times as seconds since 1970. Null becomes NaN."""
    return np.asarray(to_numpy(column.cast(TIME).cast(pa.int64())) / 1e6)


def to_numpy(column: Column) -> Array:
    """A column as an array, which may be read-only. A null number becomes NaN."""
    return np.asarray(column.to_numpy(zero_copy_only=False))


def distinct_values(column: Column) -> tuple[list[Any], Array]:
    """A column's distinct values, with None for null, and each row's index among them."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def to_rows(table: pa.Table, features: tuple[Feature, ...]) -> Rows:
    """The rows as a model takes them. Raises SkewlightError if the model takes an image."""
    matrix = np.empty((table.num_rows, len(features)), order="F")
    unseen = {}
    media = {}
    for index, feature in enumerate(features):
        if feature.kind == "image":
            raise SkewlightError(
                f"The ledger does not hold the image {feature.name!r}. Only records keep images."
            )
        column = table[feature_column(feature.name)]
        if feature.kind == "text":
            media[index] = tuple(_documents(feature, column))
            matrix[:, index] = np.arange(len(column))
        elif feature.categorical:
            names, name_of_row = distinct_values(column.cast(pa.string()))
            codes, unseen_names = encode_categories(feature, names)
            matrix[:, index] = codes[name_of_row]
            if unseen_names:
                unseen[index] = unseen_names
        elif feature.is_time:
            matrix[:, index] = to_seconds(column)
        else:
            matrix[:, index] = to_numpy(column.cast(pa.float64()))
    return Rows(features, matrix, unseen, media)


def to_served(table: pa.Table, output: Output) -> Array:
    """What the server answered, shape (rows, outputs). It is NaN where only a class was given."""
    return np.column_stack([to_numpy(table[name]) for name in prediction_columns(output)])


def to_decisions(table: pa.Table, output: Output) -> Array:
    """The index of the class that was acted on, shape (rows,). For a regression, all are zero."""
    if not output.classes:
        return np.zeros(table.num_rows, int)
    return to_numpy(pc.index_in(table["decision"], pa.array(output.classes))).astype(int)


def to_events(
    table: pa.Table, features: tuple[Feature, ...], output: Output
) -> list[dict[str, Any]]:
    """The rows as events that the consumer reads back to the same rows. Images are left out.

    An event has `id`, `index`, `time`, `features`, and whichever it has of `prediction`,
    `decision` and `context`. This works row by row, so use it for few rows.
    """
    features = tuple(feature for feature in features if feature.kind != "image")
    values_by_row = to_rows(table, features).to_dicts() if features else [{}] * table.num_rows
    time_names = [feature.name for feature in features if feature.is_time]
    ids = table["id"].to_pylist()
    indexes = table["index"].to_pylist()
    times = to_seconds(table["time"]).tolist()
    served = to_served(table, output).tolist()
    decisions = to_decisions(table, output).tolist()
    events = []
    for row, context in enumerate(to_contexts(table)):
        values: dict[str, Any] = dict(values_by_row[row])
        for name in time_names:
            if isinstance(values[name], float | int):
                values[name] = format_time(values[name])
        answer = served[row]
        optional_fields = {
            "prediction": None
            if np.isnan(answer[0])
            else answer[0]
            if len(answer) == 1
            else answer,
            "decision": output.class_value(decisions[row]),
            "context": context,
        }
        event = {"id": ids[row], "index": indexes[row], "time": format_time(times[row])}
        event["features"] = values
        events.append(event | {k: v for k, v in optional_fields.items() if v is not None})
    return events


def _floats(numbers: Array) -> Column:
    """With this option, Arrow takes NaN for null."""
    return pa.array(numbers, pa.float64(), from_pandas=True)


def feature_values(rows: Rows, column: int) -> Column:
    feature = rows.features[column]
    values = rows.values[:, column]
    if feature.kind == "text":
        documents = rows.items(column)
        texts = [text if type(text) is str else msgspec.json.encode(text) for text in documents]
        return pa.array(texts, pa.string())
    if feature.categorical:
        codes, code_of_row = distinct_values(_floats(values))
        names = [None if code is None else rows.category(column, int(code)) for code in codes]
        return pa.array(names, pa.string()).take(code_of_row)
    return from_seconds(values) if feature.is_time else _floats(values)


def _images_hashes(rows: Rows) -> Column:
    fingerprints = [
        map(kind.fingerprint, rows.items(column))
        for column, kind in media_kinds(rows.features).items()
        if kind.feature.kind == "image"
    ]
    joined = ("".join(of_row).encode() for of_row in zip(*fingerprints, strict=True))
    return pa.array(np.fromiter(map(xxh3_64_intdigest, joined), np.uint64).view(np.int64))


def _documents(feature: Feature, column: Column) -> list[Any]:
    """A list of tokens is held as its JSON."""
    assert feature.text
    texts: list[Any] = column.to_pylist()
    if feature.text.form == "string":
        return texts
    return [tuple(msgspec.json.decode(text)) for text in texts]
