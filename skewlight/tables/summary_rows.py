"""Finding the totals, averages and notes that reports add to a table.

A row is left out only when it cannot be data: it has a label such as "Total" and its numbers add
up, or it has words where numbers belong. With weaker evidence the file is refused, and the user is
asked to delete or move the row.
"""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.errors import quoted
from skewlight.tables.cell_kinds import (
    count_of,
    holds_numbers,
    is_blank,
    is_number,
    is_word,
    rough_numbers,
    row_texts,
)

log = logging.getLogger(__name__)

_TOTAL = (
    r"(\S+ ){0,2}(sub-?)?totals?( general| général| \(.*\))?|sums?|totale|totaal|totalt|summe"
    r"|gesamt(summe|ergebnis)?|zwischensumme|somme|summa|suma|razem|итого|всего|合计|总计|合計|Σ"
)
_AVERAGE = r"(\S+ )?(averages?|avg\.?|means?)|overall|mittelwert|durchschnitt|moyenne|promedio|平均"
#: These are also common values, so they count only beside a total or an average.
_STATISTIC = r"all|count|n|min(imum)?|max(imum)?|median|std\.?( ?dev\.?)?|stdev|sd|variance"
_LABEL = re.compile(
    rf"[*= ]*((?P<total>{_TOTAL})|(?P<average>{_AVERAGE})|(?P<statistic>{_STATISTIC}))[*=: ]*",
    re.IGNORECASE,
)
#: How the notes under a report begin, such as "Source:", "Exported on" or "(30 rows)".
_NOTE = re.compile(
    r"(sources?|notes?|totals?|rows?|records?|count)\b[^:]{0,20}:|[#*©]+ |[-=_*]{3}|end of \w"
    r"|(report )?(generated|exported|created|printed|downloaded|prepared)( on| at| by| from|:| \d)"
    r"|(total:? )?\(?[\d,.]+ (rows?|records?|row\(s\))( \w+)?\)?\.?$"
    r"|page \d|copyright |confidential|```$",
    re.IGNORECASE,
)
#: A footer is looked for in this many last rows.
_MOST_FOOTER_ROWS = 12
#: Only this many columns of numbers are added up, which bounds the time for a wide table.
_COLUMNS_TO_ADD_UP = 12
#: The label of a subtotal is looked for in this many first columns.
_LABEL_COLUMNS = 3
#: With this many rows, a value that only the last row has is out of the ordinary.
_MANY_ROWS = 20
#: This many digits seldom match a sum or a mean by chance.
_UNLIKELY_DIGITS = 4
#: This many digits practically never match by chance.
_CONCLUSIVE_DIGITS = 9


@dataclass(frozen=True)
class ExtraRow:
    """A row that is not data, or that may not be."""

    index: int
    #: What the row seems to hold, in the words of a message, such as "totals".
    holds: str
    #: A certain row is left out. An uncertain one makes the file be refused.
    is_certain: bool


class _RowLabel(NamedTuple):
    """A word such as "Total" in a row."""

    column: int
    #: The name of the group in `_LABEL`: "total", "average" or "statistic".
    kind: str


@dataclass(frozen=True)
class _ArithmeticMatch:
    """How many significant digits of a row agree with the other rows' sums, and with their means.

    Both are zero unless most of the row's numbers agree with one or the other.
    """

    sum_digits: int = 0
    mean_digits: int = 0
    #: Whether one of the row's numbers is larger in size than all the others in its column.
    is_beyond_range: bool = False


def is_footer_text(text: str) -> bool:
    """Whether a line that is too short to be a row starts as a footer does."""
    return bool(_LABEL.fullmatch(text) or _NOTE.match(text))


def leave_out(table: pa.Table, extras: Iterable[ExtraRow], place: Callable[[int], str]) -> pa.Table:
    """The table without these rows. If one of them is uncertain, a `ValueError` is raised.

    `place` names where a row is in the file, such as "line 9".
    """
    extras = sorted(extras, key=lambda extra: (extra.is_certain, extra.index))
    kept = np.ones(table.num_rows, bool)
    for extra in extras:
        cells = quoted([text[:40] for text in row_texts(table, extra.index) if text], 4)
        if not extra.is_certain:
            raise ValueError(
                f"{place(extra.index)} ({cells}) looks like {extra.holds}, not like data. "
                "Delete it, or if it is data, move it among the other rows."
            )
        log.warning("Left out %s (%s), which holds %s.", place(extra.index), cells, extra.holds)
        kept[extra.index] = False
    return table.filter(kept) if extras else table


