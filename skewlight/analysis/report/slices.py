"""Selects rows by a condition that a user typed: `origin=JFK`, `hour=6..12`, or a period."""

import operator
import re

import numpy as np

from skewlight.analysis.inputs.space import space_of
from skewlight.analysis.report.cases import Cases
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature, category_key
from skewlight.schema.times import parse_time
from skewlight.tables.columns import infer_feature, to_rows
from skewlight.tables.reading import find_column

_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
#: Its groups are the column, the relation and the operand.
_CONDITION = re.compile(r"(.+?)(<=|>=|!=|==|[=<>])(.*)", re.DOTALL)
_HINT = "Write COL=VALUE, COL=LOW..HIGH, COL<NUMBER, or a period such as 2013-01-01..2013-04-01."


def rows_where(bundle: Bundle, cases: Cases, condition: str) -> Array:
    """A mask of the cases that meet the condition. Raises `SkewlightError` if there are none.

    A range includes its low end but not its high end. `COL=` selects missing values.
    """
    name, relation, operand = _parse_condition(condition)
    is_time = not name or (name == cases.time_column and name not in bundle.schema.names)
    if not is_time:
        feature, values = _read_column(bundle, cases, name)
    elif cases.times is None:
        raise SkewlightError(f"The period {condition} needs the rows' times: give --time COL.")
    else:
        feature = Feature(name)
        values = cases.times
    try:
        mask = _evaluate(feature, values, relation, operand, is_time)
    except ValueError:
        raise SkewlightError(f"Cannot read the slice {condition!r}. {_HINT}") from None
    if not mask.any():
        raise SkewlightError(f"No row is in the {'period' if is_time else 'slice'} {condition}.")
    return mask


def _parse_condition(condition: str) -> tuple[str, str, str]:
    """The column, the relation and the operand. The column is empty for a bare period."""
    if match := _CONDITION.fullmatch(condition):
        name, relation, operand = match.groups()
        return name.strip(), relation, operand.strip()
    if ".." in condition:
        return "", "=", condition.strip()
    raise SkewlightError(f"{condition!r} is neither a slice nor a period. {_HINT}")


def _read_column(bundle: Bundle, cases: Cases, name: str) -> tuple[Feature, Array]:
    """A column's description, and its values as numbers or category codes."""
    space = space_of(bundle)
    is_one_hot_block = name in space.names and name not in bundle.schema.names
    if is_one_hot_block:
        index = space.names.index(name)
        rows = to_rows(cases.table, bundle.schema.features)
        return space.variables[index].feature, space.levels(rows)[:, index]
    column = find_column(cases.table, name, "named in a slice")
    feature = infer_feature(cases.table, column, column, "any")
    return feature, to_rows(cases.table, (feature,)).values[:, 0]


def _evaluate(feature: Feature, values: Array, relation: str, operand: str, is_time: bool) -> Array:
    """Which values meet the condition. Raises `ValueError` if it does not suit the column."""

    def parse(text: str) -> float:
        return parse_time(text.strip()) if is_time else float(category_key(text.strip()))

    if relation in _INEQUALITIES:
        if feature.categorical:
            raise ValueError(relation)
        return _INEQUALITIES[relation](values, parse(operand))
    if not operand:
        matches = np.isnan(values)
    elif feature.categorical:
        code = feature.code(operand)
        matches = np.zeros(len(values), bool) if code is None else values == code
    elif ".." in operand:
        start, end = operand.split("..")
        low = parse(start) if start else -np.inf
        high = parse(end) if end else np.inf
        matches = (low <= values) & (values < high)
    else:
        matches = values == parse(operand)
    return ~matches if relation == "!=" else matches
