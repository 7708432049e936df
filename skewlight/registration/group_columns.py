"""Reading --segment and --protected, which name the columns by which traffic is put in groups.

A name that is not a feature's is taken for a context field, which training need not have.
"""

from collections.abc import Sequence

from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Schema
from skewlight.tables.reading import loose_name

#: The consumer keeps each event's value of every segment field until the monitor has judged it.
#: Fairness is also judged for every two columns together, so its work grows with the square.
MAX_GROUP_COLUMNS = 8


def read_segments(schema: Schema, names: Sequence[str]) -> tuple[str, ...]:
    for name in _distinct(names):
        if "=" in name and name not in schema.names:
            raise SkewlightError(
                f"--segment {name!r}: give the name of a feature or a context field. Each of its "
                "values is a segment. For one value or range of a feature, use --slice."
            )
    return _read_columns("--segment", schema, names)


def read_protected(schema: Schema, names: Sequence[str]) -> tuple[str, ...]:
    columns = _read_columns("--protected", schema, names)
    if set(schema.names) <= set(columns):
        raise SkewlightError("--protected names every feature, so reviewers would see nothing.")
    return columns


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else names
    return tuple(dict.fromkeys(name.strip() for name in names))


def _read_columns(option: str, schema: Schema, names: Sequence[str]) -> tuple[str, ...]:
    columns = _distinct(names)
    if len(columns) > MAX_GROUP_COLUMNS:
        raise SkewlightError(f"{option} may be given up to {MAX_GROUP_COLUMNS} times.")
    features = {feature.name: feature for feature in schema.features}
    for name in columns:
        if name in features and features[name].is_media:
            raise SkewlightError(f"{option} {name}: an image or a text has no groups.")
        if name not in features and (not name or {"=", ","} & set(name) or name in schema.players):
            raise SkewlightError(
                f"{option} {name!r}: give the name of one feature or context field. Repeat the "
                "option for more."
            )
        # A misspelled feature would be taken for a context field, which no event has.
        lookalikes = [other for other in features if loose_name(other) == loose_name(name)]
        if lookalikes and name not in features:
            raise SkewlightError(f"{option} {name}: the feature is spelled {lookalikes[0]!r}.")
    return columns