def without_summary_rows(table: pa.Table) -> pa.Table:
    """Leave out the totals and notes of a file that has rows rather than lines, such as Parquet."""
    return leave_out(table, find_summary_rows(table), lambda row: f"row {row + 1}")


def find_summary_rows(table: pa.Table) -> list[ExtraRow]:
    """Totals, averages and notes under the data, and the first subtotal among them."""
    table = table.select([index for index, column in enumerate(table.columns) if _is_plain(column)])
    if table.num_rows < 2 or not table.num_columns:
        return []
    footer = _find_footer(table)
    data_rows = table.num_rows - len(footer)
    subtotals = _find_subtotal(table[:data_rows])
    return subtotals + footer


def _is_plain(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return bool(is_text or pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _find_footer(table: pa.Table) -> list[ExtraRow]:
    """The longest run of last rows of which none is data."""
    earliest = max(1, table.num_rows - _MOST_FOOTER_ROWS)
    first = table.num_rows
    while first > earliest and _has_footer_sign(table, first - 1):
        first -= 1
    # A total without any label shows only in the arithmetic, so one row more is tried.
    for start in range(max(first - 1, 1), table.num_rows):
        footer: list[ExtraRow] = []
        rows = range(start, table.num_rows)
        labels = [_find_label(row_texts(table, row)) for row in rows]
        has_total_or_average = any(label and label.kind != "statistic" for label in labels)
        for row in rows:
            extra = _judge_row(table, start, row, has_total_or_average)
            if extra is None:
                break
            footer.append(extra)
        else:
            return footer
    return []


def _has_footer_sign(table: pa.Table, row: int) -> bool:
    texts = row_texts(table, row)
    return _find_label(texts) is not None or _find_note(texts) is not None


def _find_label(texts: list[str]) -> _RowLabel | None:
    for column, text in enumerate(texts):
        match = _LABEL.fullmatch(text) if is_word(text) else None
        if match:
            return _RowLabel(column, next(kind for kind, word in match.groupdict().items() if word))
    return None


def _find_note(texts: list[str]) -> int | None:
    """The column of a row's only cell, if that holds words."""
    filled = [column for column, text in enumerate(texts) if text]
    is_note = len(filled) == 1 and len(texts) > 1 and is_word(texts[filled[0]])
    return filled[0] if is_note else None


def _judge_row(
    table: pa.Table, data_rows: int, row: int, has_total_or_average: bool
) -> ExtraRow | None:
    """What a row is, given that the first `data_rows` rows are data. None means that it is data.

    `has_total_or_average` says whether any row of the footer has such a label.
    """
    texts = row_texts(table, row)
    data = table[:data_rows]
    label = _find_label(texts)
    if label and not count_of(texts[label.column], data.column(label.column)):
        return _judge_labelled_row(table, data_rows, row, label, has_total_or_average)
    note_column = _find_note(texts)
    if note_column is not None:
        return _judge_note(data, row, texts[note_column], note_column)
    agreement = _compare_with_others(table, slice(0, data_rows), row)
    if data_rows >= 3 and agreement.sum_digits >= _UNLIKELY_DIGITS:
        return ExtraRow(row, "totals", agreement.sum_digits >= _CONCLUSIVE_DIGITS)
    if data_rows >= 3 and agreement.mean_digits >= _CONCLUSIVE_DIGITS:
        return ExtraRow(row, "averages", is_certain=False)
    return None


def _judge_labelled_row(
    table: pa.Table, data_rows: int, row: int, label: _RowLabel, has_total_or_average: bool
) -> ExtraRow | None:
    """Weigh the evidence on a row whose label does not occur among the data."""
    column, kind = label
    holds = {"total": "totals", "average": "averages", "statistic": "statistics"}[kind]
    data = table[:data_rows]
    texts = row_texts(table, row)
    agreement = _compare_with_others(table, slice(0, data_rows), row)
    digits = agreement.sum_digits + agreement.mean_digits
    if data_rows >= 2 and digits >= _UNLIKELY_DIGITS:
        return ExtraRow(row, holds, is_certain=True)
    if kind == "statistic" and not has_total_or_average:
        return None
    if holds_numbers(data.column(column)):
        return ExtraRow(row, holds, is_certain=True)
    if kind == "statistic":
        return ExtraRow(row, holds, is_certain=False)
    has_new_gaps = any(
        is_blank(text) and not cells.null_count
        for text, cells in zip(texts, data.columns, strict=True)
    )
    is_large_total = kind == "total" and agreement.is_beyond_range
    # Among a few rows, one or two digits often agree by chance.
    agrees = digits > 2 or (digits > 0 and data_rows >= 5)
    if agrees or has_new_gaps or is_large_total or data_rows >= _MANY_ROWS:
        return ExtraRow(row, holds, is_certain=agrees and has_new_gaps)
    return None


def _judge_note(data: pa.Table, row: int, text: str, column: int) -> ExtraRow | None:
    """Weigh the evidence on a row whose only filled cell holds words."""
    if count_of(text, data.column(column)):
        return None
    if holds_numbers(data.column(column)):
        is_prose = " " in text and not text[0].isdigit()
        return ExtraRow(row, "a note", is_certain=True) if is_prose or _NOTE.match(text) else None
    full_columns = sum(
        not cells.null_count for index, cells in enumerate(data.columns) if index != column
    )
    if full_columns and _NOTE.match(text):
        return ExtraRow(row, "a note", is_certain=full_columns > 1)
    if full_columns > 1 and " " in text and data.num_rows >= _MANY_ROWS:
        return ExtraRow(row, "a note", is_certain=False)
    return None


def _find_subtotal(data: pa.Table) -> list[ExtraRow]:
    """The first row that is labelled as a total and adds up the rows above it or below it."""
    for column in data.columns[:_LABEL_COLUMNS]:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            continue
        labelled = pc.match_substring_regex(
            column.cast(pa.large_string()), rf"^ *({_TOTAL})[: ]*$", ignore_case=True
        )
        row = pc.index(labelled, True).as_py()
        if row < 0:
            continue
        others = slice(0, row) if row else slice(1, None)
        if _compare_with_others(data, others, row).sum_digits >= (
            _UNLIKELY_DIGITS if row == 1 else 2
        ):
            holds = "a subtotal" if row else "totals"
            return [ExtraRow(row, holds, is_certain=False)]
    return []


def _compare_with_others(table: pa.Table, others: slice, row: int) -> _ArithmeticMatch:
    """Compare a row's numbers with the sums and the means of the rows in `others`."""
    texts = row_texts(table, row)
    columns = [column for column, text in enumerate(texts) if is_number(text)]
    sum_digits = 0
    mean_digits = 0
    disagreements = 0
    is_beyond_range = False
    for column in columns[:_COLUMNS_TO_ADD_UP]:
        numbers = rough_numbers(table.column(column))
        value = numbers[row]
        values = numbers[others][np.isfinite(numbers[others])]
        # A column of equal values, or with one value that is not zero, agrees by itself.
        if not np.isfinite(value) or np.count_nonzero(values) < 2 or (values == value).all():
            continue
        is_beyond_range |= bool(abs(value) > np.abs(values).max())
        as_sum = _matching_digits(value, values.sum())
        as_mean = _matching_digits(value, values.mean())
        if not as_sum and not as_mean:
            disagreements += 1
        elif (values == value).any():
            continue  # Any row might hold this value, so the agreement says nothing.
        elif as_sum:
            sum_digits += as_sum
        else:
            mean_digits += as_mean - 1  # Many rows share their first digit with the mean.
    if disagreements * 2 > min(len(columns), _COLUMNS_TO_ADD_UP):
        return _ArithmeticMatch(is_beyond_range=is_beyond_range)
    return _ArithmeticMatch(sum_digits, mean_digits, is_beyond_range)


def _matching_digits(shown: float, exact: float) -> int:
    """The number of significant digits of `shown` if it is `exact` rounded, and otherwise zero.

    >>> _matching_digits(123.5, 123.46), _matching_digits(123.5, 124)
    (4, 0)
    """
    decimals = np.format_float_positional(shown, precision=9, trim="-").partition(".")[2]
    rounding = max(10.0 ** -len(decimals) / 2, abs(shown) * 1e-9)
    if abs(shown - exact) > rounding * 1.001:
        return 0
    return max(1, int(np.log10(max(abs(shown), rounding) / (2 * rounding))) + 1)
