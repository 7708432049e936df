"""Matching a training table to a model: its features, baseline, labels, weights and order."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from skewlight.bundle.manifest import Slice
from skewlight.models.base import Signature
from skewlight.registration.baselines import Entries
from skewlight.registration.input_mapping import Wiring
from skewlight.registration.options import Options
from skewlight.registration.vertex_metadata import Metadata
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.features import Feature, Schema
from skewlight.schema.kinds import kind_of, stand_ins
from skewlight.schema.rows import Rows
from skewlight.tables.columns import infer_feature, to_numbers, to_rows
from skewlight.tables.media_columns import FOLDER, IMAGE, Sheet
from skewlight.tables.reading import find_column
from skewlight.tables.time_columns import to_times

MAX_SLICES = 32
#: More rows sharpen nothing. A longer table is thinned in runs, which keeps its seasons.
_MOST_CELLS, _LEAST_ROWS_KEPT, _RUNS = 60_000_000, 100_000, 8


@dataclass(frozen=True)
class Training:
    """The table's rows in time order."""

    schema: Schema
    rows: Rows
    weights: Array
    #: One column: categories if the labels are text, else numbers.
    labels: Rows | None
    rows_per_second: float
    #: What the metadata says of each feature.
    entries: Entries
    #: The table that the features were read from, and each row's position in it.
    table: pa.Table
    positions: Array
    #: Whether the labels are only the names of subfolders, which need not be classes.
    labels_guessed: bool = False

    def with_features(self, features: tuple[Feature, ...]) -> "Training":
        schema, rows = (
            replace(self.schema, features=features),
            replace(self.rows, features=features),
        )
        return replace(self, schema=schema, rows=rows)

    def thinned(self, most: int) -> "Training":
        kept = _in_runs(np.arange(len(self.rows)), most)
        labels = self.labels and self.labels[kept]
        rows, weights = self.rows[kept], self.weights[kept]
        return replace(
            self, rows=rows, weights=weights, labels=labels, positions=self.positions[kept]
        )


