"""Gives the columns of a user's table the names that a `Batch` has, by `--map` and by likeness."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import jmespath
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.formats.mapping import FIELDS
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.tables.reading import loose_name

log = logging.getLogger(__name__)

FEATURE_PREFIX = "features."
CONTEXT_PREFIX = "context."
#: The columns that are found by their names. `index` is not, since pandas adds a column of that
#: name which means something else.
_KNOWN_COLUMNS = ("id", "time", "prediction", "decision", "label", "model", "version")
#: One step of a path into a struct or a list, such as `meta`, `."request id"` or `[0]`.
_PATH_STEP = re.compile(r'\.?"([^"]*)"|\.?([^."[\]]+)|\[(\d+)\]')

Columns = dict[str, pa.ChunkedArray]


def as_paths(mapping: Sequence[str], bundles: Sequence[Bundle]) -> list[str]:
    """Respell plain renamings, such as `age=Age (years)`, as `FieldMap` takes them."""
    features = {name for bundle in bundles for name in bundle.schema.names}
    pairs = []
    for pair in mapping:
        target, _, path = (text.strip() for text in pair.partition("="))
        if target in features and target not in FIELDS:
            target = FEATURE_PREFIX + target
        try:
            jmespath.compile(path)
        except jmespath.exceptions.JMESPathError:
            path = f'"{path}"' if path and '"' not in path else path
        pairs.append(f"{target}={path}")
    return pairs


class ColumnNames:
    """Names the columns of one file's chunks, and refuses a table that cannot be right."""

    def __init__(self, bundles: Sequence[Bundle], mapping: Sequence[str], model: str | None):
        """`mapping` has the pairs of `as_paths`. `model` is the value of `--as-model`."""
        self._bundles = bundles
        self._paths = {
            target: path for target, _, path in (pair.partition("=") for pair in mapping)
        }
        self._model = model
        self._features = {
            name: feature
            for bundle in bundles
            for feature in bundle.schema.features
            for name in (feature.name, feature.vector, feature.tensor)
            if name
        }

    def named(self, table: pa.Table, partitions: Mapping[str, str | None]) -> Columns:
        """The columns by their fields, or as `features.NAME` or `context.NAME`."""
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for name, value in partitions.items():
            if name not in columns:
                columns[name] = _repeated(value, len(table))
        named = self._take_mapped(columns)
        for field in "features", "context":
            if field in columns and pa.types.is_struct(columns[field].type):
                named.setdefault(field, columns.pop(field))
            if field in named:
                named = _members(field, named.pop(field)) | named
        # An exact name wins, so that a feature called Time is not taken for the event's time.
        for spell in str, loose_name:
            self._take_by_name(columns, named, spell)
        if "prediction" not in named:
            named |= self._take_class_columns(columns)
        if self._model:
            named["model"] = _repeated(self._model, len(table))
        return {CONTEXT_PREFIX + name: column for name, column in columns.items()} | named

    def _take_mapped(self, columns: Columns) -> Columns:
        named = {}
        renamed = set()
        for target, path in self._paths.items():
            with suppress(LookupError, pa.ArrowException):
                name, column = _follow(columns, path)
                named[target] = column
                if column is columns[name] and name not in self._features:
                    renamed.add(name)
        for name in renamed:
            del columns[name]
        return named

    def _take_by_name(self, columns: Columns, named: Columns, spell: Callable[[str], str]) -> None:
        """Move the features, and then the known columns, from `columns` to `named`."""
        names_by_spelling = _by_spelling(columns, spell)
        targets = [(name, FEATURE_PREFIX + name) for name in self._features]
        targets += [(name, name) for name in _KNOWN_COLUMNS]
        for wanted, target in targets:
            name = names_by_spelling.get(spell(wanted))
            if name in columns and target not in named:
                named[target] = columns.pop(name)
                # A feature may be the event's id or its time as well.
                is_feature = wanted in self._features
                if is_feature and (
                    wanted == "id" or (wanted == "time" and self._features[wanted].is_time)
                ):
                    named.setdefault(wanted, named[target])

    def _take_class_columns(self, columns: Columns) -> Columns:
        """Probabilities in a column for each class, as in prediction_spam or prediction_0."""
        names_by_spelling = _by_spelling(columns, loose_name)
        for bundle in self._bundles:
            classes = bundle.output.model_classes
            for suffixes in classes, range(len(classes)):
                spellings = [loose_name(f"prediction_{suffix}") for suffix in suffixes]
                if spellings and all(spelling in names_by_spelling for spelling in spellings):
                    return {
                        f"prediction.{place}": columns.pop(names_by_spelling[spelling])
                        for place, spelling in enumerate(spellings)
                    }
        return {}

    def id_in(self, cells: Mapping[str, str]) -> str | None:
        """The id among one row's cells, which are given by their names in the file."""
        row = pa.table({name: [text] for name, text in cells.items()})
        ids = self.named(row, {}).get("id")
        return None if ids is None else str(ids[0].as_py())

    def holds_only_labels(self, named: Collection[str]) -> bool:
        """A table of labels may have a few other columns that happen to be named like features."""
        absent, feature_count = self._absent_features(named)
        has_few_features = len(absent) > feature_count / 2 or not any(
            name.startswith(FEATURE_PREFIX) for name in named
        )
        return "label" in named and not _has_answers(named) and has_few_features

    def check(self, named: Collection[str], table: pa.Table, file_name: str) -> None:
        """Raise SkewlightError unless the columns make a table of predictions or of labels."""
        listing = f"Its columns are {quoted(table.column_names, 20)}."
        unmapped = {
            target: path
            for target, path in self._paths.items()
            if not any(name == target or name.startswith(f"{target}.") for name in named)
        }
        if "id" not in named:
            raise SkewlightError(f"It has no column 'id'. Name one with --map id=COLUMN. {listing}")
        if self.holds_only_labels(named):
            return
        # The same --map serves the tables of predictions and those of labels.
        unmapped.pop("label", None)
        if unmapped:
            raise SkewlightError(
                f"It lacks {quoted(unmapped.values())}, which --map names. {listing}"
            )
        absent, feature_count = self._absent_features(named)
        advice = "If a column has another name, give --map NAME=COLUMN."
        if absent and len(absent) == feature_count:
            raise SkewlightError(f"It has no label and none of the features. {advice} {listing}")
        if absent and not _has_answers(named):
            raise SkewlightError(
                f"It has no column 'prediction', and cannot be scored without {quoted(absent)}. "
                f"{advice} {listing}"
            )
        if absent:
            log.warning(
                "%s lacks %s, which counts as missing. %s", file_name, quoted(absent), advice
            )
        if not _has_answers(named):
            log.info("%s has no column 'prediction', so the bundle scores its rows.", file_name)
        if "time" not in named:
            log.warning("%s has no column 'time', so its rows get the present time.", file_name)

    def _absent_features(self, named: Collection[str]) -> tuple[list[str], int]:
        """The features that the table lacks, and the number needed, for the model it fits best."""
        outcomes = []
        for bundle in self._bundles:
            needed = [feature for feature in bundle.schema.features if not feature.sparse]
            absent = [
                feature.name
                for feature in needed
                if not any(
                    FEATURE_PREFIX + name in named
                    for name in (feature.name, feature.vector, feature.tensor)
                )
            ]
            outcomes.append((absent, len(needed)))
        return min(outcomes, key=lambda pair: len(pair[0]) / max(pair[1], 1), default=([], 0))


