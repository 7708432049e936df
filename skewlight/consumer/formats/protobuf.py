"""Open Inference Protocol bodies in protobuf, as Seldon Core 2 writes them to Kafka."""

import struct
from functools import cache
from typing import Any

import numpy as np

from skewlight.consumer.refusals import Refused

_DTYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
_DTYPES |= {
    f"{u}INT{8 * size}": f"<{u.lower() or 'i'}{size}" for u in ("", "U") for size in (1, 2, 4, 8)
}
#: The fields that are read, by number and type. All others are skipped.
_CONTENTS = ("bool", "int32", "int64", "uint32", "uint64", "float", "double", "bytes")
_MESSAGES = {
    "Contents": [(f"of_{kind}", number, kind, True) for number, kind in enumerate(_CONTENTS, 1)],
    "Tensor": [
        ("name", 1, "string", False),
        ("datatype", 2, "string", False),
        ("shape", 3, "int64", True),
        ("contents", 5, "Contents", False),
    ],
    "inputs": [("tensors", 5, "Tensor", True), ("raw", 7, "bytes", True)],
    "outputs": [("tensors", 5, "Tensor", True), ("raw", 6, "bytes", True)],
}


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind, repeated in fields:
            label = field_type.LABEL_REPEATED if repeated else field_type.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file]))


def read_tensors(body: bytes, side: str) -> dict[str, Any]:
    """The JSON form of a request, whose `side` is "inputs", or of a response's "outputs"."""
    from google.protobuf.message import DecodeError

    try:
        message = _classes()[side].FromString(body)
    except DecodeError:
        raise Refused("The body is neither JSON nor Open Inference protobuf.") from None
    if not message.tensors:
        raise Refused("The body is neither JSON nor Open Inference protobuf.")
    tensors = []
    for index, tensor in enumerate(message.tensors):
        if message.raw:
            data = unpack_tensor(message.raw[index], tensor.datatype)
        else:
            data = [value for _, values in tensor.contents.ListFields() for value in values]
            data = [value.decode() if isinstance(value, bytes) else value for value in data]
        tensors.append({"name": tensor.name, "shape": list(tensor.shape), "data": data})
    return {side: tensors}


def unpack_tensor(raw: bytes, datatype: str) -> list[Any]:
    """A tensor's raw little-endian bytes as a flat list."""
    if datatype != "BYTES":
        return list(np.frombuffer(raw, _DTYPES[datatype]).tolist())
    values, at = [], 0
    while at < len(raw):
        (size,) = struct.unpack_from("<I", raw, at)
        values.append(raw[at + 4 : at + 4 + size].decode())
        at += 4 + size
    return values
