"""The features of events that hold images or texts, or lists under an input's name."""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.refusals import as_refusal
from skewlight.schema.base import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.json_text import nan_as_null
from skewlight.schema.kinds import media_kind
from skewlight.schema.pictures import Picture, digests_in, read_picture
from skewlight.schema.rows import Rows
from skewlight.tables.media_columns import tensor_members

#: Anything but an image. As Python's objects, JSON can take thirty times its bytes.
_MOST_VALUE_BYTES = 1 << 21

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
#: Typed, so that nothing is built of what cannot be an image.
_decode_wrapped = msgspec.json.Decoder(
    str | dict[str, str | None] | tuple[str | dict[str, str]] | float | None
).decode


def needs_unpacking(features: tuple[Feature, ...]) -> bool:
    return any(feature.is_media for feature in features) or bool(tensor_members(features))


class Unpacker:
    """Raises SkewlightError, and msgspec's errors for what is not JSON."""

    def __init__(self, features: tuple[Feature, ...]):
        self._features, self._members = features, tensor_members(features)

    def fields(self, text: bytes | msgspec.Raw) -> dict[str, Any]:
        """Each value under its feature's name. Those of images and texts are still bytes."""
        given: dict[str, Any] = _decode_fields(text)
        for feature in self._features:
            if feature.is_media and feature.name not in given:
                only = next(iter(given)) if len(given) == len(self._features) == 1 else None
                if (key := only or feature.tensor) in given:
                    given[feature.name] = given.pop(key)
        for name, members in self._members.items():
            if name in given and not all(member in given for member in members):
                values = np.array(_small(name, given.pop(name)), object).ravel().tolist()
                if len(values) != len(members):
                    raise SkewlightError(
                        f"Input {name!r} has {len(values)} values, not {len(members)}."
                    )
                given |= {
                    m: msgspec.Raw(msgspec.json.encode(v))
                    for m, v in zip(members, values, strict=True)
                }
        return given

    def values(self, text: msgspec.Raw, stored: Mapping[str, bytes] | None) -> dict[str, Any]:
        """By feature: a plain value, a document, or a picture that is known to decode."""
        given, found = self.fields(text), dict[str, Any]()
        for feature in self._features:
            raw = given.get(feature.name)
            if feature.image:
                found[feature.name] = picture_of(feature, raw, stored)
            elif raw is not None:
                found[feature.name] = _small(feature.name, raw)
        for feature in self._features if found else ():
            if feature.text:
                try:
                    found[feature.name] = feature.text.read(_unwrapped(found.get(feature.name)))
                except (SkewlightError, ValueError) as error:
                    raise SkewlightError(f"Feature {feature.name!r} {error}.") from None
        return found

    def to_record(self, message: bytes, row: Rows) -> tuple[bytes, list[bytes]]:
        """The event with each value under its feature and digests for images; and those images."""
        try:
            return self._to_record(message, row)
        except Exception as error:
            raise as_refusal(error) from None

    def _to_record(self, message: bytes, row: Rows) -> tuple[bytes, list[bytes]]:
        try:
            event = _decode_fields(message)
        except msgspec.DecodeError:
            event = _decode_fields(nan_as_null(message))
        fields, contents = self.fields(event["features"]), []
        for j, feature in enumerate(self._features):
            if feature.is_media:
                (item,) = row.items(j)
                fields[feature.name] = item.shown if feature.image else item
                contents += [item.content] if feature.image else []
        return msgspec.json.encode(event | {"features": fields}), contents


def with_images(event: bytes, stored: Mapping[str, bytes]) -> bytes:
    """A record's event as it could be fed again."""
    decoded = msgspec.json.decode(event)
    for name, value in decoded["features"].items():
        for digest in set(digests_in([value])) & set(stored):
            decoded["features"][name] = {"b64": stored[digest]}
    return msgspec.json.encode(decoded)


def _small(name: str, raw: msgspec.Raw) -> Any:
    if len(raw) > _MOST_VALUE_BYTES:
        raise SkewlightError(f"Feature {name!r} is over the limit of {_MOST_VALUE_BYTES:,} bytes.")
    return msgspec.json.decode(raw)


def _unwrapped(value: Any) -> Any:
    """TF Serving's clients may send a string as bytes."""
    if isinstance(value, dict) and isinstance(value.get("b64"), str):
        return base64.b64decode(value["b64"]).decode()
    return value


def picture_of(feature: Feature, value: Any, stored: Mapping[str, bytes] | None = None) -> Picture:
    """From a value that came from outside, and so is never a path. It is known to decode."""
    assert feature.image
    try:
        raw = isinstance(value, msgspec.Raw)
        picture = read_picture(_image_value(value, feature.image.size) if raw else value, stored)
    except SkewlightError as error:
        raise SkewlightError(f"Feature {feature.name!r} {error}.") from None
    media_kind(feature).gauges(picture)
    return picture


def _image_value(raw: msgspec.Raw, size: int) -> Any:
    try:
        return list(value) if isinstance(value := _decode_wrapped(raw), tuple) else value
    except msgspec.ValidationError:
        text = bytes(raw)
    # Counting first keeps an array of the wrong size from ever being built.
    if (count := text.count(b",") + 1) != size or text.count(b"[") > 2 * size + 4 or b"{" in text:
        raise SkewlightError(
            f"is not an array of the {size:,} numbers that the model takes, but has {count:,}"
        )
    return msgspec.json.decode(text)
