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
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.tables.columns import is_untyped
from skewlight.tables.media_columns import Sheet
from skewlight.tables.reading import find_column, with_padding

_PROBED_ROWS = 64


@dataclass(frozen=True)
class TypedTraining:
    training: Training
    #: Each feature's whole column as a pandas series; none for a model of images or texts.
    columns: dict[str, Any]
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
    if untouched is None:
        return TypedTraining(read_training(sheet, signature, options, metadata), {})
    table = sheet.table
    if untouched.respells_columns and signature.inputs:
        spaced = {name.replace(" ", "_"): name for name in table.column_names if " " in name}
        inputs = {
            name if name in table.column_names else spaced.get(name, name): wants
            for name, wants in signature.inputs.items()
        }
        signature = replace(signature, inputs=inputs)
    written = with_padding(table)
    fitted = _fitted_columns(written, signature, untouched, options)
    notes = []
    table = respelled(table, written, fitted)
    for column, known in fitted.items():
        if unknown := unknown_categories(table, column, known):
            notes.append(
                f"Column {column!r} holds categories that the model was not fitted on: "
                f"{quoted(unknown, 5)}."
            )
    typed = _read(sheet, table, fitted, signature, options, metadata)
    if spellings := _csv_spellings(typed, table, written, untouched):
        table = respelled(table, written, spellings)
        typed = _read(sheet, table, fitted | spellings, signature, options, metadata)
    return replace(_with_strict_columns(typed, untouched), notes=tuple(notes))


def _fitted_columns(
    table: pa.Table, signature: Signature, untouched: UntouchedModel, options: Options
) -> dict[str, FittedColumn]:
    """By the table's own names. A table that does not fit the model is refused later."""
    aside = columns_set_aside(table, options)
    names = list(signature.inputs or [name for name in table.column_names if name not in aside])
    try:
        column_of = {name: find_column(table, name, "") for name in names}
    except SkewlightError:
        return {}
    if signature.tensors or signature.width not in (None, len(names)):
        return {}
    fitted = untouched.fitted_columns(names, lambda name: distinct_values(table, column_of[name]))
    return {column_of[name]: known for name, known in fitted.items() if name in column_of}


def _read(
    sheet: Sheet,
    table: pa.Table,
    fitted: dict[str, FittedColumn],
    signature: Signature,
    options: Options,
    metadata: Metadata,
) -> TypedTraining:
    if signature.inputs and fitted:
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
    gaps = np.isnan(typed.training.rows.values).sum(axis=1)
    complete = np.flatnonzero(gaps == gaps.min())
    return typed.frame(np.random.default_rng(0).permutation(complete)[:_PROBED_ROWS])


def _csv_spellings(
    typed: TypedTraining, table: pa.Table, written: pa.Table, untouched: UntouchedModel
) -> dict[str, FittedColumn]:
    names = [
        f.name for f in typed.training.schema.features if f.categorical and f.storage == "text"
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
    return {column: known for column, known in spellings.items() if known}


def _with_strict_columns(typed: TypedTraining, untouched: UntouchedModel) -> TypedTraining:
    """Mark the columns of whole numbers in which the model tells 2 from 2.0."""
    features = typed.training.schema.features
    whole = [
        feature.name
        for feature in features
        if (kind := feature.column_type) and kind.is_whole and not kind.categories
    ]
    if not whole:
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

    def minds_floats(names: Sequence[str]) -> bool:
        given = answers(names)
        return given is None or not np.allclose(given, expected, 1e-6, 0, equal_nan=True)

    if not minds_floats(whole):
        return typed
    strict = {name for name in whole if minds_floats([name])}
    features = tuple(
        replace(feature, column_type=replace(feature.column_type, strict=True))
        if feature.column_type and feature.name in strict
        else feature
        for feature in features
    )
    return replace(typed, training=typed.training.with_features(features))
