"""Reading one amount that was written for people, such as "98,765.43" or "98.765,43 €"."""

import re

#: Digits with their marks, perhaps with a sign and a currency's symbol.
_AMOUNT = re.compile(
    r"\s*([-+\u2212]?)\s*[$£¥\u20a0-\u20cf]?\s*([-+\u2212]?)([\d.,'\u2019\s]*\d)\s*[$£¥\u20a0-\u20cf]?\s*"
)
#: The last group has three digits. Earlier ones may have two, as in India.
_SPELLINGS = {
    ".": re.compile(r"(\d+|[1-9]\d{0,2}(?:[,'\u2019\s]\d{2,3})*[,'\u2019\s]\d{3})(?:\.(\d+))?"),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(?:[.'\u2019\s]\d{3})+)(?:,(\d+))?"),
}
_LONGEST_AMOUNT_CHARACTERS = 40


def read_amount(text: str) -> float | None:
    """The number, or None if the text is no amount. Where both fit, a point marks the decimals.

    >>> [read_amount(text) for text in ("98,765.43", "98.765,43 €", "-$1,234", "12,5", "1 234")]
    [98765.43, 98765.43, -1234.0, 12.5, 1234.0]
    >>> [read_amount(text) for text in ("2026-03-01", "1,2,3", "10.0.0.1", "A7")]
    [None, None, None, None]
    """
    amount = len(text) <= _LONGEST_AMOUNT_CHARACTERS and _AMOUNT.fullmatch(text)
    if not amount:
        return None
    for spelling in _SPELLINGS.values():
        if parts := spelling.fullmatch(amount[3]):
            whole = re.sub(r"\D", "", parts[1])
            number = float(f"{whole}.{parts[2] or 0}")
            return number if amount[1] + amount[2] in ("", "+") else -number
    return None
