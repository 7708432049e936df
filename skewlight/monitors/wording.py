"""The phrases that the summaries of findings are made of."""

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.drawing import formats
from skewlight.monitors import constants
from skewlight.monitors.findings import RARE_SCOPE
from skewlight.schema.arrays import Array
from skewlight.stats.bins import (
    BINS,
    FIRST_ABOVE,
    FIRST_INSIDE,
    FIRST_VALUE,
    MISSING,
    UNSEEN,
    shares,
)


def percent(share: float) -> str:
    low, high = constants.DECIMAL_PERCENT_RANGE
    return f"{share:.1%}" if low <= share < high else f"{share:.0%}"


def moment(seconds: float) -> str:
    return f"{formats.moment(seconds)} UTC"


def among(scope: str | None) -> str:
    if scope is None:
        return ""
    return " among rare predictions" if scope == RARE_SCOPE else f" where {scope}"


def gained_values(
    bundle: Bundle, track: int, changed_bins: Array, live: Array, base: Array
) -> tuple[Array, str]:
    """The bins that gained, as a mask and in words. `changed_bins` is the most unusual set."""
    gain = shares(live) - shares(base)
    for special, words in (MISSING, "missing"), (UNSEEN, "a category unseen in training"):
        if changed_bins[special] and gain[special] > 0:
            return np.arange(BINS) == special, words
    gain[:FIRST_VALUE] = -np.inf
    if bundle.binner.categorical[track]:
        return _gained_categories(bundle, track, gain)
    return _gained_range(bundle, track, gain)


def _gained_categories(bundle: Bundle, track: int, gain: Array) -> tuple[Array, str]:
    least = gain.max() * constants.NAMED_CATEGORY_SHARE
    leaders = np.argsort(-gain)[: constants.NAMED_CATEGORIES]
    named = [int(bin) for bin in leaders if gain[bin] >= least > 0]
    words = " or ".join(category(bundle, track, bin) for bin in named)
    return np.isin(np.arange(BINS), named), words or "present"


def _gained_range(bundle: Bundle, track: int, gain: Array) -> tuple[Array, str]:
    """The run of bins with the greatest total gain (the maximum subarray)."""
    negligible = constants.NEGLIGIBLE_GAIN_SHARE * max(gain.max(), 0)
    running = np.r_[0, np.cumsum(gain[FIRST_VALUE:] - negligible)]
    end = int((running - np.minimum.accumulate(running)).argmax())
    first = FIRST_VALUE + int(running[: end + 1].argmin())
    last = FIRST_VALUE + max(end - 1, 0)
    in_run = (first <= np.arange(BINS)) & (np.arange(BINS) <= last)

    edges = np.r_[-np.inf, bundle.reference.tracks.edges[track], np.inf]
    low = bound(edges[first - FIRST_VALUE], edges)
    high = bound(edges[last - FIRST_VALUE + 1], edges)
    is_outside = last < FIRST_INSIDE or first >= FIRST_ABOVE
    remark = " (outside the training range)" if is_outside else ""
    if first == FIRST_VALUE or last < FIRST_INSIDE:
        return in_run, f"below {high}{remark}"
    if last == BINS - 1 or first >= FIRST_ABOVE:
        return in_run, f"above {low}{remark}"
    return in_run, low if low == high else f"between {low} and {high}"


def bound(edge: float, edges: Array) -> str:
    """A bin's edge, without the tiny offset that keeps rounded values in their bins."""
    width = edges[FIRST_ABOVE - FIRST_VALUE] - edges[FIRST_INSIDE - FIRST_VALUE]
    decimals = constants.EDGE_DIGITS - int(np.floor(np.log10(max(width, 1e-300))))
    # Adding zero turns -0.0 into 0.0.
    return f"{round(edge, decimals) + 0.0:g}"


def category(bundle: Bundle, track: int, bin: int) -> str:
    feature = bundle.schema.features[track]
    others = int((bundle.binner.category_tables[track] == bin).sum()) - 1
    name = repr(feature.categories[int(bundle.reference.tracks.typical[track, bin])])
    return f"{name} (or one of {others} like it)" if others else name


def output_name(bundle: Bundle, output_index: int) -> str:
    output = bundle.output
    if output.task == "regression":
        return "the prediction" if output.link == "identity" else "the prediction's logarithm"
    class_index = bundle.manifest.watched[output_index] if output.task == "multiclass" else 1
    return f"the {output.scale.removeprefix('centered-')} of class {output.classes[class_index]}"
