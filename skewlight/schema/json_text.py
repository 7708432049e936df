"""JSON as model servers write it."""

import re
from typing import Any

import msgspec

_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|\bNaN\b', re.DOTALL)


def nan_as_null(text: bytes) -> bytes:
    """Python and TF Serving write a missing number as a bare NaN, which is not JSON."""
    return _STRING_OR_NAN.sub(lambda match: match[1] or b"null", text) if b"NaN" in text else text


def parse_json(text: str | bytes) -> Any:
    try:
        return msgspec.json.decode(nan_as_null(text.encode() if isinstance(text, str) else text))
    except RecursionError as error:
        raise msgspec.DecodeError("the JSON is nested too deeply") from error