def _by_spelling(names: Collection[str], spell: Callable[[str], str]) -> dict[str, str]:
    """A spelling that two names share tells neither from the other, and is left out."""
    counts = Counter(map(spell, names))
    return {spell(name): name for name in names if counts[spell(name)] == 1}


def _has_answers(named: Collection[str]) -> bool:
    return any(name in named for name in ("prediction", "prediction.0", "decision"))


def _repeated(text: str | None, count: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array([text], pa.string()).take(np.zeros(count, int))])


def _members(field: str, column: pa.ChunkedArray) -> Columns:
    if not pa.types.is_struct(column.type):
        raise SkewlightError(f"--map {field} must name a struct column, not one of {column.type}.")
    members = zip(column.type, column.flatten(), strict=True)
    return {f"{field}.{member.name}": values for member, values in members}


def _follow(columns: Columns, path: str) -> tuple[str, pa.ChunkedArray]:
    """The column with which a path begins, and the values that it leads to."""
    names_by_spelling = _by_spelling(columns, loose_name)

    def column_name(text: str) -> str:
        return text if text in columns else names_by_spelling[loose_name(text)]

    with suppress(KeyError):
        name = column_name(path.strip('"'))
        return name, columns[name]
    first, *steps = _PATH_STEP.findall(path)
    name = column_name(first[0] or first[1])
    values = columns[name]
    for quoted_member, member, place in steps:
        if place:
            values = pc.list_element(values, int(place))
        else:
            values = pc.struct_field(values, [quoted_member or member])
    return name, values
