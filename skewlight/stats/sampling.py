"""Sampling rows with known chances."""

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats.bins import shares


def chances(mass: Array, count: int) -> Array:
    """In proportion to `mass`, for a sample of `count`. Some may be above 1."""
    return np.asarray(count * shares(mass))


def systematic_sample(inclusion: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Choose rows evenly through time, each with its own chance (Madow, 1949).

    `inclusion` has shape (rows,). The result is the chosen rows' indexes, and their chances.

    >>> systematic_sample(np.full(6, 0.5), np.random.default_rng(0))[0].tolist()
    [0, 2, 4]
    """
    chosen = np.flatnonzero(np.diff(np.floor(np.r_[0, np.cumsum(inclusion)] + random.random())))
    return chosen, inclusion[chosen]
