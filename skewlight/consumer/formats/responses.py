"""Splits a response into one answer for each instance of its request.

In this module `count` is the number of those instances.
"""

import re
from typing import Any

from skewlight.consumer.class_labels import as_number
from skewlight.consumer.formats import answer_parts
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


def split_response(body: Any, count: int, output: Output) -> list[Any]:
    """Return `count` answers. Each is a value, a list of values, or the outputs by name."""
    if body == EMPTY:
        raise Refused("The response is empty.")
    if isinstance(body, dict):
        return _split_outputs(body, count, output)
    rows = body if isinstance(body, list) else [body]
    if len(rows) == count + 1 and _is_header(rows[0]):
        return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    if count == 1:
        return [rows]
    if len(rows) != count:
        raise _count_mismatch(count, len(rows))
    return rows


def only_output_rows(body: Any) -> Any:
    """The rows of a response that has one output with a default name. Otherwise None."""
    if not isinstance(body, dict):
        return None
    if len(body) == 1 and "predictions" in body:
        return body["predictions"]
    tensors: Any = body.get("outputs")
    if (
        is_tensor_list(tensors)
        and len(tensors) == 1
        and _DEFAULT_OUTPUT_NAME.fullmatch(tensors[0]["name"])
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
        return [_with_seldon_names(row, body["data"].get("names"), output) for row in rows]
    if is_tensor_list(body.get("outputs")):
        return _split_columns(tensor_columns(body["outputs"]), count, {})
    if "jsonData" in body:
        return split_response(body["jsonData"], count, output)
    if isinstance(body.get("outputs"), dict):
        return _split_columns(body["outputs"], count, {})
    if count > 1:
        for name in answer_parts.GENERAL_NAMES:
            if isinstance(body.get(name), dict):
                return _split_outputs(body[name], count, output)
    return _split_columns(body, count, _shared_classes(body, count, output))


def _split_columns(columns: dict[str, Any], count: int, shared: dict[str, Any]) -> list[Any]:
    """Split outputs that have an entry for each instance, and add `shared` to every answer.

    Any other output describes the response as a whole, and is left out.
    """
    if count == 1:
        return [columns]
    lists = {name: value for name, value in columns.items() if isinstance(value, list)}
    per_instance = {name: value for name, value in lists.items() if len(value) == count}
    if not per_instance.keys() - shared.keys():
        raise _count_mismatch(count, max(map(len, lists.values()), default=1))
    return [
        {name: value[row] for name, value in per_instance.items()} | shared for row in range(count)
    ]


def _shared_classes(body: dict[str, Any], count: int, output: Output) -> dict[str, Any]:
    """The order of the classes, where the response gives it once for all its rows."""
    for name in answer_parts.CLASS_LIST_NAMES:
        classes = body.get(name)
        if not answer_parts.lists_all_classes(classes, output):
            continue
        # With as many rows as classes, this could also be each row's own label.
        if count != len(output.classes) or (name != "labels" and _has_score_vectors(body)):
            return {name: classes}
        if _has_score_vectors(body) and not _are_top_classes(classes, body, output):
            return {name: classes}
    return {}


def _score_rows(body: dict[str, Any]) -> Any:
    return next((body[name] for name in answer_parts.SCORE_NAMES if name in body), None)


def _has_score_vectors(body: dict[str, Any]) -> bool:
    rows = _score_rows(body)
    return isinstance(rows, list) and all(isinstance(row, list) and len(row) > 1 for row in rows)


def _are_top_classes(labels: Any, body: dict[str, Any], output: Output) -> bool:
    """Whether each label is the class with the highest score in its row."""
    top_classes = [output.class_index(row.index(max(row))) for row in _score_rows(body)]
    return top_classes == [answer_parts.find_class(label, output) for label in labels]


def _with_seldon_names(row: Any, names: list[str] | None, output: Output) -> Any:
    """Name a row's values if the names mean something. Seldon's default t:0 and t:1 do not."""
    row = answer_parts.unwrapped(row)
    values = row if isinstance(row, list) else [row]
    if not names or len(names) != len(values):
        return row
    if answer_parts.lists_all_classes(names, output) or any(map(answer_parts.is_known_name, names)):
        return dict(zip(names, values, strict=True))
    return row


def _is_header(row: Any) -> bool:
    if not isinstance(row, list) or not all(isinstance(as_number(cell), str) for cell in row):
        return False
    return any(map(answer_parts.is_known_name, row))


def _count_mismatch(instances: int, answers: int) -> Refused:
    return Refused(f"The request has {instances} instances and the response {answers}.")
