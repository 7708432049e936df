"""Finds the request and the response in a model server's log messages.

An exchange is one request with its response. SageMaker logs both in one message. KServe and Seldon
log each in a message of its own, which is called a half.
"""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec

from skewlight.consumer.formats.framing import without_protobuf_frame
from skewlight.consumer.formats.payloads import EMPTY, read_payload
from skewlight.consumer.refusals import Refused
from skewlight.schema.json_text import parse_json

#: The side of the exchange, by the last word of a CloudEvent's type or of a Seldon topic's name.
_SIDES = {"request": "request", "response": "response", "inputs": "request", "outputs": "response"}
#: Seldon Core 1 writes these Kafka headers without CloudEvents' prefix.
_PLAIN_HEADERS = ("type", "requestid", "modelid", "inferenceservicename", "content-type")


class Exchange(msgspec.Struct, omit_defaults=True):
    """A request, its response or both, with the bodies in their JSON form.

    As JSON this is the input format `pairs`. A half is stored in that format while it waits for its
    partner or is set aside, so that it can be fed again.
    """

    id: str | int
    request: Any = None
    response: Any = None
    time: str | float | None = None
    model: str | None = None
    version: str | int | None = None
    #: The part of a Seldon graph or pipeline that logged it. All parts share the id.
    node: str | None = None
    #: When it reached the source, if it has no time. Its events stay without a time of their own,
    #: so that a replay of them is recognised.
    reached_source_at: float | None = None

    @property
    def complete(self) -> bool:
        return self.request is not None and self.response is not None

    @property
    def key(self) -> str:
        """The key that pairs two halves. It ends with the id, by which erasure finds a half."""
        node = "" if self.node in (None, self.model) else f":{self.node}"
        return f"{self.model or ''}{node}/{self.id}".replace("\0", "")

    def joined(self, other: "Exchange") -> "Exchange":
        """The whole exchange. The result is the same whichever half came first."""
        is_request = self.request is not None
        request = self if is_request else other
        response = other if is_request else self
        return msgspec.structs.replace(
            request, response=response.response, version=request.version or response.version
        )


def from_headers(
    message: bytes, headers: Mapping[str, bytes], key: bytes | None, topic: str
) -> Exchange | dict[str, Any] | None:
    """Recognise one log message by its headers, its topic or its content.

    Returns an exchange, a parsed object that may be a plain event, or None for a message to ignore.
    """
    attributes = _header_attributes(headers)
    # Seldon Core 2 has no such headers. Its topics end in MODEL.inputs or MODEL.outputs.
    topic_prefix, _, side = topic.rpartition(".")
    if side in ("inputs", "outputs") and key and "type" not in attributes:
        model = topic_prefix.rpartition(".")[2]
        attributes = {"type": side, "id": key.decode(), "modelid": model}
    if "type" in attributes:
        return _read_half(attributes, without_protobuf_frame(message))
    return _from_document(parse_json(message))


def _header_attributes(headers: Mapping[str, bytes]) -> dict[str, str]:
    """The CloudEvents attributes in Kafka or HTTP headers, without the prefix of their names."""
    attributes = {}
    for header, value in headers.items():
        name = header.lower()
        if value and (name.startswith(("ce_", "ce-")) or name in _PLAIN_HEADERS):
            attributes[name.removeprefix("ce_").removeprefix("ce-")] = value.decode()
    return attributes


def _from_document(document: Any) -> Exchange | dict[str, Any] | None:
    """Recognise a message without headers by the keys of its JSON."""
    if not isinstance(document, dict):
        raise Refused("The message is not an object.")
    if "specversion" in document:
        # A CloudEvent in structured mode has its attributes beside its data.
        encoded = document.get("data_base64")
        return _read_half(document, base64.b64decode(encoded) if encoded else document.get("data"))
    if "reqType" in document or "ReqType" in document:
        return _stored_by_kserve({name.lower(): value for name, value in document.items()})
    if "captureData" in document:
        return _captured_by_sagemaker(document["captureData"], document["eventMetadata"])
    if "groundTruthData" in document:
        # A label in the format of SageMaker Model Monitor.
        label = document["groundTruthData"]["data"]
        label = label.strip() if isinstance(label, str) else label
        return {"id": document["eventMetadata"]["eventId"], "label": label}
    if "request" in document or "response" in document:
        return _to_exchange(document)
    return document


def _to_exchange(fields: dict[str, Any]) -> Exchange:
    exchange = msgspec.convert(fields, Exchange)
    if exchange.request is None and exchange.response is None:
        raise Refused("The message has neither a request nor a response.")
    return exchange


def _read_half(attributes: Mapping[str, Any], body: Any) -> Exchange | None:
    """The request or the response in a CloudEvent, or None if it is not the model's."""
    side = _SIDES.get(attributes["type"].rpartition(".")[2])
    # A transformer logs the same id, with bodies that the model never saw.
    if side is None or (attributes.get("component") or "predictor") != "predictor":
        return None
    if isinstance(body, bytes | str):
        content_type = attributes.get("datacontenttype") or attributes.get("content-type") or ""
        body = read_payload(body, side, content_type)
    if isinstance(body, dict) and isinstance(body.get("strData"), str):
        body = read_payload(body["strData"], side)
    request_id = attributes.get("requestid") or attributes.get("id")
    if not request_id:
        raise Refused("The logged message has no id.")
    node = attributes.get("modelid") or None
    return _to_exchange(
        {
            "id": request_id,
            "time": attributes.get("time"),
            "model": attributes.get("inferenceservicename") or node,
            "node": node,
            side: EMPTY if body is None else body,
        }
    )


def _stored_by_kserve(record: dict[str, Any]) -> Exchange | None:
    """Read a record that KServe's logger wrote to blob storage. Its keys are in lower case here."""
    attributes = {
        "type": record["reqtype"],
        "id": record.get("id"),
        "time": record.get("occurrencetime"),
        "component": record.get("component"),
        "inferenceservicename": record.get("inferenceservice"),
        "datacontenttype": record.get("contenttype"),
    }
    return _read_half(attributes, base64.b64decode(record.get("bytes") or ""))


def _captured_by_sagemaker(capture: dict[str, Any], metadata: dict[str, Any]) -> Exchange:
    """Read a record of SageMaker's data capture, which holds the whole exchange."""
    request = _captured_body(capture["endpointInput"], "request")
    response = _captured_body(capture["endpointOutput"], "response")
    is_batch = isinstance(request, list) and len(request) > 1 and isinstance(request[0], list)
    if "csv" in _content_type(capture["endpointOutput"]) and isinstance(response, list):
        is_libsvm = "libsvm" in _content_type(capture["endpointInput"])
        if len(response) == 1 and (is_batch or is_libsvm):
            # Some containers answer a batch on one line.
            (response,) = response
    return _to_exchange(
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
