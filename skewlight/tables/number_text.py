"""Reading numbers that are written as text, such as 1,234.5 or 1.234,5 or 1 234.

One spelling must fit the whole column. A column that could be read in two ways is refused.
"""

import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.errors import SkewlightError

#: What stands for a missing value, in lower case.
NULL_WORDS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "?"]
#: What Arrow casts to a float as it is.
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
#: Such as 1,234,567.8
_THOUSANDS_COMMAS = r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
#: Such as 1.234.567,8
_DECIMAL_COMMA = r"^[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?(e[-+]?\d+)?$"
#: A space or an apostrophe before a group of three digits.
_THOUSANDS_SPACE = "(\\d)[ '\u00a0\u202f](\\d{3})"


class NotNumericError(SkewlightError):
    """A column holds text that is no number in any spelling."""


def all_match(cells: pa.Array, pattern: str) -> bool:
    """Whether the regular expression is found in every cell that is not null."""
    return bool(pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


def without_null_words(cells: pa.Array) -> pa.Array:
    """The cells, with null in place of each word that stands for a missing value."""
    is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(NULL_WORDS, cells.type))
    return pc.if_else(is_missing, None, cells)


def looks_numeric(cells: pa.Array) -> pa.Array:
    """A mask of the cells that are a number in some spelling, whatever their neighbours are."""
    text = _normalized(pc.utf8_lower(pc.utf8_trim_whitespace(cells)))
    pattern = f"{_PLAIN}|{_THOUSANDS_COMMAS}|{_DECIMAL_COMMA}"
    has_digit = pc.match_substring_regex(text, r"^[^e]*\d")
    return pc.and_(pc.match_substring_regex(text, pattern), has_digit).fill_null(False)


def _normalized(text: pa.Array) -> pa.Array:
    """Lower-case text in plain characters, without spaces between the thousands."""
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in [("^true$", "1"), ("^false$", "0"), ("^\u2212", "-")]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pc.replace_substring_regex(text, _THOUSANDS_SPACE, r"\1\2")


def as_number_text(cells: pa.Array, name: str, comma_is_decimal: bool) -> pa.Array:
    """Respell the text of column `name` so that it casts to floats.

    `comma_is_decimal` decides a column whose commas could mark decimals or thousands.

    >>> as_number_text(pa.array(["1.234,5", "N/A"]), "amount", False).to_pylist()
    ['1234.5', None]
    """
    text = without_null_words(pc.utf8_lower(pc.utf8_trim_whitespace(cells)))
    if all_match(text, _PLAIN):
        return text
    text = _normalized(text)
    fits_thousands = all_match(text, f"{_PLAIN}|{_THOUSANDS_COMMAS}")
    fits_decimal = all_match(text, _DECIMAL_COMMA)
    with_comma = text.filter(pc.match_substring(text, ","))
    if fits_thousands and fits_decimal and len(with_comma) and not comma_is_decimal:
        raise SkewlightError(
            f"Column {name!r} holds {with_comma[0].as_py()!r}, where the comma could mark "
            "decimals or thousands. Save it without thousands separators, or with a decimal point."
        )
    if fits_decimal:
        return pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    if fits_thousands:
        return pc.replace_substring(text, ",", "")
    row = pc.index(pc.match_substring_regex(text, _PLAIN), False).as_py()
    raise NotNumericError(
        f"Column {name!r} must hold numbers, but row {row + 1} holds {cells[row].as_py()!r}."
    )
