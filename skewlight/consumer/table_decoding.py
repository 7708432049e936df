"""Decodes one model's rows of a table into arrays, column by column.

The checks are those of `EventDecoder`, so a table gives what the same events would give.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.bundle.bundle import Bundle
from skewlight.consumer import table_cells
from skewlight.consumer.class_labels import class_index
from skewlight.consumer.events import NOT_STATED, Answers, EventDecoder, lacks_features
from skewlight.consumer.feature_readers import Column, FeatureReader, NumberReader, not_a_number
from skewlight.consumer.table_cells import Problems
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows
from skewlight.store.ledger.columns import to_numpy


class CannotScore(SkewlightError):
    """The model itself fails, so the rows must wait for it."""


def input_names(features: tuple[Feature, ...]) -> list[str]:
    """The names under which a model's features may come: their own, or those of their tensors."""
    names = [feature.name for feature in features]
    names += [name for feature in features for name in (feature.tensor, feature.vector) if name]
    return list(dict.fromkeys(names))


def absent_features(features: tuple[Feature, ...], names: Mapping[str, Any]) -> list[str]:
    """The features that no column of these names holds. A sparse feature may be left out."""
    return [
        feature.name
        for feature in features
        if not (feature.sparse or any(name in names for name in input_names((feature,))))
    ]


def is_columnar(features: tuple[Feature, ...], columns: Mapping[str, pa.Array]) -> bool:
    """Whether each column holds one number or category, and no image, text or list of features."""
    plain_names = {feature.name for feature in features}
    return set(columns) <= plain_names and not any(feature.is_media for feature in features)


def read_features(
    decoder: EventDecoder, columns: Mapping[str, pa.Array], count: int
) -> tuple[Rows, Problems]:
    """`count` rows from the columns that `input_names` lists. An absent feature is missing."""
    features = decoder.features
    if not columns:
        rows = Rows(features, np.full((count, len(features)), np.nan))
        return rows, dict.fromkeys(range(count), lacks_features(features))
    if not is_columnar(features, columns):
        values_by_row = zip(*map(table_cells.json_values, columns.values()), strict=True)
        objects = (dict(zip(columns, values, strict=True)) for values in values_by_row)
        return decoder.rows_from_json(list(map(table_cells.encode_json, objects)))
    matrix = np.empty((count, len(features)), order="F")
    unseen = {}
    problems: Problems = {}
    for index, reader in enumerate(decoder.readers):
        cells = columns.get(reader.feature.name, pa.nulls(count))
        read = _read_categories if reader.feature.categorical else _read_numbers
        column, column_problems = read(reader, cells)
        matrix[:, index] = column.numbers
        if column.unseen:
            unseen[index] = column.unseen
        problems |= column_problems
    return Rows(features, matrix, unseen), problems


def read_answers(
    decoder: EventDecoder, predictions: pa.Array, decisions: pa.Array
) -> tuple[Answers, Problems]:
    """The answers in the columns `prediction` and `decision`."""
    output = decoder.output
    answers = Answers.absent(len(predictions), output)
    answers.stated_classes, problems = _read_decisions(output, decisions)
    answers.values, is_usual = _usual_answers(output, predictions)
    has_decision = answers.stated_classes != NOT_STATED
    for is_decided in False, True:
        rows = np.flatnonzero(~is_usual & (has_decision == is_decided))
        if len(rows):
            unusual = _read_unusual(decoder, answers, rows, predictions.take(rows), is_decided)
            problems = unusual | problems
    return answers, problems


def score(
    bundle: Bundle, rows: Rows, decisions: pa.Array, problems: Problems
) -> tuple[Answers, Problems]:
    """Let the model answer for the rows that have no problem yet."""
    answers = Answers.absent(len(rows), bundle.output)
    answers.stated_classes, decision_problems = _read_decisions(bundle.output, decisions)
    problems = decision_problems | problems
    pending = [np.delete(np.arange(len(rows)), list(problems))]
    is_model_tried = False
    while pending:
        chosen = pending.pop()
        if not len(chosen):
            continue
        try:
            scores = bundle.explainer.scores(rows if len(chosen) == len(rows) else rows[chosen])
            answers.values[chosen] = bundle.output.predictions(scores)
        except Exception as error:
            if not is_model_tried:
                _require_working_model(bundle)
                is_model_tried = True
            # Halving finds the rows to blame.
            if len(chosen) > 1:
                pending += np.array_split(chosen, 2)
            else:
                problems[int(chosen[0])] = f"The model cannot score the row: {error}"
    return answers, problems


