"""Decodes Open Inference Protocol bodies in protobuf, as Seldon Core 2 writes them to Kafka.

The few message types that are needed are declared here, so no generated code is required.
"""

import struct
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from skewlight.consumer.refusals import Refused

#: The numpy type for each of the protocol's data types. Raw tensors are little-endian.
_DTYPES = {
    "BOOL": "?",
    "FP16": "<f2",
    "FP32": "<f4",
    "FP64": "<f8",
    "INT8": "<i1",
    "INT16": "<i2",
    "INT32": "<i4",
    "INT64": "<i8",
    "UINT8": "<u1",
    "UINT16": "<u2",
    "UINT32": "<u4",
    "UINT64": "<u8",
}
#: In a raw tensor of type BYTES, each element follows its length, which takes this many bytes.
_LENGTH_BYTES = 4


class _Field(NamedTuple):
    name: str
    number: int
    type_name: str
    repeated: bool = False


#: The types of the fields of the protocol's InferTensorContents, in the order of their numbers.
_CONTENT_TYPES = ("bool", "int32", "int64", "uint32", "uint64", "float", "double", "bytes")
#: The fields that are read of each message. The decoder skips all others. "inputs" stands for the
#: protocol's ModelInferRequest, and "outputs" for its ModelInferResponse.
_MESSAGES = {
    "Contents": [
        _Field(f"of_{type_name}", number, type_name, repeated=True)
        for number, type_name in enumerate(_CONTENT_TYPES, 1)
    ],
    "Tensor": [
        _Field("name", 1, "string"),
        _Field("datatype", 2, "string"),
        _Field("shape", 3, "int64", repeated=True),
        _Field("contents", 5, "Contents"),
    ],
    "inputs": [
        _Field("tensors", 5, "Tensor", repeated=True),
        _Field("raw", 7, "bytes", repeated=True),
    ],
    "outputs": [
        _Field("tensors", 5, "Tensor", repeated=True),
        _Field("raw", 6, "bytes", repeated=True),
    ],
}


@cache
def _message_classes() -> dict[str, Any]:
    """Build the classes on first use, so that only those who need protobuf import it."""
    from google.protobuf import descriptor_pb2, message_factory

    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, type_name, repeated in fields:
            label = field_type.LABEL_REPEATED if repeated else field_type.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if type_name in _MESSAGES:
                field.type = field_type.TYPE_MESSAGE
                field.type_name = f".{type_name}"
            else:
                field.type = getattr(field_type, f"TYPE_{type_name.upper()}")
    return dict(message_factory.GetMessages([file]))


def read_tensors(body: bytes, side: str) -> dict[str, Any]:
    """The JSON form of a body. `side` is "inputs" for a request and "outputs" for a response."""
    from google.protobuf.message import DecodeError

    try:
        message = _message_classes()[side].FromString(body)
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
    values = []
    offset = 0
    while offset < len(raw):
        (size,) = struct.unpack_from("<I", raw, offset)
        offset += _LENGTH_BYTES
        values.append(raw[offset : offset + size].decode())
        offset += size
    return values
