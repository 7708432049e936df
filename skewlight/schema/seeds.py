"""Randomness that depends on a row's seed alone, never on its place in a batch."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from skewlight.schema.base import Array


def scramble(words: Array) -> Array:
    """The SplitMix64 output function: each bit of a result depends on every bit of its word."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def streams(seeds: Array, count: int) -> Array:
    """`count` unrelated seeds for each seed, shape (seeds, count)."""
    steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return scramble(seeds[:, None] + steps)


def content_seeds(matrix: Array) -> Array:
    """A seed for each row from its values."""
    words = np.where(matrix == matrix, matrix + 0.0, np.inf).astype(np.float32).view(np.uint32)
    return scramble(words @ streams(np.zeros(1, np.uint64), matrix.shape[1])[0])


def identity_seed(event_id: str, index: int, bundle_digest: str) -> int:
    """The seed of a prediction's draw and explanation, so that a replay gives the same record."""
    return int(identity_seeds([event_id], [index], bundle_digest)[0])


def identity_seeds(event_ids: Sequence[str], indexes: Sequence[int], bundle_digest: str) -> Array:
    salt = int(bundle_digest[:12], 16)
    pairs = zip(event_ids, indexes, strict=True)
    return np.array([xxh3_64_intdigest(id.encode(), salt + i) for id, i in pairs], np.uint64)
