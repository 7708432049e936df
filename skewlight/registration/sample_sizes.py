"""How many rows each step of registration gives to the model."""

from dataclasses import dataclass

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class SampleSizes:
    """Numbers of rows, for models whose rows are either cheap or costly to score."""

    #: The made-up rows that a bundle keeps as examples.
    examples: int
    #: The rows on which Skewlight's answers are compared with the untouched model's.
    checked_rows: int
    #: The fewest and the most rows on which the monitor simulates a change.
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


def evenly_spaced(row_count: int, most: int) -> Array:
    """Up to `most` distinct row indexes, spread from the first row to the last.

    >>> evenly_spaced(9, 3).tolist()
    [0, 4, 8]
    """
    return np.unique(np.linspace(0, row_count - 1, most).astype(int))
