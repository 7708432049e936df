"""Reading the training table with the categories and types that the model was fitted on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.models.base import Signature
from skewlight.models.untouched.base import FittedColumn, UntouchedModel
from skewlight.registration.csv_spellings import find_spellings
from skewlight.registration.fitted_categories import distinct_values, respelled, unknown_categories
from skewlight.registration.options import Options
from skewlight.registration.training import Training, columns_set_aside, read_training
from skewlight.registration.training_frame import frame_of, typed_column
from skewlight.registration.vertex_metadata import Metadata
from skewlight.schema.arrays import Array
from skewlight.schema.column_types import ColumnType
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.tables.columns import is_untyped
from skewlight.tables.media_columns import Sheet
from skewlight.tables.reading import find_column, with_padding

#: Questions about spellings and types are put to the model on this many rows.
_PROBED_ROWS = 64


@dataclass(frozen=True)
class TypedTraining:
    """The training rows, together with the same rows in the user's own types."""

    training: Training
    #: Each feature's whole column as a pandas series; none for a model of images or texts.
    columns: dict[str, Any]
    #: What the user should know about the table.
    notes: tuple[str, ...] = ()

    def frame(self, chosen: Array) -> Any:
        """These training rows as they are in the user's table."""
        return frame_of(self.columns, self.training.positions[chosen])


def read_typed_training(
    sheet: Sheet,
    signature: Signature,
    untouched: UntouchedModel | None,
    options: Options,
    metadata: Metadata,
) -> TypedTraining:
    """Read the table, with each column spelled and typed as the untouched model expects it."""
    if untouched is None:
        return TypedTraining(read_training(sheet, signature, options, metadata), {})
    table = sheet.table
    if untouched.respells_columns:
        signature = _with_spaces_restored(signature, table)
    written = with_padding(table)
    fitted = _fitted_columns(written, signature, untouched, options)
    notes = []
    table = respelled(table, written, fitted)
    for column, fitted_column in fitted.items():
        if unknown := unknown_categories(table, column, fitted_column):
            notes.append(
                f"Column {column!r} holds categories that the model was not fitted on: "
                f"{quoted(unknown, 5)}."
            )
    typed = _read_with_types(sheet, table, fitted, signature, options, metadata)
    if spellings := _csv_spellings(typed, table, written, untouched):
        table = respelled(table, written, spellings)
        typed = _read_with_types(sheet, table, fitted | spellings, signature, options, metadata)
    typed = _with_empty_strings_kept(typed, untouched)
    return replace(_with_strict_columns(typed, untouched), notes=tuple(notes))


def _with_spaces_restored(signature: Signature, table: pa.Table) -> Signature:
    """Undo the underscores that a library such as LightGBM puts for spaces in column names."""
    if not signature.inputs:
        return signature
    spaced = {name.replace(" ", "_"): name for name in table.column_names if " " in name}
    inputs = {
        name if name in table.column_names else spaced.get(name, name): wants
        for name, wants in signature.inputs.items()
    }
    return replace(signature, inputs=inputs)


def _fitted_columns(
    table: pa.Table, signature: Signature, untouched: UntouchedModel, options: Options
) -> dict[str, FittedColumn]:
    """The categories that the model lists, by column. A wrong table is refused later."""
    set_aside = columns_set_aside(table, options)
    names = list(signature.inputs or [name for name in table.column_names if name not in set_aside])
    try:
        column_of = {name: find_column(table, name, "") for name in names}
    except SkewlightError:
        return {}
    if signature.tensors or signature.width not in (None, len(names)):
        return {}
    fitted = untouched.fitted_columns(names, lambda name: distinct_values(table, column_of[name]))
    return {
        column_of[name]: fitted_column
        for name, fitted_column in fitted.items()
        if name in column_of
    }


