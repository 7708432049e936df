"""Finding the request and the response in a server's log messages."""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec

from skewlight.consumer.formats.framing import without_protobuf_frame
from skewlight.consumer.formats.payloads import EMPTY, read_payload
from skewlight.consumer.refusals import Refused
from skewlight.schema.json_text import parse_json

_SIDES = {"request": "request", "response": "response", "inputs": "request", "outputs": "response"}
#: Seldon Core 1 writes these Kafka headers without CloudEvents' prefix.
_PLAIN_HEADERS = ("type", "requestid", "modelid", "inferenceservicename", "content-type")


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
    #: The part of a Seldon graph or pipeline that logged it. All parts share the id.
    node: str | None = None

    @property
    def complete(self) -> bool:
        return self.request is not None and self.response is not None

    @property
    def key(self) -> str:
        """The same for both halves. Erasure finds a waiting half by the id at its end."""
        node = "" if self.node in (None, self.model) else f":{self.node}"
        return f"{self.model or ''}{node}/{self.id}".replace("\0", "")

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
        if value and (name.lower().startswith(("ce_", "ce-")) or name.lower() in _PLAIN_HEADERS)
    }
    *_, model, side = ["", "", *topic.split(".")]
    if side in ("inputs", "outputs") and key and "type" not in attributes:
        attributes = {"type": side, "id": key.decode(), "modelid": model}
    if "type" in attributes:
        return _half(attributes, without_protobuf_frame(message))
    document = parse_json(message)
    if not isinstance(document, dict):
        raise Refused("The message is not an object.")
    if "specversion" in document:
        encoded = document.get("data_base64")
        return _half(document, base64.b64decode(encoded) if encoded else document.get("data"))
    if "reqType" in document or "ReqType" in document:
        return _stored_by_kserve({name.lower(): value for name, value in document.items()})
    if "captureData" in document:
        return _captured_by_sagemaker(document["captureData"], document["eventMetadata"])
    if "groundTruthData" in document:
        label = document["groundTruthData"]["data"]
        label = label.strip() if isinstance(label, str) else label
        return {"id": document["eventMetadata"]["eventId"], "label": label}
    if "request" in document or "response" in document:
        return _checked(document)
    return document


def _checked(fields: dict[str, Any]) -> Exchange:
    exchange = msgspec.convert(fields, Exchange)
    if exchange.request is None and exchange.response is None:
        raise Refused("The message has neither a request nor a response.")
    return exchange


def _half(attributes: Mapping[str, Any], body: Any) -> Exchange | None:
    side = _SIDES.get(attributes["type"].rpartition(".")[2])
    # A transformer logs the same id, with bodies that the model never saw.
    if side is None or (attributes.get("component") or "predictor") != "predictor":
        return None
    if isinstance(body, bytes | str):
        content_type = attributes.get("datacontenttype") or attributes.get("content-type") or ""
        body = read_payload(body, side, content_type)
    if isinstance(body, dict) and isinstance(body.get("strData"), str):
        body = read_payload(body["strData"], side)
    if not (identity := attributes.get("requestid") or attributes.get("id")):
        raise Refused("The logged message has no id.")
    node = attributes.get("modelid") or None
    return _checked(
        {
            "id": identity,
            "time": attributes.get("time"),
            "model": attributes.get("inferenceservicename") or node,
            "node": node,
            side: EMPTY if body is None else body,
        }
    )


def _stored_by_kserve(record: dict[str, Any]) -> Exchange | None:
    """What KServe's logger writes to blob storage, with its names in lower case."""
    attributes = {
        "type": record["reqtype"],
        "id": record.get("id"),
        "time": record.get("occurrencetime"),
        "component": record.get("component"),
        "inferenceservicename": record.get("inferenceservice"),
        "datacontenttype": record.get("contenttype"),
    }
    return _half(attributes, base64.b64decode(record.get("bytes") or ""))


def _captured_by_sagemaker(capture: dict[str, Any], metadata: dict[str, Any]) -> Exchange:
    request = _captured_body(capture["endpointInput"], "request")
    response = _captured_body(capture["endpointOutput"], "response")
    is_batch = isinstance(request, list) and len(request) > 1 and isinstance(request[0], list)
    if "csv" in _content_type(capture["endpointOutput"]) and isinstance(response, list):
        is_libsvm = "libsvm" in _content_type(capture["endpointInput"])
        if len(response) == 1 and (is_batch or is_libsvm):
            # Some containers answer a batch on one line.
            (response,) = response
    return _checked(
        {
            "id": metadata.get("inferenceId") or metadata["eventId"],
            "time": metadata.get("inferenceTime"),
            "request": request,
            "response": response,
        }
    )


def _content_type(captured: dict[str, Any]) -> str:
    return f"{captured.get('observedContentType')} {captured.get('encoding')}".lower()


def _captured_body(captured: dict[str, Any], side: str) -> Any:
    is_encoded = captured.get("encoding") == "BASE64"
    payload = base64.b64decode(captured["data"]) if is_encoded else captured["data"]
    return read_payload(payload, side, _content_type(captured))
