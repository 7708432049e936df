"""Parsing JSON as model servers write it, which is not always valid JSON."""

import re
from typing import Any

import msgspec

#: Strings are matched too, so that the letters NaN inside a string are left alone.
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|\bNaN\b', re.DOTALL)


def nan_as_null(text: bytes) -> bytes:
    """Replace each bare NaN, which Python and TF Serving write for a missing number, by null.

    >>> nan_as_null(b'[NaN, "NaN"]')
    b'[null, "NaN"]'
    """
    if b"NaN" not in text:
        return text
    return _STRING_OR_NAN.sub(lambda match: match[1] or b"null", text)


def parse_json(text: str | bytes) -> Any:
    """Parse JSON that may hold NaN. Any failure is raised as `msgspec.DecodeError`."""
    try:
        return msgspec.json.decode(nan_as_null(text.encode() if isinstance(text, str) else text))
    except RecursionError as error:
        raise msgspec.DecodeError("the JSON is nested too deeply") from error
