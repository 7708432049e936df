"""Synthetic rows that resemble the training data, made from a bundle alone.

The reference keeps the bins of a few thousand training rows, but not their values. Drawing a
value inside each bin gives rows with the training data's joint distribution. None of them is real.
"""

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.stats.bins import FIRST_ABOVE, FIRST_INSIDE, FIRST_VALUE, MISSING

#: A drawn number keeps enough digits to tell this many parts of its bin apart.
_STEPS_PER_BIN = 8
#: A bin that is this narrow, relative to the feature's scale, was cut around a single value.
_SINGLE_VALUE_WIDTH = 3e-6


def synthetic_rows(bundle: Bundle) -> Rows:
    """One row for each row of `bundle.reference.sample`. The sample's weights apply to them."""
    tracks = bundle.reference.tracks
    sample_bins = bundle.reference.sample.bins
    features = bundle.schema.features
    random = np.random.default_rng(0)
    values = np.full((len(sample_bins), len(features)), np.nan)
    for column, feature in enumerate(features):
        present = sample_bins[:, column] != MISSING
        bins = sample_bins[present, column].astype(int)
        uniforms = random.random(present.sum())
        if feature.categorical:
            drawn = _draw_categories(bins, bundle.binner.category_tables[column], uniforms)
        else:
            drawn = _draw_numbers(bins, tracks.edges[column], tracks.typical[column], uniforms)
        values[present, column] = drawn
    return Rows(features, values)


def marginal_weights(bundle: Bundle, column: int) -> Array:
    """Weights for the synthetic rows that give one feature its exact training histogram."""
    sample = bundle.reference.sample
    training_counts = bundle.reference.distributions.counts[ALL, column]
    bins = sample.bins[:, column]
    return sample.weights * training_counts[bins] / np.bincount(bins, sample.weights)[bins] + 1e-12


def round_to_resolution(values: Array, resolution: Array | float) -> Array:
    """Round to the decimal place of the first digit of `resolution`.

    >>> round_to_resolution(np.array([3.14159, 1234.5]), np.array([0.02, 300])).tolist()
    [3.14, 1200.0]
    """
    decimals = -np.floor(np.log10(np.maximum(resolution, 1e-290)))
    # Negative powers of ten are not exact in floating point, so only positive ones are used.
    multiplier = 10.0 ** np.maximum(decimals, 0)
    divisor = 10.0 ** np.maximum(-decimals, 0)
    # Adding zero turns -0.0 into 0.0.
    return np.round(values * multiplier / divisor) * divisor / multiplier + 0.0


def _draw_categories(bins: Array, bin_of_category: Array, uniforms: Array) -> Array:
    """For each row, the code of one of the categories that share its bin."""
    codes_by_bin = np.argsort(bin_of_category, kind="stable")
    sorted_bins = bin_of_category[codes_by_bin]
    start = np.searchsorted(sorted_bins, bins, "left")
    end = np.searchsorted(sorted_bins, bins, "right")
    return codes_by_bin[start + (uniforms * (end - start)).astype(int)]


def _draw_numbers(bins: Array, edges: Array, medians: Array, uniforms: Array) -> Array:
    """For each row, a number inside its bin, with no more digits than a person would write."""
    low = edges[bins - FIRST_VALUE - 1]
    high = edges[bins - FIRST_VALUE]
    median = medians[bins]
    # Half of the draws fall on each side of the bin's median, which matters in a long tail.
    drawn = median + np.where(uniforms < 0.5, median - low, high - median) * (2 * uniforms - 1)
    whole_numbers = not (median % 1).any()
    if whole_numbers:
        drawn = np.clip(np.round(drawn), np.floor(low) + 1, np.floor(high))
    else:
        rounded = round_to_resolution(drawn, (high - low) / _STEPS_PER_BIN)
        drawn = np.where((low < rounded) & (rounded <= high), rounded, median)
    minimum = edges[FIRST_INSIDE - FIRST_VALUE - 1]
    maximum = edges[FIRST_ABOVE - FIRST_VALUE - 1]
    scale = max(abs(minimum), abs(maximum), maximum - minimum)
    return np.where(high - low < _SINGLE_VALUE_WIDTH * scale, median, drawn)
