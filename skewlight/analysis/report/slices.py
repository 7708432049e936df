"""Choosing rows by a typed condition: `origin=JFK`, `hour=6..12`, `temp<32`, or a period."""

import operator
import re

import numpy as np

from skewlight.analysis.report.cases import Cases
from skewlight.analysis.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.features import Feature, category_key
from skewlight.schema.times import parse_time
from skewlight.tables.columns import infer_feature, to_rows
from skewlight.tables.reading import find_column

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"(.+?)(<=|>=|!=|==|[=<>])(.*)", re.DOTALL)
_FORMS = "Write COL=VALUE, COL=LOW..HIGH, COL<NUMBER, or a period such as 2013-01-01..2013-04-01."


def rows_where(bundle: Bundle, cases: Cases, text: str) -> Array:
    """A mask. A range includes its low end but not its high end; `COL=` means missing."""
    match = _CONDITION.fullmatch(text)
    if not match and ".." not in text:
        raise SkewlightError(f"{text!r} is neither a slice nor a period. {_FORMS}")
    name, relation, value = map(str.strip, match.groups() if match else ("", "=", text))
    is_time = not name or (name == cases.time_column and name not in bundle.schema.names)
    feature, values = (Feature(name), cases.times) if is_time else _column(bundle, cases, name)
    if values is None:
        raise SkewlightError(f"The period {text} needs the rows' times: give --time COL.")
    try:
        inside = _compare(feature, values, relation, value, is_time)
    except ValueError:
        raise SkewlightError(f"Cannot read the slice {text!r}. {_FORMS}") from None
    if not inside.any():
        raise SkewlightError(f"No row is in the {'period' if is_time else 'slice'} {text}.")
    return inside


def _column(bundle: Bundle, cases: Cases, name: str) -> tuple[Feature, Array]:
    space = space_of(bundle)
    if name in space.names and name not in bundle.schema.names:
        index, rows = space.names.index(name), to_rows(cases.table, bundle.schema.features)
        return space.variables[index].feature, space.levels(rows)[:, index]
    column = find_column(cases.table, name, "named in a slice")
    feature = infer_feature(cases.table, column, column, "any")
    return feature, to_rows(cases.table, (feature,)).values[:, 0]


def _compare(feature: Feature, values: Array, relation: str, value: str, is_time: bool) -> Array:
    def read(text: str) -> float:
        return parse_time(text.strip()) if is_time else float(category_key(text.strip()))

    if relation in _ORDERS:
        if feature.categorical:
            raise ValueError(relation)
        return _ORDERS[relation](values, read(value))
    if not value:
        inside = np.isnan(values)
    elif feature.categorical:
        inside = values == (-1 if (code := feature.code(value)) is None else code)
    elif ".." in value:
        low, high = value.split("..")
        start, end = read(low) if low else -np.inf, read(high) if high else np.inf
        inside = (start <= values) & (values < end)
    else:
        inside = values == read(value)
    return ~inside if relation == "!=" else inside
