"""The sentences of an alert."""

import numpy as np

from skewlight.drawing import formats
from skewlight.monitors.context import Context
from skewlight.schema.base import Array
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
    return f"{share:.0%}" if share >= 0.095 or share < 0.0005 else f"{share:.1%}"


def moment(seconds: float) -> str:
    return f"{formats.moment(seconds)} UTC"


def among(scope: str | None) -> str:
    return (
        "" if scope is None else " among rare predictions" if scope == "rare" else f" where {scope}"
    )


def surplus(
    context: Context, track: int, changed: Array, live: Array, base: Array
) -> tuple[Array, str]:
    """The bins that gained, as a mask, and in words; `changed` is the set that was most unusual."""
    gain, bins = shares(live) - shares(base), np.arange(BINS)
    for special, words in (MISSING, "missing"), (UNSEEN, "a category unseen in training"):
        if changed[special] and gain[special] > 0:
            return bins == special, words
    gain[:FIRST_VALUE] = -np.inf
    if context.binner.categorical[track]:
        top = [int(b) for b in np.argsort(-gain)[:3] if gain[b] >= gain.max() / 2 > 0]
        return np.isin(bins, top), " or ".join(
            category(context, track, b) for b in top
        ) or "present"
    # The run of bins with the greatest total gain, trimmed of those that add little.
    running = np.r_[0, np.cumsum(gain[FIRST_VALUE:] - 1e-3 * max(gain.max(), 0))]
    end = int((running - np.minimum.accumulate(running)).argmax())
    first, last = FIRST_VALUE + int(running[: end + 1].argmin()), FIRST_VALUE + max(end - 1, 0)
    edges = np.r_[-np.inf, context.reference.tracks.edges[track], np.inf]
    low, high = edges[first - FIRST_VALUE], edges[last - FIRST_VALUE + 1]
    run = (first <= bins) & (bins <= last)
    bottom, top_edge = bound(low, edges), bound(high, edges)
    outside = " (outside the training range)" * (last < FIRST_INSIDE or first >= FIRST_ABOVE)
    if first == FIRST_VALUE or last < FIRST_INSIDE:
        return run, f"below {top_edge}{outside}"
    if last == BINS - 1 or first >= FIRST_ABOVE:
        return run, f"above {bottom}{outside}"
    return run, bottom if bottom == top_edge else f"between {bottom} and {top_edge}"


def bound(edge: float, edges: Array) -> str:
    """An edge without the slack that keeps rounded values in their bins."""
    width = edges[FIRST_ABOVE - FIRST_VALUE] - edges[FIRST_INSIDE - FIRST_VALUE]
    return f"{round(edge, 3 - int(np.floor(np.log10(max(width, 1e-300))))) + 0.0:g}"


def category(context: Context, track: int, bin: int) -> str:
    feature = context.bundle.schema.features[track]
    others = int((context.binner.category_tables[track] == bin).sum()) - 1
    name = repr(feature.categories[int(context.reference.tracks.typical[track, bin])])
    return f"{name} (or one of {others} like it)" if others else name


def output_name(context: Context, watched: int) -> str:
    output = context.bundle.output
    if output.task == "regression":
        return "the prediction" if output.link == "identity" else "the prediction's logarithm"
    index = context.bundle.manifest.watched[watched] if output.task == "multiclass" else 1
    return f"the {output.scale.removeprefix('centered-')} of class {output.classes[index]}"


def consequence(name: str, shift: float, size: float, gained: float, lost: float) -> str:
    """`shift` and `size` are the mean change and mean absolute change; the others are per event."""
    way = "both ways" if abs(shift) < size / 3 else "up" if shift > 0 else "down"
    text = f"That moves {name} {way} by at least {size:.2g} on average"
    if size < 1e-6:
        text = f"That hardly moves {name}"
    if max(gained, lost) < 5e-5:
        return text + ", and changes almost no rare decision."
    return (
        text
        + f"; in 10,000 events about {gained * 1e4:,.0f} rare decisions are gained "
        + f"and {lost * 1e4:,.0f} lost."
    )
