"""The attributions inside an image or a text, as JSON and as the bytes that a record stores.

The stored bytes have a *head* and a body:

- The head is a 32-bit count, and then that many summaries as 32-bit floats. The monitor reads only
  the head. `schema/aspects.py` says what a summary is.
- The body is MessagePack, compressed with zlib. It holds each image's map and each text's tokens.
  A map is kept in 16-bit floats, as shares of its largest value. That is exact to 1 part in 2,000.

These bytes are sealed in the audit log, so their format must not change.
"""

import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.aspects import GRID, MAX_KEY_TOKENS, TokenAttributions
from skewlight.schema.features import Feature
from skewlight.schema.kinds import media_kinds
from skewlight.schema.media import MAX_MEDIA_FEATURES

#: An image's attribution map, shape (height, width), or a text's tokens with their attributions.
Detail = Array | TokenAttributions

_COUNT_BYTES = 4
_SUMMARY_BYTES = 4
#: A feature has up to four general summaries, and then one for each region or key token.
_MAX_SUMMARIES_PER_FEATURE = 4 + max(GRID * GRID, MAX_KEY_TOKENS)
#: No head is longer than this, so a reader of summaries need not fetch more.
HEAD_BYTES = _COUNT_BYTES + _SUMMARY_BYTES * MAX_MEDIA_FEATURES * _MAX_SUMMARIES_PER_FEATURE

#: A 64-bit float holds no larger power of ten exactly, so rounding to more places is unreliable.
_MAX_DECIMAL_PLACES = 22


def summarise(features: Sequence[Feature], details: Mapping[str, Detail], totals: Array) -> Array:
    """One row's summaries, feature after feature. `totals` has each feature's attribution."""
    summaries = [
        kind.summaries(details[kind.feature.name], totals[column])
        for column, kind in media_kinds(features).items()
    ]
    return np.concatenate(summaries, dtype="<f4")


def pack(summaries: Array, details: Mapping[str, Detail]) -> bytes:
    """The bytes to store for one row."""
    head = struct.pack("<I", len(summaries)) + summaries.astype("<f4").tobytes()
    body = {name: _pack_detail(detail) for name, detail in details.items()}
    return head + zlib.compress(msgspec.msgpack.encode(body), level=1)


def _pack_detail(detail: Detail) -> dict[str, Any]:
    if isinstance(detail, TokenAttributions):
        return {
            "tokens": detail.tokens,
            "values": detail.attributions.astype("<f4").tobytes(),
            "unknown": np.flatnonzero(detail.unknown).tolist(),
        }
    scale = float(np.float32(np.abs(detail).max())) or 1.0
    shares = (detail / scale).astype("<f2")
    return {"height": len(detail), "scale": scale, "values": shares.tobytes()}


def unpack_head(packed: bytes) -> Array:
    """The summaries, from the stored bytes or from their first `HEAD_BYTES`."""
    (count,) = struct.unpack_from("<I", packed)
    return np.frombuffer(packed, "<f4", count, offset=_COUNT_BYTES)


def unpack(packed: bytes) -> dict[str, Detail]:
    """The details by feature name, from the stored bytes."""
    body_start = _COUNT_BYTES + unpack_head(packed).nbytes
    body = msgspec.msgpack.decode(zlib.decompress(packed[body_start:]))
    return {name: _unpack_detail(entry) for name, entry in body.items()}


def _unpack_detail(entry: dict[str, Any]) -> Detail:
    if "tokens" in entry:
        is_unknown = np.isin(np.arange(len(entry["tokens"])), entry["unknown"]).tolist()
        return TokenAttributions(entry["tokens"], np.frombuffer(entry["values"], "<f4"), is_unknown)
    shares = np.frombuffer(entry["values"], "<f2").reshape(entry["height"], -1)
    return shares.astype(float) * entry["scale"]


def flat(packed: bytes) -> Array:
    """Every pixel's and token's attribution in the stored bytes, as one vector."""
    vectors = [
        np.ravel(detail.attributions if isinstance(detail, TokenAttributions) else detail)
        for detail in unpack(packed).values()
    ]
    return np.concatenate(vectors)


def described(totals: dict[str, float], details: Mapping[str, Detail]) -> dict[str, Any]:
    """The keys of an explanation's JSON that show its images and texts.

    `totals` has each player's attribution. Under the key `attributions`, an image's map takes the
    place of its total.
    """
    maps = {}
    tokens = {}
    for name, detail in details.items():
        if isinstance(detail, TokenAttributions):
            tokens[name] = _describe_tokens(detail)
        else:
            maps[name] = _rounded_list(detail)
    return {"attributions": totals | maps, "totals": totals, "tokens": tokens}


def _describe_tokens(text: TokenAttributions) -> list[dict[str, Any]]:
    attributions = _rounded_list(text.attributions)
    return [
        {"token": token, "attribution": attribution, "unknown": unknown}
        for token, attribution, unknown in zip(text.tokens, attributions, text.unknown, strict=True)
    ]


def _rounded_list(values: Array) -> list[Any]:
    """The values, rounded so that the largest keeps eight digits. That halves the JSON."""
    largest = float(np.abs(values).max(initial=0))
    decimals = min(_MAX_DECIMAL_PLACES, 7 - int(np.floor(np.log10(largest)))) if largest else 0
    return np.round(values.astype(float), decimals).tolist()
