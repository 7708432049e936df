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


def as_number_text(cells: pa.Array, name: str, comma_is_decimal: bool) -> pa.Array:
    """Respell the text of column `name` so that it casts to floats.

    `comma_is_decimal` decides a column whose commas could mark decimals or thousands.

    >>> as_number_text(pa.array(["1.234,5", "N/A"]), "amount", False).to_pylist()
    ['1234.5', None]
    """
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    text = pc.if_else(pc.is_in(text, pa.array(NULL_WORDS, text.type)), None, text)
    if all_match(text, _PLAIN):
        return text
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in [("^true$", "1"), ("^false$", "0"), ("^\u2212", "-")]:
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = pc.replace_substring_regex(text, _THOUSANDS_SPACE, r"\1\2")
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
