"""Reading a training table as a model's features, with labels and weights, in time order."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from skewlight.models.base import Signature
from skewlight.registration.feature_groups import find_groups
from skewlight.registration.input_mapping import InputMapper
from skewlight.registration.options import Options
from skewlight.registration.vertex_metadata import FeatureEntries, Metadata
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature, Schema
from skewlight.schema.rows import Rows
from skewlight.tables.columns import infer_feature, to_numbers, to_rows
from skewlight.tables.media_columns import FOLDER, IMAGE, Sheet
from skewlight.tables.reading import find_column
from skewlight.tables.time_columns import to_times

#: A table with more values than this is thinned, since more would not improve the reference.
_MOST_CELLS = 60_000_000
#: However wide the table is, thinning leaves this many rows.
_FEWEST_KEPT_ROWS = 100_000
#: Thinning keeps this many runs of consecutive rows, so that changes over time stay visible.
_KEPT_RUNS = 8


@dataclass(frozen=True)
class Training:
    """The table's rows in time order."""

    schema: Schema
    rows: Rows
    #: Shape (rows,). The weights are positive, and their mean over the whole table is 1.
    weights: Array
    #: One column: categories if the labels are text, else numbers.
    labels: Rows | None
    #: NaN if the table has no times.
    rows_per_second: float
    entries: FeatureEntries
    #: The table that the features were read from, and each row's position in it.
    table: pa.Table
    positions: Array
    #: Whether the labels are only the names of subfolders, which need not be classes.
    labels_guessed: bool = False
    #: The time of the last row, if the table has times.
    last_time: float | None = None

    def with_features(self, features: tuple[Feature, ...]) -> "Training":
        """The same rows, under revised descriptions of the same features."""
        schema = replace(self.schema, features=features)
        return replace(self, schema=schema, rows=replace(self.rows, features=features))

    def thinned(self, most: int) -> "Training":
        """At most `most` of the rows, in a few runs of consecutive ones."""
        kept = _thin_in_runs(np.arange(len(self.rows)), most)
        return replace(
            self,
            rows=self.rows[kept],
            weights=self.weights[kept],
            labels=self.labels[kept] if self.labels else None,
            positions=self.positions[kept],
        )

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """Row indexes, drawn with replacement in proportion to the weights."""
        return random.choice(len(self.weights), count, p=self.weights / self.weights.sum())


def _thin_in_runs(order: Array, most: int) -> Array:
    if len(order) <= most:
        return order
    return np.concatenate([run[: most // _KEPT_RUNS] for run in np.array_split(order, _KEPT_RUNS)])


def read_training(
    sheet: Sheet, signature: Signature, options: Options, metadata: Metadata
) -> Training:
    """The rows that the reference is built from. Rows of weight zero are left out."""
    table = sheet.table
    if table.num_rows < 2:
        raise SkewlightError(
            f"The training table has {table.num_rows} rows; a reference needs more."
        )
    is_folder = IMAGE in sheet.object_columns and isinstance(sheet.first(IMAGE), Path)
    labels_guessed = is_folder and not options.label and table.column_names == [IMAGE, FOLDER]
    if labels_guessed:
        options = replace(options, label=FOLDER)
    mapper = InputMapper(sheet, signature, options, columns_set_aside(table, options))
    features = mapper.connect(metadata)
    labels = read_labels(table, options.label) if options.label else None
    if options.time:
        order, rows_per_second, last_time = time_order(table, options.time)
    else:
        last_time = None
        order = np.arange(table.num_rows)
        rows_per_second = np.nan
        if is_folder or _is_sorted_by_label(labels):
            # Such an order would look like strong changes over time.
            order = np.random.default_rng(0).permutation(table.num_rows)
    order = _thin_in_runs(order, max(_MOST_CELLS // len(features), _FEWEST_KEPT_ROWS))
    weights = read_weights(table, options.weight) if options.weight else np.ones(table.num_rows)
    order = order[weights[order] > 0]
    rows = to_rows(mapper.sheet, features)[order]
    return Training(
        schema=Schema(features, find_groups(rows, options.group, mapper.entries)),
        rows=rows,
        weights=weights[order],
        labels=labels[order] if labels else None,
        rows_per_second=rows_per_second,
        entries=mapper.entries,
        table=mapper.sheet.table,
        positions=order,
        last_time=last_time,
        labels_guessed=labels_guessed,
    )


def columns_set_aside(table: pa.Table, options: Options) -> set[str]:
    """The columns that the options name as something other than a feature."""
    roles = [("--label", options.label), ("--time", options.time), ("--weight", options.weight)]
    roles += [("--ignore", name) for name in options.ignore]
    return {find_column(table, name, role) for role, name in roles if name}


def read_labels(table: pa.Table, name: str) -> Rows:
    column = find_column(table, name, "--label")
    return to_rows(table, (infer_feature(table, column, column, "any"),))


def read_weights(table: pa.Table, name: str) -> Array:
    column = find_column(table, name, "--weight")
    weights = to_numbers(table, column)
    if not (weights >= 0).all() or not weights.any():
        row = int((weights >= 0).argmin())
        raise SkewlightError(
            f"Column {column!r} must hold weights of zero or more, and not all zero, "
            f"but row {row + 1} holds {weights[row]}."
        )
    return np.asarray(weights / weights[weights > 0].mean())


def time_order(table: pa.Table, name: str) -> tuple[Array, float, float]:
    """The row indexes in time order, the rate of traffic in rows per second, and the last time."""
    times = to_times(table, find_column(table, name, "--time"))
    order = np.argsort(times, kind="stable")
    # The rate comes from the median duration of a run of rows, so that gaps do not lower it.
    run_length = max(1, min(2000, len(times) // 4))
    run_seconds = np.median(times[order][run_length:] - times[order][:-run_length])
    return order, run_length / run_seconds if run_seconds > 0 else np.nan, float(times.max())


def _is_sorted_by_label(labels: Rows | None) -> bool:
    """Whether the rows of each label all lie together."""
    if labels is None:
        return False
    values = labels.values[:, 0]
    return bool(np.count_nonzero(np.diff(values)) < len(np.unique(values)))
