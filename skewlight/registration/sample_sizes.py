"""How many rows each step of registration gives to the model."""

from dataclasses import dataclass

from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class SampleSizes:
    #: The made-up rows that a bundle keeps as examples.
    examples: int
    #: The rows on which Skewlight's answers are compared with the untouched model's.
    checked_rows: int
    #: The fewest and the most rows on which the monitor plays out a change.
    fewest_backgrounds: int
    most_backgrounds: int
    #: The reference's sample is explained in this many parts, with progress shown after each.
    explained_parts: int


_FOR_SMALL_ROWS = SampleSizes(
    examples=128, checked_rows=5_000, fewest_backgrounds=48, most_backgrounds=512, explained_parts=8
)
_FOR_LARGE_ROWS = SampleSizes(
    examples=8, checked_rows=8, fewest_backgrounds=96, most_backgrounds=96, explained_parts=48
)


def sample_sizes(rows: Rows) -> SampleSizes:
    """A row with an image or a text costs the model far more, so fewer such rows are used."""
    return _FOR_LARGE_ROWS if rows.media else _FOR_SMALL_ROWS
