"""Request and response bodies: TF Serving and KServe V1, Open Inference (V2), Seldon, and CSV."""

import base64
import csv
import io
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from skewlight.consumer.events import Refused
from skewlight.schema.base import quoted

MAX_PREDICTIONS = 10_000
#: Where a response has several outputs, the first of these is the prediction.
_SCORE_NAMES = (
    "probabilities",
    "predict_proba",
    "scores",
    "probability",
    "score",
    "proba",
    "predict",
)


def instances(body: Any, names: Sequence[str], whole: Collection[str] = ()) -> list[dict[str, Any]]:
    """Each prediction's features by name. Unnamed values are in the order of `names`.

    The inputs in `whole` are images and texts, which are passed on as they are.
    """
    if isinstance(body, dict) and isinstance(body.get("data"), dict):
        names = body["data"].get("names") or names
    rows = _rows(body, "instances", "inputs")
    return [_named(row, names, whole) for row in rows]


def predictions(body: Any) -> list[Any]:
    return [_score(row) for row in _rows(body, "predictions", "outputs")]


def from_csv(text: str) -> list[list[Any]]:
    return [[cell.strip() or None for cell in row] for row in csv.reader(io.StringIO(text)) if row]


def _rows(body: Any, by_row: str, by_column: str) -> list[Any]:
    if not isinstance(body, dict):
        rows = body if isinstance(body, list) else [body]
    elif by_row in body:
        rows = body[by_row]
    elif by_column in body:
        rows = _from_columns(body[by_column])
    elif isinstance(data := body.get("data"), dict):
        tensor = data.get("tensor")
        rows = _shaped(tensor["values"], tensor["shape"]) if tensor else data["ndarray"]
    elif "error" in body:
        raise Refused("The server answered with an error.")
    else:
        rows = [body]
    if not isinstance(rows, list) or not 0 < len(rows) <= MAX_PREDICTIONS:
        raise Refused(f"A body must hold a list of 1 to {MAX_PREDICTIONS:,} {by_row}.")
    return rows


def _from_columns(tensors: Any) -> Any:
    if (
        isinstance(tensors, list)
        and tensors
        and isinstance(tensors[0], dict)
        and "shape" in tensors[0]
    ):
        tensors = {tensor["name"]: _shaped(tensor["data"], tensor["shape"]) for tensor in tensors}
    if not isinstance(tensors, dict):
        return tensors
    return [dict(zip(tensors, row, strict=True)) for row in zip(*tensors.values(), strict=True)]


def _shaped(data: list[Any], shape: list[int]) -> list[Any]:
    """Flat or nested data as one entry for each prediction."""
    if (
        len(shape) == 2
        and shape[0] == 1
        and len(data) == shape[1]
        and not isinstance(data[0], list)
    ):
        return [data]
    return list(np.array(data, object).reshape(shape[0] if shape else 1, -1).tolist())


def _named(row: Any, names: Sequence[str], whole: Collection[str]) -> dict[str, Any]:
    if len(names) == 1 and names[0] in whole:
        return row if isinstance(row, dict) and "b64" not in row else {names[0]: row}
    if isinstance(row, dict) and len(row) == 1:
        # One dense input, under its tensor's name.
        ((name, values),) = row.items()
        row = values if name not in names and isinstance(values, list) else row
    if not isinstance(row, dict):
        values = row if isinstance(row, list) else [row]
        if len(values) != len(names):
            raise Refused(
                f"An instance has {len(values)} values, but the model takes {len(names)}."
            )
        row = dict(zip(names, values, strict=True))
    return {
        name: _single(value) if isinstance(value, list | dict) and name not in whole else value
        for name, value in row.items()
    }


def _single(value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict) and list(value) == ["b64"]:
        return base64.b64decode(value["b64"], validate=True).decode()
    return value


def _score(row: Any) -> Any:
    if isinstance(row, dict):
        name = (
            next(iter(row)) if len(row) == 1 else next((n for n in _SCORE_NAMES if n in row), None)
        )
        if name is None:
            raise Refused(f"Cannot tell which of the outputs {quoted(row)} is the prediction.")
        row = row[name]
    return row[0] if isinstance(row, list) and len(row) == 1 else row