def _in_runs(order: Array, most: int) -> Array:
    if len(order) <= most:
        return order
    return np.concatenate([run[: most // _RUNS] for run in np.array_split(order, _RUNS)])


def read_training(
    sheet: Sheet, signature: Signature, options: Options, metadata: Metadata
) -> Training:
    table, is_folder = sheet.table, isinstance(sheet.beside.get(IMAGE, [None])[0], Path)
    guessed = is_folder and not options.label and table.column_names == [IMAGE, FOLDER]
    if table.num_rows < 2:
        raise SkewlightError(
            f"The training table has {table.num_rows} rows; a reference needs more."
        )
    roles = {
        "--label": FOLDER if guessed else options.label,
        "--time": options.time,
        "--weight": options.weight,
    }
    found = {role: find_column(table, name, role) for role, name in roles.items() if name}
    aside = {*found.values(), *columns_set_aside(table, options)}
    wiring = Wiring(sheet, signature, options, aside)
    features = wiring.connect(metadata)
    labels = None
    if label := found.get("--label"):
        labels = to_rows(table, (infer_feature(table, label, label, "any"),))
    order, rows_per_second = _order(table, found.get("--time"), labels)
    if is_folder and not options.time:
        # The order of file names says nothing about time.
        order = np.random.default_rng(0).permutation(len(order))
    order = _in_runs(order, max(_MOST_CELLS // len(features), _LEAST_ROWS_KEPT))
    weights = _weights(table, found["--weight"]) if "--weight" in found else np.ones(table.num_rows)
    order = order[weights[order] > 0]
    rows = to_rows(wiring.sheet, features)[order]
    schema = Schema(features, _groups(rows, options.group, wiring.entries))
    labels = labels and labels[order]
    return Training(
        schema,
        rows,
        weights[order],
        labels,
        rows_per_second,
        wiring.entries,
        wiring.sheet.table,
        order,
        guessed,
    )


def columns_set_aside(table: pa.Table, options: Options) -> set[str]:
    """The columns that the options name as something other than a feature."""
    roles = [("--label", options.label), ("--time", options.time), ("--weight", options.weight)]
    roles += [("--ignore", name) for name in options.ignore]
    return {find_column(table, name, role) for role, name in roles if name}


def _weights(table: pa.Table, column: str) -> Array:
    weights = to_numbers(table, column)
    if not (weights >= 0).all() or not weights.any():
        row = int((weights >= 0).argmin())
        raise SkewlightError(
            f"Column {column!r} must hold weights of zero or more, and not all zero, "
            f"but row {row + 1} holds {weights[row]}."
        )
    return np.asarray(weights / weights[weights > 0].mean())


def _order(table: pa.Table, time: str | None, labels: Rows | None) -> tuple[Array, float]:
    if time:
        times = to_times(table, time)
        order = np.argsort(times, kind="stable")
        # The rate within typical stretches, which gaps in the table do not lower.
        stretch = max(1, min(2000, len(times) // 4))
        seconds = np.median(times[order][stretch:] - times[order][:-stretch])
        return order, stretch / seconds if seconds > 0 else np.nan
    if labels is not None:
        values = labels.values[:, 0]
        if np.count_nonzero(np.diff(values)) < len(np.unique(values)):
            # A table sorted by its label says nothing about how traffic varies in time.
            return np.random.default_rng(0).permutation(len(values)), np.nan
    return np.arange(table.num_rows), np.nan


def _groups(
    rows: Rows, asked: Sequence[str], entries: Entries
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    names = [feature.name for feature in rows.features]
    groups: dict[str, tuple[str, ...]] = {}
    for name, (entry, _) in entries.items():
        if entry.group_name:
            groups[entry.group_name] = (*groups.get(entry.group_name, ()), name)
    for group, own in groups.items():
        if group in names and group not in own:
            raise entries[own[0]][0].refusal("group_name", "is the name of another feature")
    for text in asked:
        group, _, listed = (part.strip() for part in text.partition("="))
        members: list[str] = []
        for pattern in map(str.strip, listed.split(",")):
            matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
            if not matches:
                raise SkewlightError(
                    f"--group {text}: no feature matches {pattern!r}. Write NAME=A,B or NAME=A*."
                )
            members += matches
        taken = {member for other in groups.values() for member in other}
        if clash := taken.intersection(members) | {group} & {*names, *groups} - set(members):
            raise SkewlightError(f"--group {text}: {quoted(sorted(clash))} is already in use.")
        groups[group] = tuple(dict.fromkeys(members))
    taken = {member for members in groups.values() for member in members}
    for prefix, block in one_hot_blocks(rows).items():
        own = tuple(names[j] for j in block)
        if prefix not in (*names, *groups) and not taken.intersection(own):
            groups[prefix] = own
    return tuple(groups.items())


def one_hot_blocks(rows: Rows) -> dict[str, list[int]]:
    """Neighbouring columns such as carrier_AA and carrier_UA, of which at most one is 1."""
    flags = [
        j
        for j, f in enumerate(rows.features)
        if f.kind == "numeric" and not f.sparse and _is_flag(rows.values[:, j])
    ]
    blocks: dict[str, list[int]] = {}
    # Longer prefixes first: marital_status_single belongs to marital_status, not to marital.
    for depth in (4, 3, 2, 1):
        prefixes = {
            j: re.match(rf"((?:[^_=]*[_=]+){{{depth}}}).", rows.features[j].name) for j in flags
        }
        for prefix, run in groupby(flags, {j: m and m[1] for j, m in prefixes.items()}.get):
            block = list(run)
            ones = rows.values[:, block].sum(axis=1)
            # With the first category dropped, some rows have no 1; two such flags may be chance.
            exclusive = ones.max() == 1 and len(block) >= (2 if ones.min() == 1 else 3)
            if prefix and exclusive and block not in blocks.values():
                blocks = {p: b for p, b in blocks.items() if not set(b) < set(block)}
                blocks[prefix.rstrip("_=")] = block
    return blocks


def _is_flag(values: Array) -> bool:
    return bool(np.isin(values[:64], (0, 1)).all() and np.isin(values, (0, 1)).all())


def default_baseline(rows: Rows, weights: Array) -> Rows:
    """Medians and modes; for a one-hot block, its most frequent category."""
    values = np.zeros(len(rows.features))
    for j, feature in enumerate(rows.features):
        if not feature.sparse:
            values[j] = kind_of(feature).typical_value(rows.values[:, j], weights)
    for block in one_hot_blocks(rows).values():
        mass = weights @ rows.values[:, block]
        values[block] = np.arange(len(block)) == np.r_[mass, weights.sum() - mass.sum()].argmax()
    return replace(rows, values=values[None], media=stand_ins(rows.features, blank=True))


def _range_of_codes(feature: Feature, column: int, span: str) -> Slice:
    """A range of categories that are numbers. Their codes ascend as they do."""
    low, _, high = span.partition("..")
    try:
        ends = [float(low or "-inf"), float(high or "inf")]
    except ValueError:
        raise SkewlightError(f"--slice: {feature.name!r} has no value {span!r}.") from None
    start, end = np.searchsorted(np.array(feature.categories, float), ends).tolist()
    if start >= end:
        raise SkewlightError(f"--slice {feature.name}={span}: no training row is in this slice.")
    return Slice(f"{feature.name}={span}", column, start, end)


def read_slices(rows: Rows, asked: Sequence[str]) -> tuple[Slice, ...]:
    """From FEATURE=VALUE, FEATURE=LOW..HIGH, or FEATURE for each of its values."""
    names, slices = [feature.name for feature in rows.features], []
    for text in asked:
        name, _, value = (part.strip() for part in text.partition("="))
        if name not in names:
            raise SkewlightError(f"--slice {text}: the model has no feature {name!r}.")
        column = names.index(name)
        feature = rows.features[column]
        if feature.is_media:
            raise SkewlightError(f"--slice {text}: an image or a text has no values to slice by.")
        every = feature.categories or [
            f"{v:g}" for v in np.unique(rows.values[:, column]) if v == v
        ]
        for own in [value] if value else every[: MAX_SLICES + 1]:
            low, dots, high = own.partition("..")
            if dots and feature.categorical and feature.storage != "text":
                slices.append(_range_of_codes(feature, column, own))
                continue
            try:
                start = float(feature.code(own) if feature.categorical else low or "-1e308")  # type: ignore[arg-type]
                ranged = dots and not feature.categorical
                end = float(high or "1e308") if ranged else float(np.nextafter(start, np.inf))
            except (TypeError, ValueError):
                raise SkewlightError(f"--slice {text}: {name!r} has no value {own!r}.") from None
            if not ((start <= rows.values[:, column]) & (rows.values[:, column] < end)).any():
                raise SkewlightError(f"--slice {text}: no training row is in this slice.")
            slices.append(Slice(f"{name}={own}", column, start, end))
    if len(slices) > MAX_SLICES:
        raise SkewlightError(
            f"That makes over {MAX_SLICES} slices. Name some: --slice FEATURE=VALUE."
        )
    return tuple(slices)
