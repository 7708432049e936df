"""What a change in one feature's distribution does to the model's output.

Each *background* is a reference row for which the output is known with the feature moved to any
bin. The change is played out on them in the cheapest way that explains it, and after taking off
what sampling noise could explain; so the result is a lower bound, interactions included.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats.bins import FAR_OUT, FIRST_VALUE, shares
from skewlight.stats.constants import DRAWS, SCATTERED_SHARE, TRANSPORT_CAUTION

#: Multiples of the golden ratio spread evenly between 0 and 1, and need no random numbers.
_GOLDEN_RATIO = 0.6180339887
#: A distribution function lies well within a span of this size.
_ROW_OFFSET = 4


@dataclass(frozen=True)
class Movement:
    #: The output whose change was made as small as possible.
    output_index: int
    #: Of that output, shape (backgrounds,).
    mean_absolute_change: Array
    #: Every output's change in equally likely outcomes, shape (backgrounds, DRAWS, outputs).
    outcomes: Array


def play_out(
    responses: Array,
    background_bins: Array,
    reference: Array,
    base: Array,
    live: Array,
    output_index: int,
    unusual_families: Array,
    is_numeric: bool,
    keeps_order: bool = False,
) -> Movement:
    """Move the backgrounds from the `base` counts to the `live` ones.

    The cheapest way is the monotone coupling, the optimal transport in one dimension (Villani,
    2003). Missing and unseen values are the exception: they hit rows of every bin alike.

    `responses` has shape (backgrounds, BINS, outputs). `reference` holds the counts that the
    backgrounds were drawn from. All counts have shape (BINS,). Only the `unusual_families` move,
    so that a few new missing values are not blamed for a seasonal change of the other values.

    With `keeps_order`, a number's values keep their order instead, as under a factor or an offset.
    That may cost more, where the output rises and falls along the feature.

    >>> responses = np.arange(96.0).reshape(1, 96, 1)  # The output equals the bin's number.
    >>> base, live = 1e6 * np.eye(96)[[40, 43]]
    >>> movement = play_out(responses, np.array([40]), base, base, live, 0, np.ones(3, bool), True)
    >>> round(float(movement.mean_absolute_change[0]), 1)
    3.0
    """
    response = responses[:, :, output_index]
    order = np.argsort(response, axis=1, kind="stable")
    if keeps_order and is_numeric:
        order = np.broadcast_to(np.arange(len(base)), order.shape)
    rows = np.arange(len(responses))[:, None]
    before = shares(base)
    source = np.cumsum(before[order], axis=1)

    scattered = np.arange(FIRST_VALUE)
    gained, change = _split_change(base, live, scattered, unusual_families, order, source)
    moved = (np.abs(change[:, :-1]) * np.diff(response[rows, order])).sum(axis=1)
    size = moved * (1 - gained.sum())
    for bin, share in zip(scattered, gained, strict=True):
        size += share * (np.abs(response[:, bin, None] - response) @ before)

    if is_numeric and 0 < (shares(live) - before)[FAR_OUT].sum() < SCATTERED_SHARE:
        scattered = np.r_[scattered, FAR_OUT]
        gained, change = _split_change(base, live, scattered, unusual_families, order, source)
    # A background keeps its rank among the rows, wherever their distribution goes.
    ranks = _draw_ranks(shares(reference), background_bins, order)
    starts = _bins_at(ranks, source, order)
    ends = _bins_at(ranks, np.maximum.accumulate(source + change, axis=1), order)
    # Every feature has the same draws, so features that go missing together do so in the same rows.
    draws = (np.arange(ranks.size).reshape(ranks.shape) * _GOLDEN_RATIO) % 1
    hit = np.searchsorted(np.cumsum(gained), draws, side="right")
    ends = np.where(hit < len(scattered), scattered[np.minimum(hit, len(scattered) - 1)], ends)
    outcomes = responses[rows, ends] - responses[rows, starts]
    if keeps_order and is_numeric:
        size = np.abs(outcomes[:, :, output_index]).mean(axis=1)
    return Movement(output_index, size, outcomes)


def mix_up(responses: Array, base: Array, share: float, output_index: int) -> Movement:
    """Give this share of the backgrounds the values of other rows, drawn from the `base` counts."""
    rows = np.arange(len(responses))[:, None]
    draws = (np.arange(len(responses) * DRAWS).reshape(-1, DRAWS) * _GOLDEN_RATIO) % 1
    # The draws below `share` are hit, and they spread evenly over the base's values.
    bins = np.searchsorted(np.cumsum(shares(base)), np.minimum(draws / share, 1 - 1e-9))
    outcomes = responses[rows, np.minimum(bins, len(base) - 1)] * (draws < share)[:, :, None]
    return Movement(output_index, np.abs(outcomes[:, :, output_index]).mean(axis=1), outcomes)


def _split_change(
    base: Array, live: Array, scattered: Array, unusual_families: Array, order: Array, source: Array
) -> tuple[Array, Array]:
    """Split a change of shares in two parts, each without what sampling noise could explain.

    The first is the share of rows that go to each `scattered` bin, from all bins alike. The second
    is the rest, as a change of `source`: the base's distribution function along each background's
    `order` of the bins. Both of those have shape (backgrounds, BINS).
    """
    variance = 1 / max(live.sum(), 1) + 1 / max(base.sum(), 1)
    before = shares(base)
    now = shares(live)
    others = np.ones(len(now), bool)
    others[scattered] = False
    is_unusual = unusual_families[np.minimum(scattered, FIRST_VALUE)]

    gained = np.maximum(now - before, 0)[scattered] / max(before[others].sum(), 1e-9) * is_unusual
    total = min(float(gained.sum()), 1)
    trust = max(1 - TRANSPORT_CAUTION * np.sqrt((1 - total) * variance / max(total, 1e-12)), 0)

    has_lost = is_unusual & (now[scattered] < before[scattered])
    rest = now.copy()
    rest[scattered] = np.where(has_lost, now[scattered], before[scattered])
    rest[others] = shares(now[others]) * (1 - rest[scattered].sum())
    moves = (unusual_families[FIRST_VALUE] or has_lost.any()) and now[others].any()
    change = np.cumsum(rest[order], axis=1) - source if moves else np.zeros_like(source)
    middle = np.clip(source + change / 2, 0, 1)
    sure = np.abs(change) - TRANSPORT_CAUTION * np.sqrt(middle * (1 - middle) * variance)
    return gained * trust, np.sign(change) * np.maximum(sure, 0)


def _draw_ranks(reference_shares: Array, background_bins: Array, order: Array) -> Array:
    """Ranks that spread evenly through each background's bin, shape (backgrounds, DRAWS)."""
    bin_ends = np.cumsum(reference_shares[order], axis=1)[order == background_bins[:, None]]
    bin_shares = reference_shares[background_bins]
    return bin_ends[:, None] - bin_shares[:, None] * (np.arange(DRAWS) + 0.5) / DRAWS


def _bins_at(ranks: Array, distributions: Array, order: Array) -> Array:
    """The bin at which each background's distribution function reaches each of its ranks."""
    rows = np.arange(len(order))[:, None]
    bin_count = order.shape[1]
    # One search serves all backgrounds, because each row is lifted clear of the row before.
    offsets = _ROW_OFFSET * rows
    positions = np.searchsorted((distributions + offsets).ravel(), ranks + offsets)
    return order[rows, np.clip(positions - rows * bin_count, 0, bin_count - 1)]
