"""Fixed bins for a feature's values. Counts in them merge exactly across consumers and time.

Every feature has the same layout, so that statistics run on all features at once: missing,
unseen, and then the values in ascending order. For a number those are a ladder of bins below the
training range, the range itself, and a ladder above. Categories ascend by their effect.
"""

import numpy as np

from skewlight.schema.base import Array

BINS = 96
MISSING, UNSEEN, FIRST_VALUE = 0, 1, 2
VALUE_BINS = BINS - FIRST_VALUE
#: Where the bins beyond the training range begin, in widths of that range.
LADDER = np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16, 64, 256, 1024, 4096])
FIRST_INSIDE, FIRST_ABOVE = FIRST_VALUE + len(LADDER), BINS - len(LADDER)
OUT_OF_RANGE = np.r_[FIRST_VALUE:FIRST_INSIDE, FIRST_ABOVE:BINS]
#: An eighth of the range beyond it, or more.
FAR_OUT = np.r_[FIRST_VALUE : FIRST_INSIDE - 2, FIRST_ABOVE + 2 : BINS]
_INNER_EDGES = FIRST_ABOVE - FIRST_INSIDE - 1
_QUANTILES = np.r_[0.001, 0.004, 0.015, np.arange(1, 24) / 24, 0.985, 0.996, 0.999]
#: Even steps across the range keep gaps and long tails apart. They avoid round numbers.
_EVEN_STEPS = (np.arange(12) + 0.4871) / 12
_OWN_BIN_CATEGORIES = 64
#: Among many categories, one with fewer rows may be among the most frequent only by chance.
_OWN_BIN_MASS = 30


def numeric_bins(values: Array, weights: Array) -> tuple[Array, Array]:
    """Edges of shape (VALUE_BINS - 1,), and a typical value for each of the BINS."""
    present = ~np.isnan(values)
    distinct, inverse = np.unique(values[present], return_inverse=True)
    if not len(distinct):
        distinct, inverse, weights, present = (
            np.zeros(1),
            np.zeros(1, int),
            np.ones(1),
            present[:1] | True,
        )
    mass = np.bincount(inverse, weights[present])
    below = np.cumsum(mass) / mass.sum()
    low, high = distinct[0], distinct[-1]
    width = (high - low) or abs(high) or 1.0
    # Edges keep this far from any value, so that one rounded to 32 bits stays in its bin.
    slack = 1e-6 * max(abs(low), abs(high), width)
    # A frequent value has a bin to itself: a tree may split a hair's breadth away from it.
    few = 2 * len(distinct) <= _INNER_EDGES - len(_EVEN_STEPS)
    frequent = few | (mass > mass.sum() / 16)
    beside = np.flatnonzero(frequent[:-1] | frequent[1:])
    others = np.cumsum(mass * ~frequent)
    after = np.setdiff1d(np.searchsorted(others, _QUANTILES * others[-1]), [*beside, len(mass) - 1])
    kinds = [
        np.c_[distinct[beside] + slack, distinct[beside + 1] - slack].ravel(),
        low + (high - low) * _EVEN_STEPS,
        np.random.default_rng(0).permutation((distinct[after] + distinct[after + 1]) / 2),
    ]
    inner = np.concatenate(kinds)
    inner = np.unique(inner[(low < inner) & (inner < high)][:_INNER_EDGES])
    ladder = slack + width * LADDER
    padding = np.full(_INNER_EDGES - len(inner), high + slack)
    edges = np.r_[low - ladder[::-1], inner, padding, high + ladder]

    outer = np.r_[2 * edges[0] - edges[1], edges, 2 * edges[-1] - edges[-2]]
    typical = (outer[:-1] + outer[1:]) / 2
    bin_of = np.searchsorted(edges, distinct)
    occupied, firsts = np.unique(bin_of, return_index=True)
    share_before = np.r_[0, below][firsts]
    medians = np.searchsorted(below, (share_before + np.r_[share_before[1:], 1]) / 2)
    typical[occupied] = distinct[np.minimum(medians, len(distinct) - 1)]
    return edges, np.r_[np.nan, np.nan, typical]


def category_bins(mass: Array, effect: Array) -> tuple[Array, Array]:
    """Each category's bin, and the most frequent category of each of the BINS.

    Frequent categories get a bin each. The others are pooled with those of like effect. Equal
    effects are ordered at random: in the order of their mass, the categories that were lucky in
    training would share bins, and those bins would lose traffic that never changed.
    """
    by_mass = np.argsort(-mass, kind="stable")
    frequent = max(int(np.count_nonzero(mass >= _OWN_BIN_MASS)), 1)
    single = by_mass[: len(mass) if len(mass) <= VALUE_BINS else min(frequent, _OWN_BIN_CATEGORIES)]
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
    return np.where(np.isnan(values), MISSING, FIRST_VALUE + np.searchsorted(edges, values))


def bin_categories(codes: Array, bin_of_category: Array) -> Array:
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
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-12))


def effective_size(weights: Array) -> float:
    """How many equally weighted rows carry as much information (Kish, 1965).

    >>> effective_size(np.array([1.0, 1.0, 2.0, 4.0, 2.0, 2.0]))
    4.8
    """
    return float(weights.sum() ** 2 / max((weights**2).sum(), 1e-300))
