"""Finding the totals, averages and notes that reports add to a table.

A row is left out only when it cannot be data: a label and the arithmetic agree, or its words stand
where numbers belong. Where there is a single sign, the reader is asked.
"""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.base import quoted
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
_NOTE = re.compile(
    r"(sources?|notes?|totals?|rows?|records?|count)\b[^:]{0,20}:|[#*©]+ |[-=_*]{3}|end of \w"
    r"|(report )?(generated|exported|created|printed|downloaded|prepared)( on| at| by| from|:| \d)"
    r"|(total:? )?\(?[\d,.]+ (rows?|records?|row\(s\))( \w+)?\)?\.?$"
    r"|page \d|copyright |confidential|```$",
    re.IGNORECASE,
)
_MOST_FOOTER_ROWS = 12
_COLUMNS_TO_ADD_UP = 12
_LABEL_COLUMNS = 3
#: With this many rows, a value that only the last row has is out of the ordinary.
_MANY_ROWS = 20
#: Matching digits that chance seldom gives, and that it never gives.
_UNLIKELY_DIGITS = 4
_CONCLUSIVE_DIGITS = 9


@dataclass(frozen=True)
class ExtraRow:
    """A row that is no data, or may be none."""

    index: int
    holds: str
    is_certain: bool


@dataclass(frozen=True)
class _Agreement:
    """How many significant digits of a row agree with the other rows' sums, and with their means.

    Both are zero unless most of the row's numbers agree with one or the other.
    """

    sum_digits: int = 0
    mean_digits: int = 0
    is_beyond_range: bool = False


def is_footer_text(text: str) -> bool:
    """Whether a line that is too short to be a row starts as a footer does."""
    return bool(_LABEL.fullmatch(text) or _NOTE.match(text))


def leave_out(table: pa.Table, extras: Iterable[ExtraRow], place: Callable[[int], str]) -> pa.Table:
    """The table without these rows. `place` names where a row is in the file, such as "line 9"."""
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
    """For a file that has rows rather than lines, such as Parquet."""
    return leave_out(table, find_summary_rows(table), lambda row: f"row {row + 1}")


def find_summary_rows(table: pa.Table) -> list[ExtraRow]:
    """Totals, averages and notes under the data, and the first subtotal among them."""
    table = table.select([j for j, column in enumerate(table.columns) if _is_plain(column)])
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
    first = table.num_rows
    while first > max(1, table.num_rows - _MOST_FOOTER_ROWS) and _has_footer_sign(table, first - 1):
        first -= 1
    # A total without any label shows only in the arithmetic, so one row more is tried.
    for start in range(max(first - 1, 1), table.num_rows):
        footer: list[ExtraRow] = []
        rows = range(start, table.num_rows)
        labels = [_find_label(row_texts(table, row)) for row in rows]
        has_company = any(label and label[1] != "statistic" for label in labels)
        for row in rows:
            extra = _judge_row(table, start, row, has_company)
            if extra is None:
                break
            footer.append(extra)
        else:
            return footer
    return []


def _has_footer_sign(table: pa.Table, row: int) -> bool:
    texts = row_texts(table, row)
    return _find_label(texts) is not None or _find_note(texts) is not None


def _find_label(texts: list[str]) -> tuple[int, str] | None:
    """The column of a row's label, and whether it names a total, an average or a statistic."""
    for column, text in enumerate(texts):
        if is_word(text):
            match = _LABEL.fullmatch(text)
            if match:
                return column, next(kind for kind, word in match.groupdict().items() if word)
    return None


def _find_note(texts: list[str]) -> int | None:
    """The column of a row's only cell, if that holds words."""
    filled = [column for column, text in enumerate(texts) if text]
    is_note = len(filled) == 1 and len(texts) > 1 and is_word(texts[filled[0]])
    return filled[0] if is_note else None


def _judge_row(table: pa.Table, data_rows: int, row: int, has_company: bool) -> ExtraRow | None:
    """What a row is, if the data are the first `data_rows`. None stands for data."""
    texts = row_texts(table, row)
    data = table[:data_rows]
    label = _find_label(texts)
    if label and not count_of(texts[label[0]], data.column(label[0])):
        return _judge_labelled_row(table, data_rows, row, *label, has_company)
    note_column = _find_note(texts)
    if note_column is not None:
        return _judge_note(data, row, texts[note_column], note_column)
    agreement = _compare(table, slice(0, data_rows), row)
    if data_rows >= 3 and agreement.sum_digits >= _UNLIKELY_DIGITS:
        return ExtraRow(row, "totals", agreement.sum_digits >= _CONCLUSIVE_DIGITS)
    if data_rows >= 3 and agreement.mean_digits >= _CONCLUSIVE_DIGITS:
        return ExtraRow(row, "averages", is_certain=False)
    return None


def _judge_labelled_row(
    table: pa.Table, data_rows: int, row: int, column: int, kind: str, has_company: bool
) -> ExtraRow | None:
    holds = {"total": "totals", "average": "averages", "statistic": "statistics"}[kind]
    data = table[:data_rows]
    texts = row_texts(table, row)
    agreement = _compare(table, slice(0, data_rows), row)
    digits = agreement.sum_digits + agreement.mean_digits
    if data_rows >= 2 and digits >= _UNLIKELY_DIGITS:
        return ExtraRow(row, holds, is_certain=True)
    if kind == "statistic" and not has_company:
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
    if count_of(text, data.column(column)):
        return None
    if holds_numbers(data.column(column)):
        is_prose = " " in text and not text[0].isdigit()
        return ExtraRow(row, "a note", is_certain=True) if is_prose or _NOTE.match(text) else None
    full_columns = sum(not cells.null_count for j, cells in enumerate(data.columns) if j != column)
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
        if _compare(data, others, row).sum_digits >= (_UNLIKELY_DIGITS if row == 1 else 2):
            holds = "a subtotal" if row else "totals"
            return [ExtraRow(row, holds, is_certain=False)]
    return []


def _compare(table: pa.Table, others: slice, row: int) -> _Agreement:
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
        return _Agreement(is_beyond_range=is_beyond_range)
    return _Agreement(sum_digits, mean_digits, is_beyond_range)


def _matching_digits(shown: float, exact: float) -> int:
    """The number of significant digits of `shown` if it is `exact` rounded, and otherwise zero."""
    decimals = np.format_float_positional(shown, precision=9, trim="-").partition(".")[2]
    rounding = max(10.0 ** -len(decimals) / 2, abs(shown) * 1e-9)
    if abs(shown - exact) > rounding * 1.001:
        return 0
    return max(1, int(np.log10(max(abs(shown), rounding) / (2 * rounding))) + 1)
