"""Turning the ledger's rows, records and alerts into data frames with real types.

A frame of predictions has the columns of a table that `--source` reads, so features and context
fields have their own names. Only a name that is taken keeps its prefix, as in `feature_time`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from skewlight.audit.export import KnownModel
from skewlight.audit.typed_records import TIME, TypedCells, column_types
from skewlight.quality.figures import LINE_KEYS
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import FEATURE_PREFIX

_IDENTITY = {
    "model": pa.string(),
    "version": pa.string(),
    "id": pa.string(),
    "index": pa.int32(),
}
_RECORD_COLUMNS = {
    "reason": pa.string(),
    "inclusion_probability": pa.float64(),
    "verdict": pa.string(),
    "output": pa.float64(),
    "baseline_output": pa.float64(),
    "scale": pa.string(),
    "method": pa.string(),
    "error": pa.float64(),
    "converged": pa.bool_(),
}
_CLASS_COLUMNS = ("decision", "label", "class")
_FIRST_COLUMNS = (*_IDENTITY, "time", "prediction", "decision", "label", "label_time")
_ALERT_COLUMNS = ("id", "model", "version", "kind", "cause", "feature", "severity", "state")
_ALERT_TIMES = ("since", "raised", "resolved")
_ALERT_NUMBERS = ("skew", "effect", "changed_decisions")
#: Records are dictionaries, which take far more memory than columns, so few are held at once.
_PAGE_RECORDS = 5_000


def prediction_table(rows: pa.Table, model: KnownModel) -> pa.Table:
    """Some of the ledger's rows, with their model, and without the ledger's own columns."""
    columns = {
        "model": pa.repeat(model.name, len(rows)),
        "version": pa.repeat(model.version, len(rows)),
    }
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.type == pa.null():
            # The column was asked for, but these rows do not have it.
            continue
        if name.startswith("prediction_"):
            place = int(name.removeprefix("prediction_"))
            columns[f"prediction_{model.description['classes'][place]}"] = column
        elif (
            name in _FIRST_COLUMNS
            or name.startswith(FEATURE_PREFIX)
            or context.is_context_column(name)
        ):
            columns[name] = column
    return pa.table(columns)


def predictions_frame(tables: Sequence[pa.Table], models: Sequence[KnownModel]) -> pd.DataFrame:
    """`tables` come from `prediction_table`. The rows are put in order of time."""
    if not tables:
        types = column_types(models)
        features = {FEATURE_PREFIX + field.name: field.type for field in _fields(types["features"])}
        answers = {"prediction": pa.float64(), "decision": pa.string(), "label": types["label"]}
        tables = [pa.schema(_IDENTITY | {"time": TIME} | answers | features).empty_table()]
    return _to_frame(context.concat(_with_common_types(tables)).sort_by("time"), models)


def _with_common_types(tables: Sequence[pa.Table]) -> Iterator[pa.Table]:
    """A feature that is a number in one version and a category in another becomes text."""
    typed_names = {(field.name, field.type) for table in tables for field in table.schema}
    type_counts = Counter(name for name, _ in typed_names if not context.is_context_column(name))
    for table in tables:
        for place, name in enumerate(table.column_names):
            if type_counts[name] > 1:
                table = table.set_column(place, name, table[name].cast(pa.string()))
        yield table


def records_frame(
    records: Iterable[Mapping[str, Any]], models: Sequence[KnownModel]
) -> pd.DataFrame:
    """`records` are as `audit export` shows them."""
    types = column_types(models)
    typed_cells = TypedCells(types)
    descriptions = {model.digest: model.description for model in models}
    typed = {
        name: types[name] for name in ("time", "prediction", "label", "features", "attributions")
    }
    classes = {"decision": pa.string(), "class": pa.string()}
    has_classes = any(model.description["classes"] for model in models)
    schema = pa.schema(_IDENTITY | typed | _RECORD_COLUMNS | (classes if has_classes else {}))
    tables: list[pa.Table] = []
    remaining = iter(records)
    while (page := list(islice(remaining, _PAGE_RECORDS))) or not tables:
        rows = [
            {**record, **typed_cells.of(record, descriptions[record["bundle_digest"]])}
            | {name: None if record[name] is None else str(record[name]) for name in classes}
            for record in page
        ]
        contexts = context.from_contexts([record["context"] for record in page])
        tables.append(_flattened(pa.Table.from_pylist(rows, schema), contexts, models))
    return _to_frame(context.concat(tables), models)


def _flattened(
    table: pa.Table, contexts: Mapping[str, Any], models: Sequence[KnownModel]
) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    attributions = _members(columns.pop("attributions"), "attribution_")
    features = _members(columns.pop("features"), FEATURE_PREFIX)
    if pa.types.is_list(columns["prediction"].type):
        columns |= _class_probabilities(table, models, columns.pop("prediction").to_pylist())
    return pa.table(columns | features | dict(contexts) | attributions)


def _class_probabilities(
    table: pa.Table, models: Sequence[KnownModel], predictions: list[list[float] | None]
) -> dict[str, pa.Array]:
    """A column for each class, since versions may list their classes in different orders."""
    names_by_version = {
        (model.name, model.version): [f"prediction_{name}" for name in model.description["classes"]]
        if model.description["task"] == "multiclass"
        else ["prediction"]
        for model in models
    }
    versions = zip(table["model"].to_pylist(), table["version"].to_pylist(), strict=True)
    rows = [
        dict(zip(names_by_version[version], values or (), strict=False))
        for version, values in zip(versions, predictions, strict=True)
    ]
    names = dict.fromkeys(name for names in names_by_version.values() for name in names)
    return {name: pa.array([row.get(name) for row in rows], pa.float64()) for name in names}


def _fields(struct: pa.DataType) -> list[pa.Field]:
    return list(struct) if pa.types.is_struct(struct) else []


def _members(column: pa.ChunkedArray, prefix: str) -> dict[str, pa.ChunkedArray]:
    members = zip(_fields(column.type), column.flatten(), strict=False)
    return {prefix + field.name: values for field, values in members}


def _to_frame(table: pa.Table, models: Sequence[KnownModel]) -> pd.DataFrame:
    classes = [value for model in models for value in model.description["classes"]]
    examples = dict.fromkeys(_CLASS_COLUMNS, classes)
    for model in models:
        baseline = model.description["baseline"]
        for name, value in (baseline[0] if isinstance(baseline, list) else baseline).items():
            examples[FEATURE_PREFIX + name] = [*examples.get(FEATURE_PREFIX + name, []), value]
    names = sorted(table.column_names, key=_place)
    # Features come before context fields, so a feature gets a name that both have.
    taken = set(names)
    columns = {}
    for name in names:
        plain = _without_prefix(name)
        column_name = name if plain in taken else plain
        taken.add(column_name)
        columns[column_name] = _to_series(table[name], examples.get(name, []))
    return pd.DataFrame(columns, copy=False)


def _place(name: str) -> float:
    """The columns that say which prediction it is come first."""
    name = "prediction" if name.startswith("prediction_") else name
    if name in _FIRST_COLUMNS:
        return _FIRST_COLUMNS.index(name)
    prefixes = FEATURE_PREFIX, "context", "attribution_"
    later = [place for place, prefix in enumerate(prefixes, 1) if name.startswith(prefix)]
    return len(_FIRST_COLUMNS) + sum(later)


def _without_prefix(name: str) -> str:
    has_prefix = name.startswith((FEATURE_PREFIX, context.CONTEXT_PREFIX))
    return name.partition("_")[2] if has_prefix else name


def _to_series(column: pa.ChunkedArray, examples: Sequence[Any]) -> "pd.Series[Any]":
    """Classes and categories are stored as text. They get the type of the model's `examples`."""
    if column.type == context.JSON:
        texts = column.to_pylist()
        return pd.Series([text and msgspec.json.decode(text) for text in texts], dtype=object)
    example_types = set(map(type, examples))
    if column.type == pa.string() and example_types in ({bool}, {int}, {float}, {int, float}):
        wanted = pa.float64() if float in example_types else pa.array(examples).type
        with suppress(pa.ArrowInvalid):
            column = column.cast(wanted)
    nullable_types = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return column.to_pandas(types_mapper=nullable_types.get if column.null_count else None)


def alerts_frame(alerts: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """`alerts` are as `alerts --json` shows them."""
    first = (*_ALERT_COLUMNS, *_ALERT_TIMES, "summary", *_ALERT_NUMBERS)
    names = dict.fromkeys([*first, *(name for alert in alerts for name in alert)])
    frame = with_times(pd.DataFrame(list(alerts), columns=list(names)), _ALERT_TIMES)
    return frame.astype({"id": "int64"} | dict.fromkeys(_ALERT_NUMBERS, "float64"))


def quality_frame(lines: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """`lines` are as `quality --json` shows them."""
    frame = with_times(pd.DataFrame(list(lines), columns=list(LINE_KEYS)), ["from", "until"])
    return frame.astype(dict.fromkeys(["value", "low", "high", "validation"], "float64"))


def with_times(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The frame, with these columns of texts turned into times."""
    for name in names:
        frame[name] = pd.to_datetime(frame[name], utc=True, format="ISO8601").dt.as_unit("us")
    return frame