def _read_with_types(
    sheet: Sheet,
    table: pa.Table,
    fitted: dict[str, FittedColumn],
    signature: Signature,
    options: Options,
    metadata: Metadata,
) -> TypedTraining:
    if signature.inputs and fitted:
        # A respelled column already has the model's own type, and must be taken as it is.
        inputs = dict(signature.inputs)
        for name in inputs:
            with suppress(SkewlightError):
                if find_column(table, name, "") in fitted:
                    inputs[name] = "any"
        signature = replace(signature, inputs=inputs)
    training = read_training(replace(sheet, table=table), signature, options, metadata)
    if training.schema.media:
        return TypedTraining(training, {})
    columns = {}
    features = []
    for feature in training.schema.features:
        column = find_column(training.table, feature.name, "an input of the model")
        columns[feature.name], column_type = typed_column(
            sheet.table, training.table, column, feature, fitted.get(column)
        )
        features.append(replace(feature, column_type=column_type))
    return TypedTraining(training.with_features(tuple(features)), columns)


def _probe_frame(typed: TypedTraining) -> Any:
    """A few rows, as complete as the table has them."""
    missing_counts = np.isnan(typed.training.rows.values).sum(axis=1)
    complete = np.flatnonzero(missing_counts == missing_counts.min())
    return typed.frame(np.random.default_rng(0).permutation(complete)[:_PROBED_ROWS])


def _csv_spellings(
    typed: TypedTraining, table: pa.Table, written: pa.Table, untouched: UntouchedModel
) -> dict[str, FittedColumn]:
    """The categories of those text columns of a CSV that the model reads in another spelling."""
    names = [
        feature.name
        for feature in typed.training.schema.features
        if feature.categorical and feature.storage == "text"
    ]
    column_of = {name: find_column(typed.training.table, name, "") for name in names}
    column_of = {
        name: column
        for name, column in column_of.items()
        if column in table.column_names and is_untyped(table, column)
    }
    if not (typed.columns and column_of):
        return {}
    frame = _probe_frame(typed)
    spellings = {
        column: find_spellings(untouched, frame, name, distinct_values(written, column))
        for name, column in column_of.items()
    }
    return {column: fitted_column for column, fitted_column in spellings.items() if fitted_column}


def _with_empty_strings_kept(typed: TypedTraining, untouched: UntouchedModel) -> TypedTraining:
    """Mark the columns of words in which the model tells the empty string from a missing value."""
    if not typed.columns:
        return typed
    frame = _probe_frame(typed)

    def answers(name: str, column_type: ColumnType, value: str | None) -> Array | None:
        column = column_type.series(np.full(len(frame), value, object))
        try:
            return untouched.predict(frame.assign(**{name: column.set_axis(frame.index)}))
        except Exception:
            return None

    features = []
    for feature in typed.training.schema.features:
        column_type = feature.column_type
        has_words = feature.categorical and feature.storage == "text"
        # A pandas category turns any value that it does not list into a missing one.
        if has_words and column_type and not (column_type.categories or "" in feature.categories):
            empty = answers(feature.name, column_type, "")
            missing = answers(feature.name, column_type, None)
            if empty is not None and (missing is None or not np.allclose(empty, missing)):
                feature = replace(feature, column_type=replace(column_type, keeps_empty=True))
        features.append(feature)
    return replace(typed, training=typed.training.with_features(tuple(features)))


def _with_strict_columns(typed: TypedTraining, untouched: UntouchedModel) -> TypedTraining:
    """Mark the columns of whole numbers in which the model tells 2 from 2.0."""
    features = typed.training.schema.features
    integer_columns = [
        feature.name
        for feature in features
        if feature.column_type
        and feature.column_type.is_whole
        and not feature.column_type.categories
    ]
    if not integer_columns:
        return typed
    frame = _probe_frame(typed)

    def answers(as_floats: Sequence[str]) -> Array | None:
        try:
            return untouched.predict(frame.astype(dict.fromkeys(as_floats, float)))
        except Exception:
            return None

    expected = answers([])
    if expected is None:
        return typed

    def differs_with_floats(names: Sequence[str]) -> bool:
        float_answers = answers(names)
        return float_answers is None or not np.allclose(
            float_answers, expected, rtol=1e-6, atol=0, equal_nan=True
        )

    if not differs_with_floats(integer_columns):
        return typed
    strict = {name for name in integer_columns if differs_with_floats([name])}
    features = tuple(
        replace(feature, column_type=replace(feature.column_type, strict=True))
        if feature.column_type and feature.name in strict
        else feature
        for feature in features
    )
    return replace(typed, training=typed.training.with_features(features))
