"""Finding the request and the response in a server's log messages."""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec

from skewlight.consumer.events import Refused
from skewlight.consumer.formats import bodies
from skewlight.consumer.formats.protobuf import read_tensors
from skewlight.schema.json_text import parse_json

_SIDES = {"request": "request", "response": "response", "inputs": "request", "outputs": "response"}


class Exchange(msgspec.Struct, omit_defaults=True):
    """A request, its response or both, with bodies in their JSON form.

    This is also the format `pairs`, in which a half waits or is set aside, and can be fed again.
    """

    id: str | int
    request: Any = None
    response: Any = None
    time: str | float | None = None
    model: str | None = None
    version: str | int | None = None

    @property
    def complete(self) -> bool:
        return self.request is not None and self.response is not None

    @property
    def key(self) -> str:
        return f"{self.model or ''}/{self.id}".replace("\0", "")

    def joined(self, other: "Exchange") -> "Exchange":
        """The same whichever half came first."""
        request, response = (self, other) if self.request is not None else (other, self)
        return msgspec.structs.replace(
            request, response=response.response, version=request.version or response.version
        )


def from_headers(
    message: bytes, headers: Mapping[str, bytes], key: bytes | None, topic: str
) -> Exchange | dict[str, Any] | None:
    """KServe's and Seldon's loggers. Anything else is returned as parsed; None is to be ignored."""
    attributes = {
        name.lower().removeprefix("ce_").removeprefix("ce-"): value.decode()
        for name, value in headers.items()
        if value
        and (name.lower().startswith(("ce_", "ce-")) or name in ("type", "requestid", "modelid"))
    }
    *_, model, side = ["", "", *topic.split(".")]
    if side in ("inputs", "outputs") and key and "type" not in attributes:
        attributes = {"type": side, "id": key.decode(), "modelid": model}
    if "type" in attributes:
        return _half(attributes, message)
    document = parse_json(message)
    if isinstance(document, dict) and "specversion" in document:
        encoded = document.get("data_base64")
        return _half(document, base64.b64decode(encoded) if encoded else document.get("data"))
    return _whole(document)


def _half(attributes: Mapping[str, Any], body: Any) -> Exchange | None:
    side = _SIDES.get(attributes["type"].rpartition(".")[2])
    # A transformer logs the same id, with bodies that the model never saw.
    if side is None or attributes.get("component", "predictor") != "predictor":
        return None
    if isinstance(body, bytes) and body.lstrip(b" \t\r\n")[:2].rstrip() not in (
        b"{",
        b'{"',
        b"[",
        b"[[",
        b"[{",
    ):
        body = read_tensors(body, "inputs" if side == "request" else "outputs")
    elif isinstance(body, bytes | str):
        body = parse_json(body)
    if body is None or not (identity := attributes.get("requestid") or attributes.get("id")):
        raise Refused("The logged message has no id or no body.")
    model = attributes.get("modelid") or attributes.get("inferenceservicename")
    return Exchange(identity, time=attributes.get("time"), model=model, **{side: body})


def _whole(document: Any) -> Exchange | dict[str, Any]:
    if not isinstance(document, dict):
        raise Refused("The message is not an object.")
    if "captureData" in document:
        capture, about = document["captureData"], document["eventMetadata"]
        request, response = (
            _captured(capture[side]) for side in ("endpointInput", "endpointOutput")
        )
        if (
            isinstance(request, list)
            and isinstance(response, list)
            and len(response) == 1 < len(request)
        ):
            # Some containers answer a batch on one line.
            response = response[0]
        return Exchange(
            about.get("inferenceId") or about["eventId"],
            request,
            response,
            about.get("inferenceTime"),
        )
    if "request" in document or "response" in document:
        return msgspec.convert(document, Exchange)
    return document


def _captured(side: dict[str, Any]) -> Any:
    """One side of a SageMaker data capture."""
    text = (
        base64.b64decode(side["data"]).decode()
        if side.get("encoding") == "BASE64"
        else side["data"]
    )
    is_csv = "csv" in side.get("observedContentType", "") or side.get("encoding") == "CSV"
    return (
        bodies.from_csv(text)
        if is_csv and text.lstrip()[:1] not in ("{", "[")
        else parse_json(text)
    )
