"""Reading the --segment options, which name the features or context fields that divide traffic."""

from collections.abc import Sequence

from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Schema

#: The consumer keeps each event's value of every such field until the monitor has judged it.
MAX_SEGMENT_FIELDS = 8


def read_segments(schema: Schema, names: Sequence[str]) -> tuple[str, ...]:
    """A name that is not a feature's is taken for a context field, which training need not have."""
    names = [names] if isinstance(names, str) else names
    fields = tuple(dict.fromkeys(name.strip() for name in names))
    if len(fields) > MAX_SEGMENT_FIELDS:
        raise SkewlightError(f"--segment may be given up to {MAX_SEGMENT_FIELDS} times.")
    features = {feature.name: feature for feature in schema.features}
    for name in fields:
        if not name or ("=" in name and name not in features):
            raise SkewlightError(
                f"--segment {name!r}: give the name of a feature or a context field. Each of its "
                "values is a segment. For one value or range of a feature, use --slice."
            )
        if name in features and features[name].is_media:
            raise SkewlightError(f"--segment {name}: an image or a text has no values to group by.")
    return fields
