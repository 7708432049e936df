"""What a change in one feature's distribution does to the model's output.

Each *background* is a reference row for which the output is known with the feature moved to any
bin. The change is played out on them in the cheapest way that explains it, and after taking off
what sampling noise could explain; so the result is a lower bound, interactions included.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.schema.base import Array
from skewlight.stats.bins import FAR_OUT, FIRST_VALUE, shares

DRAWS = 16
#: Standard errors taken off every change of share.
_CAUTION = 1.5


@dataclass(frozen=True)
class Movement:
    #: For each background, the mean absolute change of the leading output.
    size: Array
    #: Every output's change in equally likely outcomes, shape (backgrounds, DRAWS, outputs).
    outcomes: Array


def play_out(
    responses: Array,
    own_bins: Array,
    reference: Array,
    base: Array,
    live: Array,
    leading: int,
    unusual: Array,
    numeric: bool,
) -> Movement:
    """Move the backgrounds from the `base` counts to the `live` ones.

    `responses` has shape (backgrounds, BINS, outputs). `reference` holds the counts that the
    backgrounds were drawn from. Only the families marked in `unusual` move, so that a few new
    missing values are not charged with the day's weather.
    """
    variance = 1 / max(live.sum(), 1) + 1 / max(base.sum(), 1)
    before, now = shares(base), shares(live)
    special = np.arange(FIRST_VALUE)
    order = np.argsort(responses[:, :, leading], axis=1, kind="stable")
    response, everyone = responses[:, :, leading], np.arange(len(responses))[:, None]
    source = np.cumsum(before[order], axis=1)

    def split(landing: Array) -> tuple[Array, Array]:
        """The share that lands in each of some bins, coming from all bins alike; and the change
        in each background's distribution function that the rest amounts to."""
        others = np.ones(len(now), bool)
        others[landing] = False
        tested = unusual[np.minimum(landing, FIRST_VALUE)]
        gained = np.maximum(now - before, 0)[landing] / max(before[others].sum(), 1e-9)
        lost = tested & (now[landing] < before[landing])
        rest = now.copy()
        rest[landing] = np.where(lost, now[landing], before[landing])
        rest[others] = shares(now[others]) * (1 - rest[landing].sum())
        moves = (unusual[FIRST_VALUE] or lost.any()) and now[others].any()
        change = np.cumsum(rest[order], axis=1) - source if moves else np.zeros_like(source)
        middle = np.clip(source + change / 2, 0, 1)
        sure = np.abs(change) - _CAUTION * np.sqrt(middle * (1 - middle) * variance)
        total = min(float((gained * tested).sum()), 1)
        trust = max(1 - _CAUTION * np.sqrt((1 - total) * variance / max(total, 1e-12)), 0)
        return gained * tested * trust, np.sign(change) * np.maximum(sure, 0)

    gained, change = split(special)
    size = (np.abs(change[:, :-1]) * np.diff(response[everyone, order])).sum(axis=1) * (
        1 - gained.sum()
    )
    for bin, share in zip(special, gained, strict=True):
        size += share * (np.abs(response[:, bin, None] - response) @ before)

    # A few values far out of range are rows hit at random, not the tail pushed further.
    if numeric and 0 < (now - before)[FAR_OUT].sum() < 0.5:
        special = np.r_[special, FAR_OUT]
        gained, change = split(special)
    # Otherwise a background keeps its rank among the rows, wherever their distribution goes.
    reference_shares = shares(reference)
    through_own = np.cumsum(reference_shares[order], axis=1)[order == own_bins[:, None]]
    ranks = (
        through_own[:, None]
        - reference_shares[own_bins][:, None] * (np.arange(DRAWS) + 0.5) / DRAWS
    )

    def bins_at(distribution: Array) -> Array:
        # One search for all backgrounds, each lifted clear of the one before.
        passed = np.searchsorted((distribution + 4 * everyone).ravel(), ranks + 4 * everyone)
        return order[everyone, np.clip(passed - everyone * len(now), 0, len(now) - 1)]

    starts, ends = bins_at(source), bins_at(np.maximum.accumulate(source + change, axis=1))
    # The same draws for every feature: features that go missing together do so in the same rows.
    draws = (np.arange(ranks.size).reshape(ranks.shape) * 0.6180339887) % 1
    landed = np.searchsorted(np.cumsum(gained), draws, side="right")
    ends = np.where(landed < len(special), special[np.minimum(landed, len(special) - 1)], ends)
    return Movement(size, responses[everyone, ends] - responses[everyone, starts])
