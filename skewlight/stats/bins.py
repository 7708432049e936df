"""Fixed bins for a feature's values. Counts in them add up exactly across consumers and time.

Every feature has the same 96 bins, so that a statistic can run on all features at once. The first
bin is for missing values and the second for unseen categories. The values follow, ascending.

A number has a "ladder" of ever wider bins below the training range, then the bins inside that
range, and then a ladder above it. Categories are ordered by their effect on the model's output.
The layout is part of the bundle's format.
"""

import numpy as np

from skewlight.schema.arrays import Array

BINS = 96
MISSING = 0
UNSEEN = 1
FIRST_VALUE = 2
VALUE_BINS = BINS - FIRST_VALUE
#: Where the bins beyond the training range begin, in widths of that range.
LADDER = np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16, 64, 256, 1024, 4096])
FIRST_INSIDE = FIRST_VALUE + len(LADDER)
FIRST_ABOVE = BINS - len(LADDER)
OUT_OF_RANGE = np.r_[FIRST_VALUE:FIRST_INSIDE, FIRST_ABOVE:BINS]
#: The bins that lie outside the training range by an eighth of its width or more.
FAR_OUT = np.r_[FIRST_VALUE : FIRST_INSIDE - 2, FIRST_ABOVE + 2 : BINS]
#: The numbers of values for which comparing with every edge pays, and still fits the cache.
_FEWEST_TO_COMPARE = 3_000
_COMPARED_AT_ONCE = 16_384
_INNER_EDGES = FIRST_ABOVE - FIRST_INSIDE - 1
_QUANTILES = np.r_[0.001, 0.004, 0.015, np.arange(1, 24) / 24, 0.985, 0.996, 0.999]
#: Edges at even steps resolve gaps and long tails, which quantiles skip. They avoid round numbers.
_EVEN_STEPS = (np.arange(12) + 0.4871) / 12
#: A number with this share of the rows gets a bin to itself.
_FREQUENT_SHARE = 1 / 16
#: At most this many of a feature's categories get a bin each, if there are too many for all to.
_MOST_SINGLE_CATEGORIES = 64
#: A category with fewer rows than this may be among the most frequent only by chance.
_FEWEST_ROWS_FOR_A_BIN = 30


def out_of_range_within(widths: float) -> Array:
    """The bins that lie outside the training range by less than so many of its widths."""
    rungs = int(np.searchsorted(LADDER, widths))
    return np.arange(BINS)[
        np.r_[FIRST_INSIDE - rungs : FIRST_INSIDE, FIRST_ABOVE : FIRST_ABOVE + rungs]
    ]


def numeric_bins(values: Array, weights: Array) -> tuple[Array, Array]:
    """Choose a number's bins from its training values and their weights, both of shape (rows,).

    Returns the edges, of shape (VALUE_BINS - 1,), and a typical value for each of the BINS.
    """
    present = ~np.isnan(values)
    mass: Array
    if present.any():
        distinct, inverse = np.unique(values[present], return_inverse=True)
        mass = np.bincount(inverse, weights[present])
    else:
        distinct = np.zeros(1)
        mass = np.ones(1)
    low = distinct[0]
    high = distinct[-1]
    width = (high - low) or abs(high) or 1.0
    # Edges keep this far from any value, so that a value rounded to 32 bits stays in its bin.
    slack = 1e-6 * max(abs(low), abs(high), width)
    inner = _inner_edges(distinct, mass, slack)
    ladder = slack + width * LADDER
    padding = np.full(_INNER_EDGES - len(inner), high + slack)
    edges = np.r_[low - ladder[::-1], inner, padding, high + ladder]
    return edges, np.r_[np.nan, np.nan, _typical_values(edges, distinct, mass)]


def _inner_edges(distinct: Array, mass: Array, slack: float) -> Array:
    """The edges inside the training range, from its sorted distinct values and their weights."""
    low = distinct[0]
    high = distinct[-1]
    # A frequent value has a bin to itself, because a tree may split very close to it.
    all_values_fit = 2 * len(distinct) <= _INNER_EDGES - len(_EVEN_STEPS)
    is_frequent = all_values_fit | (mass > mass.sum() * _FREQUENT_SHARE)
    # Gap i lies between the distinct values i and i + 1.
    frequent_gaps = np.flatnonzero(is_frequent[:-1] | is_frequent[1:])
    other_mass = np.cumsum(mass * ~is_frequent)
    quantile_gaps = np.searchsorted(other_mass, _QUANTILES * other_mass[-1])
    quantile_gaps = np.setdiff1d(quantile_gaps, [*frequent_gaps, len(mass) - 1])
    quantile_edges = (distinct[quantile_gaps] + distinct[quantile_gaps + 1]) / 2
    # The most important come first. Quantiles are shuffled, so that any surplus thins them evenly.
    candidates = np.concatenate(
        [
            np.c_[distinct[frequent_gaps] + slack, distinct[frequent_gaps + 1] - slack].ravel(),
            low + (high - low) * _EVEN_STEPS,
            np.random.default_rng(0).permutation(quantile_edges),
        ]
    )
    return np.unique(candidates[(low < candidates) & (candidates < high)][:_INNER_EDGES])


