"""Reading the --protected options, which name the columns by which fairness is judged."""

from collections.abc import Sequence

from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Schema
from skewlight.tables.reading import loose_name

#: Fairness is also judged for every two columns together, so the work grows with the square.
MAX_PROTECTED_COLUMNS = 8


def read_protected(schema: Schema, names: Sequence[str]) -> tuple[str, ...]:
    """A name that is not a feature's is taken for a context field, which training need not have."""
    names = [names] if isinstance(names, str) else names
    columns = tuple(dict.fromkeys(name.strip() for name in names))
    if len(columns) > MAX_PROTECTED_COLUMNS:
        raise SkewlightError(f"--protected may be given up to {MAX_PROTECTED_COLUMNS} times.")
    features = {feature.name: feature for feature in schema.features}
    for name in columns:
        if name in features and features[name].is_media:
            raise SkewlightError(f"--protected {name}: an image or a text has no groups.")
        if name not in features and (not name or {"=", ","} & set(name) or name in schema.players):
            raise SkewlightError(
                f"--protected {name!r}: give the name of one feature or context field. Repeat the "
                "option for more."
            )
        # A misspelled feature would be taken for a context field, and its values would be shown.
        lookalikes = [other for other in features if loose_name(other) == loose_name(name)]
        if lookalikes and name not in features:
            raise SkewlightError(f"--protected {name}: the feature is spelled {lookalikes[0]!r}.")
    if set(schema.names) <= set(columns):
        raise SkewlightError("--protected names every feature, so reviewers would see nothing.")
    return columns
