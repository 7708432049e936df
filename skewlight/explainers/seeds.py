"""Randomness that depends on a row's seed alone, never on its place in a batch."""

import numpy as np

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
