"""Seeds for random numbers that depend on one row alone, and never on its place in a batch.

With these, a row is sampled and explained in the same way when it is replayed. All seeds are
unsigned 64-bit integers.
"""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from skewlight.schema.arrays import Array

#: SplitMix64 adds this to its state in each step. It is 2**64 divided by the golden ratio.
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


def scramble(words: Array) -> Array:
    """The output function of SplitMix64: each bit of a result depends on every bit of its input."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def split_seeds(seeds: Array, count: int) -> Array:
    """`count` unrelated seeds for each seed, shape (seeds, count).

    They are the first outputs of the SplitMix64 generator (after Steele, Lea and Flood, 2014).

    >>> [hex(seed) for seed in split_seeds(np.zeros(1, np.uint64), 2)[0].tolist()]
    ['0xe220a8397b1dcdaf', '0x6e789e6aa1b965f4']
    """
    increments = np.arange(1, count + 1, dtype=np.uint64) * _SPLITMIX_INCREMENT
    return scramble(seeds[:, None] + increments)


def content_seeds(matrix: Array) -> Array:
    """A seed for each row, from the row's values as 32-bit floats."""
    # Equal values must have equal bits. Adding zero turns -0.0 into 0.0, and infinity stands for
    # all the bit patterns of NaN.
    canonical = np.where(np.isnan(matrix), np.inf, matrix + 0.0)
    words = canonical.astype(np.float32).view(np.uint32)
    column_multipliers = split_seeds(np.zeros(1, np.uint64), matrix.shape[1])[0]
    return scramble(words @ column_multipliers)


def identity_seed(event_id: str, index: int, bundle_digest: str) -> int:
    """The seed for sampling and explaining one prediction. `index` is its place in its event."""
    return int(identity_seeds([event_id], [index], bundle_digest)[0])


def identity_seeds(event_ids: Sequence[str], indexes: Sequence[int], bundle_digest: str) -> Array:
    """`identity_seed` for many predictions at once."""
    salt = int(bundle_digest[:12], 16)
    seeds = [
        xxh3_64_intdigest(event_id.encode(), salt + index)
        for event_id, index in zip(event_ids, indexes, strict=True)
    ]
    return np.array(seeds, np.uint64)
