"""How `--by` sorts the ledger's rows into segments, by a feature or a context field."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.drawing.formats import shown
from skewlight.schema.arrays import Array
from skewlight.schema.times import format_time
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import FEATURE_PREFIX, distinct_values, to_numpy, to_seconds

#: Further values are taken together. The most frequent among the first rows get the places.
MAX_SEGMENTS = 100
MISSING = "(missing)"
OTHER = "(other)"
#: A numeric feature with more distinct values than this is cut into ranges. Whole numbers in the
#: context are often codes, and are cut only if there are more than MAX_SEGMENTS.
_MOST_SINGLE_NUMBERS = 24
_RANGE_SHARES = (0.2, 0.4, 0.6, 0.8)


class Segmenter:
    """It learns the segments from the rows that it sees first, and then keeps to them."""

    def __init__(self, column: str):
        #: The column in the ledger.
        self.column = column
        self.names = [MISSING, OTHER]
        self._index_by_value: dict[str | None, int] = {None: 0}
        self._has_seen_values = False
        self._edges: Array | None = None

    def segments_of(self, table: pa.Table) -> Array:
        """Each row's index in `names`."""
        column = table[self.column]
        if column.null_count == len(column):
            return np.zeros(len(column), int)
        numbers = _as_numbers(column)
        if not self._has_seen_values and numbers is not None:
            self._choose_ranges(numbers, column.type)
        self._has_seen_values = True
        if self._edges is not None:
            if numbers is None:
                return to_numpy(column.is_valid()).astype(int)
            return np.where(
                np.isnan(numbers), 0, 2 + np.searchsorted(self._edges, numbers, "right")
            )
        values, value_of_row = distinct_values(column if numbers is not None else _text(column))
        if numbers is not None:
            values = _text(pa.array(values, column.type)).to_pylist()
        by_frequency = np.argsort(-np.bincount(value_of_row), stable=True)[: 2 * MAX_SEGMENTS]
        for value in (values[index] for index in by_frequency.tolist()):
            if value not in self._index_by_value and len(self._index_by_value) <= MAX_SEGMENTS:
                self._index_by_value[value] = len(self.names)
                self.names.append(value)
        known = pa.array(list(self._index_by_value), pa.string())
        places = pc.index_in(pa.array(values, pa.string()), known).fill_null(len(known))
        return np.array([*self._index_by_value.values(), 1])[to_numpy(places)][value_of_row]

    def order(self, index: int) -> tuple[bool, float, str]:
        """A sort key: ranges and numbers by size, words by the alphabet, and then the rest."""
        name = self.names[index]
        if index < 2 or self._edges is not None:
            return index < 2, index, ""
        try:
            return False, np.nan_to_num(float(name)), name
        except ValueError:
            return False, np.inf, name

    def _choose_ranges(self, numbers: Array, kind: pa.DataType) -> None:
        present = numbers[~np.isnan(numbers)]
        may_be_codes = pa.types.is_integer(kind) and not self.column.startswith(FEATURE_PREFIX)
        if len(np.unique(present)) <= (MAX_SEGMENTS if may_be_codes else _MOST_SINGLE_NUMBERS):
            return
        edges = np.quantile(present, _RANGE_SHARES, method="higher")
        if not pa.types.is_timestamp(kind):
            # Round edges are easier to read, unless they would run together.
            rounded = np.array([float(f"{edge:.3g}") for edge in edges])
            edges = rounded if len(np.unique(rounded)) == len(np.unique(edges)) else edges
        self._edges = np.unique(edges)
        show = format_time if pa.types.is_timestamp(kind) else shown
        texts = [show(edge) for edge in self._edges.tolist()]
        self.names += [
            f"below {texts[0]}",
            *(f"{low} to below {high}" for low, high in itertools.pairwise(texts)),
            f"{texts[-1]} or more",
        ]


def _text(column: context.Column) -> context.Column:
    if pa.types.is_timestamp(column.type):
        return pc.strftime(column.cast(pa.timestamp("s"), safe=False), "%Y-%m-%dT%H:%M:%SZ")
    return column if pa.types.is_string(column.type) else context.as_text(column)


def _as_numbers(column: pa.ChunkedArray) -> Array | None:
    if pa.types.is_timestamp(column.type):
        return to_seconds(column)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return to_numpy(column.cast(pa.float64(), safe=False))
    return None
