"""The attributions inside an image or a text: in JSON, and as the bytes that a record keeps.

The bytes are a count, that many 32-bit summaries, and then deflated MessagePack. A map is kept in
16-bit floats, as a share of its largest value, which is exact to one part in 2,000.
"""

import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from skewlight.schema.aspects import GRID, KEY_TOKENS, Credit
from skewlight.schema.base import Array
from skewlight.schema.features import Feature
from skewlight.schema.kinds import media_kinds
from skewlight.schema.media import MAX_MEDIA_FEATURES

#: An image's map, shape (height, width), or a text's tokens.
Detail = Array | Credit
#: The summaries lie within this many first bytes.
HEAD_BYTES = 4 + 4 * MAX_MEDIA_FEATURES * (4 + max(GRID * GRID, KEY_TOKENS))


def summarise(features: Sequence[Feature], details: Mapping[str, Detail], totals: Any) -> Array:
    """One row's summaries, feature after feature. `totals` has each feature's attribution."""
    summaries = [
        kind.summaries(details[kind.feature.name], totals[column])
        for column, kind in media_kinds(features).items()
    ]
    return np.concatenate(summaries, dtype="<f4")


def pack(head: Array, details: Mapping[str, Detail]) -> bytes:
    body: dict[str, Any] = {}
    for name, detail in details.items():
        if isinstance(detail, Credit):
            unknown = np.flatnonzero(detail.unknown).tolist()
            values = detail.attributions.astype("<f4").tobytes()
            body[name] = {"tokens": detail.tokens, "values": values, "unknown": unknown}
        else:
            scale = float(np.float32(np.abs(detail).max())) or 1.0
            values = (detail / scale).astype("<f2").tobytes()
            body[name] = {"height": len(detail), "scale": scale, "values": values}
    packed = zlib.compress(msgspec.msgpack.encode(body), 1)
    return struct.pack("<I", len(head)) + head.astype("<f4").tobytes() + packed


def unpack_head(blob: bytes) -> Array:
    return np.frombuffer(blob, "<f4", struct.unpack_from("<I", blob)[0], 4)


def unpack(blob: bytes) -> dict[str, Detail]:
    body = msgspec.msgpack.decode(zlib.decompress(blob[4 + unpack_head(blob).nbytes :]))
    details: dict[str, Detail] = {}
    for name, own in body.items():
        if "tokens" in own:
            unknown = np.isin(np.arange(len(own["tokens"])), own["unknown"]).tolist()
            details[name] = Credit(own["tokens"], np.frombuffer(own["values"], "<f4"), unknown)
        else:
            shares = np.frombuffer(own["values"], "<f2").reshape(own["height"], -1)
            details[name] = shares.astype(float) * own["scale"]
    return details


def flat(blob: bytes) -> Array:
    parts = (own.attributions if isinstance(own, Credit) else own for own in unpack(blob).values())
    return np.concatenate([np.ravel(part) for part in parts])


def described(totals: dict[str, float], details: Mapping[str, Detail]) -> dict[str, Any]:
    """`attributions` with each image's map, the players' `totals`, and each text's `tokens`."""
    maps = {name: _short(own) for name, own in details.items() if not isinstance(own, Credit)}
    tokens = {
        name: [
            {"token": token, "attribution": value, "unknown": unknown}
            for token, value, unknown in zip(
                own.tokens, _short(own.attributions), own.unknown, strict=True
            )
        ]
        for name, own in details.items()
        if isinstance(own, Credit)
    }
    return {"attributions": totals | maps, "totals": totals, "tokens": tokens}


def _short(values: Array) -> Any:
    """To eight digits of the largest, which halves the JSON."""
    largest = float(np.abs(values).max(initial=0))
    digits = min(22, 7 - int(np.floor(np.log10(largest)))) if largest else 0
    return np.round(values.astype(float), digits).tolist()
