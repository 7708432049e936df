"""Splits a response into one answer for each instance of its request.

In this module `count` is the number of those instances.
"""

import re
from typing import Any

from skewlight.consumer.class_labels import as_number
from skewlight.consumer.formats import answer_parts
from skewlight.consumer.formats.class_names import (
    class_of_output,
    classes_mentioned,
    find_class,
    may_mean_another_class,
)
from skewlight.consumer.formats.payloads import EMPTY
from skewlight.consumer.formats.tensors import (
    is_seldon_data,
    is_tensor_list,
    seldon_rows,
    tensor_columns,
    tensor_rows,
)
from skewlight.consumer.refusals import Refused
from skewlight.schema.outputs import Output

#: The default names of an output tensor, which say nothing about what it holds.
_DEFAULT_OUTPUT_NAME = re.compile(r"output[-_]*\d*|predict(_proba)?")
#: The usual keys and parameters of an Open Inference response. Any other could list the classes.
_PLAIN_KEYS = frozenset(("id", "model_name", "model_version", "outputs", "parameters"))
_PLAIN_PARAMETERS = frozenset(("content_type", "headers", "binary_data_size"))
_FINAL_NUMBER = re.compile(r"\d{1,6}$")


def split_response(body: Any, count: int, output: Output) -> list[Any]:
    """Return `count` answers. Each is a value, a list of values, or the outputs by name."""
    if body == EMPTY:
        raise Refused("The response is empty.")
    if isinstance(body, dict):
        return _split_outputs(body, count, output)
    rows = body if isinstance(body, list) else [body]
    if len(rows) == count + 1 and _is_header(rows[0], output):
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    if count == 1:
        return [rows]
    if len(rows) != count:
        raise _count_mismatch(count, len(rows))
    return rows


def only_output_rows(body: Any) -> Any:
    """The rows of a response with only one output, which is unnamed or has a default name.

    It is None for any other response.
    """
    if isinstance(body, float):
        return [body]
    if not isinstance(body, dict):
        return None
    if len(body) == 1 and "predictions" in body:
        return body["predictions"]
    tensors: Any = body.get("outputs")
    if (
        is_tensor_list(tensors)
        and len(tensors) == 1
        and _DEFAULT_OUTPUT_NAME.fullmatch(tensors[0]["name"])
        and _PLAIN_KEYS.issuperset(body)
        and _PLAIN_PARAMETERS.issuperset(body.get("parameters") or ())
        and _PLAIN_PARAMETERS.issuperset(tensors[0].get("parameters") or ())
    ):
        return tensor_rows(tensors[0]["data"], tensors[0]["shape"])
    return None


def holds_answers(body: Any) -> bool:
    """False for what a health check or a request for a model's metadata returns."""
    if not isinstance(body, dict):
        return False
    if is_tensor_list(body.get("outputs")):
        return "data" in body["outputs"][0]
    return is_seldon_data(body.get("data")) or any(map(answer_parts.is_known_name, body))


def _split_outputs(body: dict[str, Any], count: int, output: Output) -> list[Any]:
    """Split a response that is a JSON object, by the layout of the server that wrote it."""
    status = body.get("status")
    if body.get("error") or (isinstance(status, dict) and status.get("status") == "FAILURE"):
        raise Refused("The server answered with an error.")
    if is_seldon_data(body.get("data")):
        rows = split_response(seldon_rows(body["data"]), count, output)
        return _name_seldon_values(rows, body["data"].get("names"), output)
    if is_tensor_list(body.get("outputs")):
        return _split_columns(tensor_columns(body["outputs"]), count)
    if "jsonData" in body:
        return split_response(body["jsonData"], count, output)
    if isinstance(body.get("outputs"), dict):
        return _split_columns(body["outputs"], count)
    if count > 1:
        for name in answer_parts.GENERAL_NAMES:
            if isinstance(body.get(name), dict):
                return _split_outputs(body[name], count, output)
    return _split_columns(body, count)


def _split_columns(columns: dict[str, Any], count: int) -> list[Any]:
    """Split the outputs that have an entry for each instance.

    Any other output describes the response as a whole, and is left out.
    """
    if count == 1:
        return [columns]
    lists = {name: value for name, value in columns.items() if isinstance(value, list)}
    score_counts = [len(lists[name]) for name in answer_parts.SCORE_NAMES if lists.get(name)]
    if score_counts and count not in score_counts:
        raise _count_mismatch(count, score_counts[0])
    per_instance = {name: value for name, value in lists.items() if len(value) == count}
    if not per_instance:
        raise _count_mismatch(count, max(map(len, lists.values()), default=1))
    return [{name: value[row] for name, value in per_instance.items()} for row in range(count)]


def _name_seldon_values(rows: list[Any], names: list[Any] | None, output: Output) -> list[Any]:
    """Name each row's values if the names mean something."""
    names = [str(name) for name in names or ()]
    if not _are_meaningful(names, output):
        return rows
    named_rows = []
    for row in map(answer_parts.unwrapped, rows):
        values = row if isinstance(row, list) else [row]
        named_rows.append(
            dict(zip(names, values, strict=True)) if len(names) == len(values) else row
        )
    return named_rows


def _are_meaningful(names: list[str], output: Output) -> bool:
    """Whether the names of columns say what they hold. Seldon's default t:0 and t:1 do not."""
    if names == [f"t:{position}" for position in range(len(names))]:
        return False
    numbers = [int(match[0]) for name in names if (match := _FINAL_NUMBER.search(name))]
    return numbers != sorted(numbers) or any(
        answer_parts.is_known_name(name)
        or class_of_output(name, output) is not None
        or classes_mentioned(name, output)
        or may_mean_another_class(name, output)
        for name in names
    )


def _is_header(row: Any, output: Output) -> bool:
    if not isinstance(row, list) or not all(isinstance(as_number(cell), str) for cell in row):
        return False
    if any(map(answer_parts.is_known_name, row)):
        return True
    # A row with just a class's name is an answer, and not a header.
    labels = [class_of_output(name, output) for name in row]
    return None not in labels and (len(row) > 1 or find_class(row[0], output) is None)


def _count_mismatch(instances: int, answers: int) -> Refused:
    return Refused(f"The request has {instances} instances and the response {answers}.")
