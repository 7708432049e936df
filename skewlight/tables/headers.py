"""Telling a CSV's header, and a row of units under it, from rows of data."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.tables.cell_kinds import (
    SAMPLE_ROWS,
    count_of,
    holds_numbers,
    is_blank,
    is_number,
    is_word,
    rough_numbers,
    row_texts,
    sample_texts,
)
from skewlight.tables.summary_rows import ExtraRow

#: The votes that a column can cast on a first row.
_HEADER = 1
_UNDECIDED = 0
_DATA = -1
#: This many numbers are seldom in order by chance, so they are a header, such as wavelengths.
_LONG_SERIES = 8
#: A first row that counts up is a header only if less than this share of the other rows do too.
_RARE_SHARE = 0.02
#: A cell with this many words is a sentence rather than a column's name.
_SENTENCE_WORDS = 5
#: A unit in brackets, such as (kg) or [m/s].
_BRACKETED = re.compile(r"\(\D.*\)|\[\D.*\]")
#: Common units, currencies and names of types.
_UNIT = re.compile(
    r"(in )?([%‰$€£¥°#]|[kmcµμn]?(m|g|l|s|w|wh|v|a|pa|hz|j|b|bar|mol)[23²³]?|°[cfk]|deg ?[cf]?|hpa"
    r"|h|d|y|t|ft|in|mi|lbs?|oz|mph|kph|rpm|ppm|bpm|pcs|mmhg|kcal|eur|usd|gbp|chf|jpy|percent|count"
    r"|(year|yr|month|week|day|hour|hr|minute|min|second|sec|mile|unit|point|dollar|euro)s?"
    r"|degrees|int(eger)?\d*|float\d*|double|number|numeric|string|text|category|bool(ean)?|date)"
    r"(/\w+)?",
    re.IGNORECASE,
)


def is_header(names: Sequence[str], body: pa.Table) -> bool:
    """Whether a file's first row names the columns of `body`, rather than being one more row.

    A word above a column of numbers settles it. Otherwise each column votes on whether its first
    cell is like the others.
    """
    votes = []
    number_columns = []
    for name, column in zip(names, body.columns, strict=True):
        if not holds_numbers(column):
            votes.append(_vote_on_text(name, column) if name else _UNDECIDED)
        elif is_number(name):
            # The column with its first cell put back on top.
            number_columns.append(
                pa.chunked_array([[name], *column[:SAMPLE_ROWS].chunks], pa.string())
            )
        elif is_word(name) and not count_of(name, column):
            return True
    if number_columns:
        numbers = np.column_stack([rough_numbers(column) for column in number_columns])
        if any(is_fit[0] and is_fit[1:].mean() < _RARE_SHARE for is_fit in _numberings(numbers)):
            votes += [_HEADER] * len(number_columns)
        else:
            votes += [_vote_on_numbers(column) for column in numbers.T]
    return _DATA not in votes or sum(votes) > 0


def _numberings(numbers: Array) -> list[Array]:
    """For each way of numbering columns, such as 0, 1, 2 or by year, which rows fit it."""
    width = numbers.shape[1]
    steps = np.diff(numbers, axis=1)
    ordered = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    whole = (numbers == np.round(numbers)).all(axis=1)
    years = whole & ((numbers >= 1900) & (numbers <= 2100)).all(axis=1)
    first_numbers = (0, 1) if width > 1 else (0,)
    counted = (steps == 1).all(axis=1) & np.isin(numbers[:, 0], first_numbers)
    evenly_spaced = whole & (steps == steps[:, :1]).all(axis=1) & (width > 3)
    return [counted, ordered & years, ordered & evenly_spaced, ordered & (width >= _LONG_SERIES)]


def _vote_on_numbers(numbers: Array) -> int:
    """A first number is a header if it is the only whole one, or is far larger than the rest."""
    first = numbers[0]
    others = numbers[1:][~np.isnan(numbers[1:])]
    only_whole_one = first == np.round(first) and (others != np.round(others)).all()
    far_larger = abs(first) > 10 * np.abs(others).max(initial=1)
    return _HEADER if only_whole_one or far_larger else _DATA


def _vote_on_text(name: str, column: pa.ChunkedArray) -> int:
    """A first text is data if it recurs or is written like the other cells."""
    texts = sample_texts(column)
    if not texts:
        return _UNDECIDED
    if count_of(name, column):
        return _DATA
    # Dates, codes and file names are each different, but are written alike.
    alike = [_character_pattern(text) == _character_pattern(name) for text in texts]
    if sum(map(str.isdigit, name)) > 1 and np.mean(alike) > 0.1:
        return _DATA
    # The column repeats a few categories, and the first cell is none of them.
    if len(set(texts)) <= len(texts) / 4:
        return _HEADER
    words = np.median([len(text.split()) for text in texts])
    is_sentence = min(words, len(name.split())) >= _SENTENCE_WORDS and not name.endswith("?")
    return _DATA if is_sentence else _UNDECIDED


def _character_pattern(text: str) -> str:
    """The text with every letter as "a" and every digit as "9".

    >>> _character_pattern("P-0042")
    'a-9999'
    """
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", text))


def find_units_row(body: pa.Table) -> ExtraRow | None:
    """The first row, if it says what the columns are measured in."""
    if body.num_rows < 2:
        return None
    texts = row_texts(body, 0)
    # "1" is the unit of a quantity without dimension.
    if any(is_number(text) and text != "1" for text in texts):
        return None
    words = [
        (text, column)
        for text, column in zip(texts, body[1:].columns, strict=True)
        if not is_blank(text) and text != "1"
    ]
    if not words or any(count_of(text, column) for text, column in words):
        return None
    is_unit = [bool(_BRACKETED.fullmatch(text) or _UNIT.fullmatch(text)) for text, _ in words]
    is_above_numbers = [holds_numbers(column) for _, column in words]
    units_above_numbers = np.count_nonzero(np.logical_and(is_unit, is_above_numbers))
    if units_above_numbers >= 2 or (units_above_numbers and all(is_unit)):
        return ExtraRow(0, "units", is_certain=True)
    all_bracketed = all(_BRACKETED.fullmatch(text) for text, _ in words)
    if units_above_numbers or sum(is_above_numbers) >= 2 or (all_bracketed and body.num_rows > 10):
        return ExtraRow(0, "units or a second header", is_certain=False)
    return None
