"""Sampling rows with known chances."""

import numpy as np

from skewlight.schema.base import Array
from skewlight.stats.bins import shares


def chances(mass: Array, count: int) -> Array:
    """In proportion to `mass`, for a sample of `count`. Some may be above 1."""
    return np.asarray(count * shares(mass))


def systematic_sample(inclusion: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Rows spread evenly through time, each with its given chance; and those chances."""
    chosen = np.flatnonzero(np.diff(np.floor(np.r_[0, np.cumsum(inclusion)] + random.random())))
    return chosen, inclusion[chosen]