def _typical_values(edges: Array, distinct: Array, mass: Array) -> Array:
    """Each bin's weighted median in training, or its middle if training left it empty."""
    bounds = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
    typical = (bounds[:-1] + bounds[1:]) / 2
    cumulative_share = np.cumsum(mass) / mass.sum()
    occupied_bins, first_values = np.unique(np.searchsorted(edges, distinct), return_index=True)
    share_before = np.r_[0, cumulative_share][first_values]
    share_after = np.r_[share_before[1:], 1]
    medians = np.searchsorted(cumulative_share, (share_before + share_after) / 2)
    typical[occupied_bins] = distinct[np.minimum(medians, len(distinct) - 1)]
    return typical


def category_bins(mass: Array, effect: Array) -> tuple[Array, Array]:
    """Each category's bin, and the most frequent category of each of the BINS.

    Frequent categories get a bin each. The others are pooled with those of like effect. Equal
    effects are ordered at random: in the order of their mass, the categories that were lucky in
    training would share bins, and those bins would lose traffic that never changed.
    """
    by_mass = np.argsort(-mass, kind="stable")
    if len(mass) <= VALUE_BINS:
        single = by_mass
    else:
        frequent = max(int(np.count_nonzero(mass >= _FEWEST_ROWS_FOR_A_BIN)), 1)
        single = by_mass[: min(frequent, _MOST_SINGLE_CATEGORIES)]
    pooled = by_mass[len(single) :]
    tie_break = np.random.default_rng(0).random(len(mass))
    group = np.empty(len(mass), int)
    group[single] = np.arange(len(single))
    by_effect = pooled[np.lexsort((tie_break[pooled], effect[pooled]))]
    pools = VALUE_BINS - len(single)
    group[by_effect] = len(single) + np.arange(len(pooled)) * pools // max(len(pooled), 1)
    _, firsts = np.unique(group[by_mass], return_index=True)
    leaders = by_mass[firsts]
    order = np.lexsort((tie_break[leaders], effect[leaders]))
    typical = np.full(BINS, np.nan)
    typical[FIRST_VALUE : FIRST_VALUE + len(order)] = leaders[order]
    return (FIRST_VALUE + np.argsort(order)[group]).astype(np.uint8), typical


def bin_numbers(values: Array, edges: Array) -> Array:
    """The bin of each value. NaN is missing."""
    return np.where(np.isnan(values), MISSING, FIRST_VALUE + _edges_below(values, edges))


def _edges_below(values: Array, edges: Array) -> Array:
    """For many values, comparing each with every edge is five times as fast as a binary search.

    >>> values = np.arange(40_000) % 5 / 2
    >>> edges = np.array([0.5, 1.0, 1.0, np.inf])
    >>> np.array_equal(_edges_below(values, edges), np.searchsorted(edges, values))
    True
    """
    if np.ndim(values) != 1 or len(values) < _FEWEST_TO_COMPARE:
        return np.asarray(np.searchsorted(edges, values))
    counts = np.empty(len(values), int)
    for start in range(0, len(values), _COMPARED_AT_ONCE):
        chunk = np.ascontiguousarray(values[start : start + _COMPARED_AT_ONCE])
        is_above = (chunk > edges[:, None]).view(np.uint8)
        counts[start : start + len(chunk)] = is_above.sum(axis=0, dtype=np.uint8)
    return counts


def bin_categories(codes: Array, bin_of_category: Array) -> Array:
    """The bin of each category code. NaN is missing, and a code past the last is unseen."""
    known = codes < len(bin_of_category)
    bins = np.where(np.isnan(codes), MISSING, UNSEEN)
    bins[known] = bin_of_category[codes[known].astype(int)]
    return bins


def count(bins: Array, weights: Array | None = None) -> Array:
    """Counts of shape (tracks, BINS) from bins of shape (rows, tracks)."""
    tracks = bins.shape[1]
    cells = (bins + np.arange(tracks) * BINS).ravel()
    repeated = None if weights is None else np.repeat(weights, tracks)
    return np.bincount(cells, repeated, tracks * BINS).reshape(tracks, BINS)


def shares(counts: Array) -> Array:
    """Counts divided by their sum over the last axis."""
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-12))


def effective_size(weights: Array) -> float:
    """How many equally weighted rows carry as much information (Kish, 1965).

    >>> effective_size(np.array([1.0, 1.0, 2.0, 4.0, 2.0, 2.0]))
    4.8
    """
    return float(weights.sum() ** 2 / max((weights**2).sum(), 1e-300))
