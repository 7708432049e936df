"""Reads the features of events that hold images, texts, or several features in one list.

A neural network often takes several features as one input tensor, and its events then have one
list under the name of that input. `events.py` uses this module only for models that need it.
"""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.refusals import as_refusal
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.json_text import nan_as_null
from skewlight.schema.kinds import media_kind
from skewlight.schema.pictures import Picture, digests_in, read_picture
from skewlight.schema.rows import Rows
from skewlight.tables.media_columns import tensor_members

#: The limit for any value but an image. Parsed JSON can take thirty times its size in memory.
_MOST_VALUE_BYTES = 1 << 21

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
#: Reads an image that is given as a string or an object. It refuses an array of pixels unparsed.
_decode_wrapped = msgspec.json.Decoder(
    str | dict[str, str | None] | tuple[str | dict[str, str]] | float | None
).decode


def needs_unpacking(features: tuple[Feature, ...]) -> bool:
    """Whether the model has an image, a text, or an input that holds several features."""
    return any(feature.is_media for feature in features) or bool(tensor_members(features))


class FeatureUnpacker:
    """Finds and checks each feature's value in an event.

    `fields` and `values` raise SkewlightError for a bad value, and msgspec's errors for bad JSON.
    """

    def __init__(self, features: tuple[Feature, ...]):
        self._features = features
        #: By the name of an input tensor, the names of the features in it.
        self._members = tensor_members(features)

    def fields(self, text: bytes | msgspec.Raw) -> dict[str, Any]:
        """Each value under its feature's name, as JSON that is not yet decoded."""
        fields: dict[str, Any] = _decode_fields(text)
        for feature in self._features:
            if feature.is_media and feature.name not in fields:
                # The value may have the input tensor's name, or any name if it is the only one.
                only_key = next(iter(fields)) if len(fields) == len(self._features) == 1 else None
                key = only_key or feature.tensor
                if key in fields:
                    fields[feature.name] = fields.pop(key)
        for name, members in self._members.items():
            if name in fields and not all(member in fields for member in members):
                values = np.array(_decode_small(name, fields.pop(name)), object).ravel().tolist()
                if len(values) != len(members):
                    raise SkewlightError(
                        f"Input {name!r} has {len(values)} values, not {len(members)}."
                    )
                for member, value in zip(members, values, strict=True):
                    fields[member] = msgspec.Raw(msgspec.json.encode(value))
        return fields

    def values(self, text: msgspec.Raw, stored: Mapping[str, bytes] | None) -> dict[str, Any]:
        """By feature name: a plain value, a text, or a picture that is known to decode."""
        fields = self.fields(text)
        values: dict[str, Any] = {}
        for feature in self._features:
            raw = fields.get(feature.name)
            if feature.image:
                values[feature.name] = picture_of(feature, raw, stored)
            elif raw is not None:
                values[feature.name] = _decode_small(feature.name, raw)
        if not values:
            # The caller refuses an event that has none of the features, with a better reason.
            return values
        for feature in self._features:
            if feature.text:
                try:
                    values[feature.name] = feature.text.read(_unwrapped(values.get(feature.name)))
                except (SkewlightError, ValueError) as error:
                    raise SkewlightError(f"Feature {feature.name!r} {error}.") from None
        return values

    def to_record(self, message: bytes, row: Rows) -> tuple[bytes, list[bytes]]:
        """Return the event as a record keeps it, and the contents of its images.

        A record has each value under its feature's name, and a digest in place of each image.
        """
        try:
            return self._to_record(message, row)
        except Exception as error:
            raise as_refusal(error) from None

    def _to_record(self, message: bytes, row: Rows) -> tuple[bytes, list[bytes]]:
        try:
            event = _decode_fields(message)
        except msgspec.DecodeError:
            event = _decode_fields(nan_as_null(message))
        fields = self.fields(event["features"])
        image_contents = []
        for column, feature in enumerate(self._features):
            if feature.is_media:
                (item,) = row.items(column)
                fields[feature.name] = item.shown if feature.image else item
                if feature.image:
                    image_contents.append(item.content)
        return msgspec.json.encode(event | {"features": fields}), image_contents


def with_images(event: bytes, stored: Mapping[str, bytes]) -> bytes:
    """Put the images back in place of their digests, so that a record's event can be fed again."""
    decoded = msgspec.json.decode(event)
    for name, value in decoded["features"].items():
        for digest in set(digests_in([value])) & set(stored):
            decoded["features"][name] = {"b64": stored[digest]}
    return msgspec.json.encode(decoded)


def _decode_small(name: str, raw: msgspec.Raw) -> Any:
    if len(raw) > _MOST_VALUE_BYTES:
        raise SkewlightError(f"Feature {name!r} is over the limit of {_MOST_VALUE_BYTES:,} bytes.")
    return msgspec.json.decode(raw)


def _unwrapped(value: Any) -> Any:
    """TF Serving's clients may send a string as bytes."""
    if isinstance(value, dict) and isinstance(value.get("b64"), str):
        return base64.b64decode(value["b64"]).decode()
    return value


def picture_of(feature: Feature, value: Any, stored: Mapping[str, bytes] | None = None) -> Picture:
    """Read an image from a value that came from outside, and so is never treated as a path.

    `stored` holds the images that the value may name by digest. Raises SkewlightError.
    """
    assert feature.image
    try:
        is_raw = isinstance(value, msgspec.Raw)
        picture = read_picture(_image_value(value, feature.image.size) if is_raw else value, stored)
    except SkewlightError as error:
        raise SkewlightError(f"Feature {feature.name!r} {error}.") from None
    # Measuring the picture decodes it, so a damaged image is refused here and not later.
    media_kind(feature).gauges(picture)
    return picture


def _image_value(raw: msgspec.Raw, size: int) -> Any:
    """Decode an image's JSON. An array of pixels must hold exactly `size` numbers."""
    try:
        value = _decode_wrapped(raw)
        return list(value) if isinstance(value, tuple) else value
    except msgspec.ValidationError:
        text = bytes(raw)
    # Counting first keeps an array of the wrong size from ever being built.
    count = text.count(b",") + 1
    if count != size or text.count(b"[") > 2 * size + 4 or b"{" in text:
        raise SkewlightError(
            f"is not an array of the {size:,} numbers that the model takes, but has {count:,}"
        )
    return msgspec.json.decode(text)
