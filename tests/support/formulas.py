"""Models whose analyses are known in closed form, and the rows that they are registered on."""

import numpy as np
import pandas as pd
from scipy.special import expit

import skewlight


def uniform(count, seed=0):
    values = np.random.default_rng(seed).random((count, 4)).round(4)
    return pd.DataFrame(values, columns=list("abcd"))


def register(folder, name, table=None, **options):
    table = uniform(4_000) if table is None else table
    return skewlight.register(f"{__name__}:{name}", table, folder / name, name=name, **options)


def plane(rows):
    """Decides for class 1 where 4a + 2b + c is 4 or more."""
    return expit(rows[:, :3] @ [4, 2, 1] - 4)


def corner(rows):
    """Flat, but for the corner where a and b are both above 0.5."""
    return np.where((rows[:, 0] > 0.5) & (rows[:, 1] > 0.5), 0.9, 0.1)


def needle(rows):
    """Flat, until all four features are high together."""
    return np.where((rows > 0.7).all(axis=1), 0.9, 0.1)


def curved(rows):
    return 3 * rows[:, 0] + rows[:, 1] ** 2 + 4 * (rows[:, 0] - 0.5) * (rows[:, 2] - 0.5)


def steeper(rows):
    """`curved`, and more of d: upwards for most rows, downwards where b is low."""
    return curved(rows) + rows[:, 3] * np.where(rows[:, 1] < 0.25, -1, 1)


def twins(rows):
    """High where a exceeds b, which in its training data they never do by much."""
    return expit(8 * (rows[:, 0] - rows[:, 1] - 0.4) + 8 * (rows[:, 2] - 0.5))
