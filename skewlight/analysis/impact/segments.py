"""The part of the traffic to which a break is confined."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.analysis.impact.mixture import best_share, log_likelihoods
from skewlight.bundle.manifest import Manifest, Slice
from skewlight.consumer.segments import segment_column
from skewlight.drawing import formats
from skewlight.schema.arrays import Array
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import distinct_values, feature_column, to_numpy, to_rows

#: A fault in more of the rows than this is not searched for a segment.
_MOST_SHARE = 0.9
_MOST_NAMED_VALUES = 3
#: Confining the fault must raise the log-likelihood by this much.
_LEAST_GAIN = 25.0
#: Outside its segment, a fault may seem to hit this share of what it hits inside.
_LEAK_SHARE = 0.02


@dataclass(frozen=True)
class Segment:
    """The rows with some values of a feature or a context field. An absent value is ""."""

    field: str
    values: tuple[str, ...]

    def column(self, manifest: Manifest) -> str:
        return segment_column(manifest, self.field)

    def holds(self, manifest: Manifest, table: pa.Table) -> Array:
        return to_numpy(pc.is_in(_texts(table, self.column(manifest)), pa.array(self.values)))

    def in_words(self) -> str:
        return f"{self.field} is " + " or ".join(map(_value_in_words, self.values))


@dataclass(frozen=True)
class SliceSegment:
    """The rows of a slice that was registered with --slice."""

    slice: Slice

    def column(self, manifest: Manifest) -> str:
        return feature_column(manifest.schema.names[self.slice.column])

    def holds(self, manifest: Manifest, table: pa.Table) -> Array:
        values = to_rows(table, (manifest.schema.features[self.slice.column],)).values[:, 0]
        return np.asarray((self.slice.low <= values) & (values < self.slice.high))

    def in_words(self) -> str:
        return self.slice.name


def find_segment(
    manifest: Manifest, table: pa.Table, ratios: Array, broken: list[str]
) -> Segment | None:
    """The segment that holds all affected rows, if there is one. `ratios` are the fault's.

    It tries the registered segments and the categorical features. Other context fields may be
    personal, and an alert would send their values to chat.
    """
    share = best_share(ratios)
    if share > _MOST_SHARE:
        return None
    unconfined = log_likelihoods(ratios, share)
    best = None
    best_gain = _LEAST_GAIN
    for field in _fields(manifest, broken):
        values, value_of_row = distinct_values(_texts(table, segment_column(manifest, field)))
        gains = np.bincount(value_of_row, unconfined)
        leaders = np.argsort(-gains, kind="stable")[:_MOST_NAMED_VALUES]
        leaders = leaders[gains[leaders] > 0]
        is_inside = np.isin(value_of_row, leaders)
        inside_share = best_share(ratios[is_inside])
        gain = log_likelihoods(ratios[is_inside], inside_share).sum() - unconfined.sum()
        if gain > best_gain and best_share(ratios[~is_inside]) < _LEAK_SHARE * inside_share:
            best = Segment(field, tuple(sorted(values[leader] for leader in leaders)))
            best_gain = gain
    return best


def _fields(manifest: Manifest, broken: list[str]) -> Iterator[str]:
    categorical = [feature.name for feature in manifest.schema.features if feature.categorical]
    excluded = {*broken, *manifest.protected}
    fields = dict.fromkeys([*manifest.segments, *categorical])
    return (name for name in fields if name not in excluded)


def _texts(table: pa.Table, column: str) -> pa.ChunkedArray:
    values = table[column] if column in table.column_names else pa.nulls(len(table))
    return context.as_text(values).fill_null("")


def _value_in_words(value: str) -> str:
    return repr(value) if value else formats.shown(None)
