"""Systematic sampling (Madow, 1949): weighted samples with less noise than independent draws."""

import numpy as np

from skewlight.schema.arrays import Array


def systematic_sample(weights: Array, count: int) -> Array:
    """`count` ascending indexes, in which each index occurs in proportion to its weight.

    >>> systematic_sample(np.array([1.0, 0.0, 3.0]), 4).tolist()
    [0, 2, 2, 2]
    """
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(count) + 0.5) * cumulative[-1] / count)


def shuffled_sample(weights: Array, count: int, random: np.random.Generator) -> Array:
    """A systematic sample in random order, which no pattern in the rows' order can bias."""
    order = random.permutation(len(weights))
    return random.permutation(order[systematic_sample(weights[order], count)])