def _require_working_model(bundle: Bundle) -> None:
    """A model that fails on the rows that it is known to take is no reason to reject any row."""
    try:
        bundle.explainer.scores(bundle.examples[:2])
    except Exception as error:
        raise CannotScore(
            f"Rows without a prediction wait, because the model cannot score them: {error}"
        ) from error


def _read_numbers(reader: FeatureReader, cells: pa.Array) -> tuple[Column, Problems]:
    read = table_cells.read_seconds if reader.feature.is_time else table_cells.read_numbers
    numbers, problems = read(cells, reader.value)
    assert isinstance(reader, NumberReader)
    column = reader.column(numbers)
    unfit = {row: not_a_number(reader.feature, numbers[row]) for row in column.unfit_rows}
    return column, problems | unfit


def _read_categories(reader: FeatureReader, cells: pa.Array) -> tuple[Column, Problems]:
    values, value_of_row, problems = table_cells.convert_each(cells, reader.value)
    column = reader.column(tuple(values))
    unfit = {index: not_a_number(reader.feature, values[index]) for index in column.unfit_rows}
    problems |= table_cells.problems_of_rows(unfit, value_of_row)
    return Column(column.numbers[value_of_row], unseen=column.unseen), problems


def _read_decisions(output: Output, cells: pa.Array) -> tuple[Array, Problems]:
    if not output.classes or cells.null_count == len(cells):
        return np.full(len(cells), NOT_STATED), {}
    indexes, index_of_row, problems = table_cells.convert_each(
        cells, lambda label: None if label in (None, "") else class_index(output, label)
    )
    stated = [NOT_STATED if index is None else index for index in indexes]
    return np.array(stated)[index_of_row], problems


def _usual_answers(output: Output, cells: pa.Array) -> tuple[Array, Array]:
    """The answers that need no interpretation, shape (rows, outputs), and which rows have one."""
    values = np.full((len(cells), output.width), np.nan)
    if pa.types.is_nested(cells.type) and hasattr(cells.type, "value_type") and output.classes:
        width = len(output.classes)
        has_each_class = pc.equal(pc.list_value_length(cells), width).fill_null(False)
        numbers = table_cells.as_floats(cells.filter(has_each_class).flatten())
        if numbers is not None:
            by_class = numbers.reshape(-1, width)
            if output.task == "binary":
                is_inside = ((by_class > 0) & (by_class < 1)).all(axis=1)
                positive = output.positive_probability(list(by_class.T))
                by_class = np.where(is_inside, positive, np.nan)[:, None]
            values[to_numpy(has_each_class)] = by_class
    elif output.width == 1 and cells.type != pa.bool_():
        numbers = table_cells.as_floats(cells)
        if numbers is not None:
            is_sure = (numbers > 0) & (numbers < 1) if output.classes else True
            values[:, 0] = np.where(is_sure, numbers, np.nan)
    return values, ~np.isnan(values).any(axis=1)


def _read_unusual(
    decoder: EventDecoder, answers: Answers, rows: Array, cells: pa.Array, is_decided: bool
) -> Problems:
    """Fill in the answers of these rows, which all have a decision or all have none."""
    output = decoder.output
    # Which class was decided makes no difference to how a prediction is read.
    decision = output.classes[0] if is_decided else None

    def read(cell: Any) -> tuple[Any, int, int | float | None]:
        if type(cell) is str and cell.startswith("["):
            cell = msgspec.json.decode(cell)
        cell = None if cell == "" else cell
        answer, label, zero_or_one = decoder.prediction_reader.read(cell, decision, is_new=True)
        return answer, NOT_STATED if label is None else class_index(output, label), zero_or_one

    readings, reading_of_row, problems = table_cells.convert_each(cells, read)
    values, classes, zeros_and_ones = zip(
        *(reading or (None, NOT_STATED, None) for reading in readings), strict=True
    )
    matrix = np.empty((len(values), output.width))
    for index, value in enumerate(values):
        matrix[index] = np.nan if value is None else value
    answers.values[rows] = matrix[reading_of_row]
    answers.is_class_only[rows] = np.array([value is None for value in values])[reading_of_row]
    if not is_decided:
        answers.stated_classes[rows] = np.array(classes)[reading_of_row]
    is_doubtful = np.array([value is not None for value in zeros_and_ones])[reading_of_row]
    doubtful_values = np.array(zeros_and_ones, object)[reading_of_row[is_doubtful]]
    answers.zeros_and_ones |= zip(rows[is_doubtful].tolist(), doubtful_values, strict=True)
    return {int(rows[index]): reason for index, reason in problems.items()}
