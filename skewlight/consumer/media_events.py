"""Reads the features of events that hold images, texts, or several features in one list.

A neural network often takes several features as one input tensor, and its events then have one
list under the name of that input. `events.py` uses this module only for models that need it.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.feature_readers import ItemReader, decode_small, reader_for
from skewlight.consumer.refusals import as_refusal
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.json_text import nan_as_null
from skewlight.schema.pictures import digests_in
from skewlight.schema.rows import Rows
from skewlight.tables.media_columns import tensor_members

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def needs_unpacking(features: tuple[Feature, ...]) -> bool:
    """Whether the model has an image, a text, or an input that holds several features."""
    return any(feature.is_media for feature in features) or bool(tensor_members(features))


class FeatureUnpacker:
    """Finds and checks each feature's value in an event.

    `fields` and `values` raise SkewlightError for a bad value, and msgspec's errors for bad JSON.
    """

    def __init__(self, features: tuple[Feature, ...]):
        self._readers = [reader_for(feature) for feature in features]
        #: By column, the readers of the images and texts.
        self._item_readers = {
            column: reader
            for column, reader in enumerate(self._readers)
            if isinstance(reader, ItemReader)
        }
        #: By the name of an input tensor, the names of the features in it.
        self._members = tensor_members(features)

    def fields(self, text: bytes | msgspec.Raw) -> dict[str, Any]:
        """Each value under its feature's name, as JSON that is not yet decoded."""
        fields: dict[str, Any] = _decode_fields(text)
        for reader in self._item_readers.values():
            feature = reader.feature
            if feature.name not in fields:
                # The value may have the input tensor's name, or any name if it is the only one.
                only_key = next(iter(fields)) if len(fields) == len(self._readers) == 1 else None
                key = only_key or feature.tensor
                if key in fields:
                    fields[feature.name] = fields.pop(key)
        for name, members in self._members.items():
            if name in fields and not all(member in fields for member in members):
                values = np.array(decode_small(name, fields.pop(name)), object).ravel().tolist()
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
        for reader in self._readers:
            name = reader.feature.name
            raw = fields.get(name)
            if raw is not None or reader.is_required:
                values[name] = reader.from_json(raw, stored)
        if not values:
            # The caller refuses an event that has none of the features, with a better reason.
            return values
        for reader in self._item_readers.values():
            name = reader.feature.name
            values[name] = reader.to_item(values.get(name))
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
        for column, reader in self._item_readers.items():
            (item,) = row.items(column)
            fields[reader.feature.name], contents = reader.to_record(item)
            image_contents += contents
        return msgspec.json.encode(event | {"features": fields}), image_contents


def with_images(event: bytes, stored: Mapping[str, bytes]) -> bytes:
    """Put the images back in place of their digests, so that a record's event can be fed again."""
    decoded = msgspec.json.decode(event)
    for name, value in decoded["features"].items():
        for digest in set(digests_in([value])) & set(stored):
            decoded["features"][name] = {"b64": stored[digest]}
    return msgspec.json.encode(decoded)
