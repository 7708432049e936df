"""Rows like the training data's, made from a bundle alone.

The reference keeps the bins of a few thousand training rows, not their values. A value drawn
inside each bin gives rows with the training data's joint distribution, none of which is real.
"""

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows
from skewlight.stats.bins import FIRST_ABOVE, FIRST_INSIDE, FIRST_VALUE, MISSING


def stand_ins(bundle: Bundle) -> Rows:
    """One row for each of `bundle.reference.sample`, whose weights apply to them."""
    tracks, bins = bundle.reference.tracks, bundle.reference.sample.bins
    features, random = bundle.schema.features, np.random.default_rng(0)
    values = np.full((len(bins), len(features)), np.nan)
    for j, feature in enumerate(features):
        present = bins[:, j] != MISSING
        own, draws = bins[present, j].astype(int), random.random(present.sum())
        if feature.categorical:
            values[present, j] = _categories(own, bundle.binner.category_tables[j], draws)
        else:
            values[present, j] = _numbers(own, tracks.edges[j], tracks.typical[j], draws)
    return Rows(features, values)


def exact_weights(bundle: Bundle, column: int) -> Array:
    """Weights under which one feature's bins have their shares of all the training rows."""
    sample, counts = bundle.reference.sample, bundle.reference.distributions.counts[ALL, column]
    bins = sample.bins[:, column]
    return sample.weights * counts[bins] / np.bincount(bins, sample.weights)[bins] + 1e-12


def _categories(bins: Array, bin_of_category: Array, draws: Array) -> Array:
    order = np.argsort(bin_of_category, kind="stable")
    first, end = (np.searchsorted(bin_of_category[order], bins, side) for side in ("left", "right"))
    return order[first + (draws * (end - first)).astype(int)]


def _numbers(bins: Array, edges: Array, typical: Array, draws: Array) -> Array:
    low, middle, high = edges[bins - FIRST_VALUE - 1], typical[bins], edges[bins - FIRST_VALUE]
    # Half on each side of the bin's median, which matters in a long tail.
    drawn = middle + np.where(draws < 0.5, middle - low, high - middle) * (2 * draws - 1)
    if not (middle % 1).any():
        drawn = np.clip(np.round(drawn), np.floor(low) + 1, np.floor(high))
    else:
        rounded = to_digits(drawn, (high - low) / 8)
        drawn = np.where((low < rounded) & (rounded <= high), rounded, middle)
    least, most = edges[FIRST_INSIDE - FIRST_VALUE - 1], edges[FIRST_ABOVE - FIRST_VALUE - 1]
    one_value = high - low < 3e-6 * max(abs(least), abs(most), most - least)
    return np.where(one_value, middle, drawn)


def to_digits(values: Array, resolution: Array | float) -> Array:
    """Rounded to the decimal place that `resolution` reaches, as a person would write them."""
    places = -np.floor(np.log10(np.maximum(resolution, 1e-290)))
    up, down = 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)
    return np.round(values * up / down) * down / up + 0.0
