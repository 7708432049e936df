"""Preparing a registry's Avro schema, so that no message can hang or crash its reader."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import fastavro
from fastavro import _read_py

from skewlight.consumer.refusals import Refused

_RECORD_TYPES = ("record", "error")


def without_defaults(schema: Any) -> Any:
    """Registries accept a default of the wrong type, and fastavro does not.

    A message is read with the schema that wrote it, so no default is ever needed.
    """
    if isinstance(schema, list):
        return [without_defaults(part) for part in schema]
    if isinstance(schema, dict):
        return {key: without_defaults(part) for key, part in schema.items() if key != "default"}
    return schema


def datum_reader(schema: Any, named: dict[str, Any]) -> Callable[[IO[bytes]], Any]:
    """`schema` is parsed, and `named` holds every named type that it may refer to."""
    for part in _parts(schema, named, set()):
        is_array = isinstance(part, dict) and part["type"] == "array"
        if is_array and _takes_no_bytes(part["items"], named, ()):
            # Ten bytes could stand for billions of such items.
            raise Refused("The Avro schema has an array of items without content.")
    # On a deeply nested message the compiled reader overflows the stack and kills the process,
    # where the one in Python raises RecursionError.
    is_recursive = any(_refers_to_itself(name, named) for name in named)
    read: Any = _read_py.schemaless_reader if is_recursive else fastavro.schemaless_reader
    return lambda datum: read(datum, schema)


def _children(schema: Any) -> list[Any]:
    if isinstance(schema, list):
        return schema
    if not isinstance(schema, dict):
        return []
    if schema["type"] in _RECORD_TYPES:
        return [field["type"] for field in schema["fields"]]
    return [schema[key] for key in ("items", "values") if key in schema]


def _parts(schema: Any, named: dict[str, Any], visited: set[str]) -> Iterator[Any]:
    """Every type within the schema, following each name once."""
    yield schema
    if isinstance(schema, str) and schema in named and schema not in visited:
        visited.add(schema)
        yield from _parts(named[schema], named, visited)
    for child in _children(schema):
        yield from _parts(child, named, visited)


def _refers_to_itself(name: str, named: dict[str, Any]) -> bool:
    return name in _parts(named[name], named, set())


def _takes_no_bytes(schema: Any, named: dict[str, Any], outer: tuple[str, ...]) -> bool:
    if isinstance(schema, str) and schema in named:
        return schema in outer or _takes_no_bytes(named[schema], named, (*outer, schema))
    if not isinstance(schema, dict):
        return bool(schema == "null")
    if schema["type"] in _RECORD_TYPES:
        return all(_takes_no_bytes(child, named, outer) for child in _children(schema))
    return bool(schema["type"] == "null" or (schema["type"] == "fixed" and schema["size"] <= 0))
