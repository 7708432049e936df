"""A rough reading of cells, good enough to tell a table's data from its headings and totals.

The values that reach a model are read strictly, in `columns`.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.arrays import Array

#: What people write for a missing value, in lower case.
_BLANKS = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "--", "\u2013", "?"}
#: Spaces and apostrophes between digits, currency signs, and the percent sign.
_DECORATION = "[ '\u00a0\u202f$€£¥%]"
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
#: Digits with points and commas in any arrangement.
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
#: A comma that cannot be a thousands separator, as in 1,5 or 1.000,500 or 0,125.
_SURE_DECIMAL_COMMA = r",(\d\d?|\d{4,})$|\.\d{3},|^-?0,"
#: The kind of a column is judged by this many of its first cells.
SAMPLE_ROWS = 200


def cell_text(value: object) -> str:
    return "" if value is None else str(value).strip()


def row_texts(table: pa.Table, row: int) -> list[str]:
    return [cell_text(column[row].as_py()) for column in table.columns]


def is_blank(text: str) -> bool:
    return text.lower() in _BLANKS


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(re.sub(_DECORATION, "", text)))


def is_word(text: str) -> bool:
    """Whether a cell holds any text that is neither a number nor a mark for a missing value."""
    return not is_blank(text) and not is_number(text)


def sample_texts(column: pa.ChunkedArray, most: int = SAMPLE_ROWS) -> list[str]:
    """The texts of the column's first `most` cells, without the blank ones."""
    texts = map(cell_text, column[:most].to_pylist())
    return [text for text in texts if not is_blank(text)]


def holds_numbers(column: pa.ChunkedArray) -> bool:
    """Whether the column's first cells are numbers, apart from a few flaws."""
    texts = sample_texts(column, 40)
    return sum(map(is_number, texts)) > 0.8 * len(texts)


def count_of(text: str, column: pa.ChunkedArray) -> int:
    """How many cells hold this text."""
    cells = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return int(pc.sum(pc.equal(cells, text), min_count=0).as_py())


def rough_numbers(column: pa.ChunkedArray) -> Array:
    """A column as floats, with NaN for whatever is no number."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    cells = column.cast(pa.large_string())
    try:
        return np.asarray(cells.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        cells = pc.replace_substring_regex(cells, _DECORATION, "")
    if pc.any(pc.match_substring_regex(cells, _SURE_DECIMAL_COMMA)).as_py():
        cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    cells = pc.replace_substring(pc.replace_substring(cells, ",", ""), "\u2212", "-")
    numbers = pc.if_else(pc.match_substring_regex(cells, _PLAIN_NUMBER), cells, None)
    return np.asarray(numbers.cast(pa.float64()).to_numpy())
