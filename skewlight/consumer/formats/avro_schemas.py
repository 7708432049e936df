"""Checks and prepares an Avro schema, so that no message can hang or crash its reader."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import fastavro
from fastavro import _read_py

from skewlight.consumer.refusals import Refused

_RECORD_TYPES = ("record", "error")


def without_defaults(schema: Any) -> Any:
    """Remove the default values from a schema.

    Registries accept a default of the wrong type, but fastavro does not. A message is read with the
    schema that wrote it, so no default is ever needed.
    """
    if isinstance(schema, list):
        return [without_defaults(part) for part in schema]
    if isinstance(schema, dict):
        return {key: without_defaults(part) for key, part in schema.items() if key != "default"}
    return schema


def datum_reader(schema: Any, named_types: dict[str, Any]) -> Callable[[IO[bytes]], Any]:
    """A function that decodes one message. Raises Refused for a schema that is unsafe to read.

    `schema` is already parsed, and `named_types` holds every named type that it may refer to.
    """
    for part in _walk_types(schema, named_types, set()):
        is_array = isinstance(part, dict) and part["type"] == "array"
        if is_array and _takes_no_bytes(part["items"], named_types, ()):
            # Ten bytes could stand for billions of such items.
            raise Refused("The Avro schema has an array of items without content.")
    # On a deeply nested message the compiled reader overflows the stack and kills the process,
    # where the one in Python raises RecursionError.
    is_recursive = any(_refers_to_itself(name, named_types) for name in named_types)
    read: Any = _read_py.schemaless_reader if is_recursive else fastavro.schemaless_reader
    return lambda datum: read(datum, schema)


def _children(schema: Any) -> list[Any]:
    """The types directly inside a union, a record, an array or a map."""
    if isinstance(schema, list):
        return schema
    if not isinstance(schema, dict):
        return []
    if schema["type"] in _RECORD_TYPES:
        return [field["type"] for field in schema["fields"]]
    return [schema[key] for key in ("items", "values") if key in schema]


def _walk_types(schema: Any, named_types: dict[str, Any], visited: set[str]) -> Iterator[Any]:
    """Every type within the schema, following each name once."""
    yield schema
    if isinstance(schema, str) and schema in named_types and schema not in visited:
        visited.add(schema)
        yield from _walk_types(named_types[schema], named_types, visited)
    for child in _children(schema):
        yield from _walk_types(child, named_types, visited)


def _refers_to_itself(name: str, named_types: dict[str, Any]) -> bool:
    return name in _walk_types(named_types[name], named_types, set())


def _takes_no_bytes(
    schema: Any, named_types: dict[str, Any], enclosing_names: tuple[str, ...]
) -> bool:
    """Whether a value of this type is written as zero bytes, as null and an empty record are."""
    if isinstance(schema, str) and schema in named_types:
        return schema in enclosing_names or _takes_no_bytes(
            named_types[schema], named_types, (*enclosing_names, schema)
        )
    if not isinstance(schema, dict):
        return bool(schema == "null")
    if schema["type"] in _RECORD_TYPES:
        return all(
            _takes_no_bytes(child, named_types, enclosing_names) for child in _children(schema)
        )
    return bool(schema["type"] == "null" or (schema["type"] == "fixed" and schema["size"] <= 0))
