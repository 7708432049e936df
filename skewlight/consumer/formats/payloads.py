"""Decodes the bytes of a logged request or response into the form that JSON would give.

A body may be JSON, JSON Lines, CSV, LIBSVM, NPY, protobuf, or JSON followed by binary tensors.
Loggers often drop the content type, so the encoding is mostly recognised from the bytes.
"""

import csv
import io
import json
import math
import re
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.formats.protobuf import read_tensors, unpack_tensor
from skewlight.consumer.formats.tensors import check_row_count
from skewlight.consumer.refusals import Refused
from skewlight.schema.json_text import parse_json

#: What stands for a body without content, as a health check has.
EMPTY = ""
#: The key under which LIBSVM rows wait until the model's features are known.
LIBSVM = "libsvm"

_NPY_MAGIC = b"\x93NUMPY"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_LIBSVM_LINE = re.compile(r"([-+.\d]+\s+)?\d+:[-+.\de]+(\s+\d+:[-+.\de]+)*")
#: Text does not hold these bytes, so a body that does is binary.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def read_payload(payload: bytes | str, side: str, content_type: str = "") -> Any:
    """Decode one body. `side` is "request" or "response"."""
    content = payload.encode() if isinstance(payload, str) else payload
    content = content.removeprefix(_BYTE_ORDER_MARK)
    tensors_key = "inputs" if side == "request" else "outputs"
    first_byte = content.lstrip()[:1]
    if not first_byte:
        return EMPTY
    if content.startswith(_NPY_MAGIC):
        return _from_npy(content)
    try:
        body = parse_json(content)
        return EMPTY if body is None else body
    except (msgspec.DecodeError, UnicodeDecodeError):
        if first_byte == b"{" and b'"binary_data_size"' in content:
            return _with_binary_tensors(content, tensors_key)
        if "protobuf" in content_type or _CONTROL_BYTE.search(content):
            return read_tensors(content, tensors_key)
    lines = content.strip().splitlines()
    # Refuse a huge body before parsing it. One of the lines may be a header.
    check_row_count(max(len(lines) - 1, 1))
    if first_byte in (b"{", b"["):
        return [parse_json(line) for line in lines if line.strip()]
    text = content.decode()
    if "libsvm" in content_type or (not content_type and _LIBSVM_LINE.fullmatch(text.strip())):
        return {LIBSVM: text.strip().splitlines()}
    rows = csv.reader(io.StringIO(text, newline=""))
    return [[cell.strip() or None for cell in row] for row in rows if not _is_blank(row)]


def _is_blank(row: list[str]) -> bool:
    """Whether a CSV line is blank. A line of empty cells is not: its values are all missing."""
    return not row or (len(row) == 1 and row[0].isspace())


def _from_npy(content: bytes) -> Any:
    file = io.BytesIO(content)
    if np.lib.format.read_magic(file) != (1, 0):
        raise Refused("Only version 1.0 of the NPY format is read.")
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    # A header of a few bytes could otherwise ask for any amount of memory.
    if not 0 < math.prod(shape) * dtype.itemsize <= len(content) or dtype.hasobject:
        raise Refused("The NPY array is empty, cut short, or holds pickled objects.")
    array = np.load(io.BytesIO(content), allow_pickle=False)
    return (array.astype(str) if dtype.kind == "S" else array).tolist()


def _with_binary_tensors(content: bytes, tensors_key: str) -> Any:
    """Open Inference's binary extension: the tensors' bytes follow the JSON, in its order."""
    # Loggers drop the header that gives the JSON's length. In Latin-1 a character is a byte.
    _, offset = json.JSONDecoder().raw_decode(content.decode("latin-1"))
    body = parse_json(content[:offset])
    for tensor in body[tensors_key]:
        parameters = tensor.get("parameters") or {}
        size = parameters.get("binary_data_size")
        if size:
            tensor["data"] = unpack_tensor(content[offset : offset + size], tensor["datatype"])
            offset += size
    if offset != len(content):
        raise Refused("The binary tensors do not have the sizes that the JSON gives.")
    return body
