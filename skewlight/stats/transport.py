"""What a change in one feature's distribution does to the model's output.

Each *background* is a reference row for which the output is known with the feature moved to any
bin. The change is played out on them in the cheapest way that explains it, and after taking off
what sampling noise could explain; so the result is a lower bound, interactions included.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.schema.base import Array
from skewlight.stats.bins import FIRST_VALUE, shares

DRAWS = 8
#: Standard errors taken off every change of share.
_CAUTION = 1.5


@dataclass(frozen=True)
class Movement:
    #: For each background, the mean absolute change of the leading output.
    size: Array
    #: Changes of every output under DRAWS equally likely outcomes, shape (backgrounds, DRAWS, outputs).
    outcomes: Array


def play_out(
    responses: Array,
    own_bins: Array,
    reference: Array,
    base: Array,
    live: Array,
    leading: int,
    unusual: Array,
) -> Movement:
    """Move the backgrounds from the `base` counts to the `live` ones.

    `responses` has shape (backgrounds, BINS, outputs). `reference` holds the counts that the
    backgrounds were drawn from. Only the families marked in `unusual` move, so that a few new
    missing values are not charged with the day's weather.
    """
    variance = 1 / max(live.sum(), 1) + 1 / max(base.sum(), 1)
    before, now = shares(base), shares(live)
    # Values that go missing or unseen leave every bin alike.
    gained = np.maximum(now - before, 0)[:FIRST_VALUE] / max(before[FIRST_VALUE:].sum(), 1e-9)
    lost_missing = unusual[:FIRST_VALUE] & (gained == 0)
    rest = now.copy()
    rest[:FIRST_VALUE] = np.where(lost_missing, now[:FIRST_VALUE], before[:FIRST_VALUE])
    moves = (unusual[FIRST_VALUE] or lost_missing.any()) and now[FIRST_VALUE:].any()
    rest[FIRST_VALUE:] = shares(now[FIRST_VALUE:]) * (1 - rest[:FIRST_VALUE].sum())
    gained = np.maximum(gained - _CAUTION * np.sqrt(gained * np.abs(1 - gained) * variance), 0)
    gained = gained * unusual[:FIRST_VALUE]

    response, everyone = responses[:, :, leading], np.arange(len(responses))[:, None]
    order = np.argsort(response, axis=1, kind="stable")
    source = np.cumsum(before[order], axis=1)
    change = np.cumsum(rest[order], axis=1) - source if moves else np.zeros_like(source)
    middle = np.clip(source + change / 2, 0, 1)
    noise = _CAUTION * np.sqrt(middle * (1 - middle) * variance)
    change = np.sign(change) * np.maximum(np.abs(change) - noise, 0)
    size = (np.abs(change[:, :-1]) * np.diff(response[everyone, order])).sum(axis=1) * (1 - gained.sum())
    for special, share in enumerate(gained):
        size += share * (np.abs(response[:, special, None] - response) @ before)

    # A background keeps its rank among the rows, wherever their distribution goes.
    reference_shares = shares(reference)
    through_own = np.cumsum(reference_shares[order], axis=1)[order == own_bins[:, None]]
    within = (np.arange(DRAWS) + 0.5) / DRAWS
    ranks = through_own[:, None] - reference_shares[own_bins][:, None] * within

    def bins_at(distribution: Array) -> Array:
        passed = (distribution[:, None, :-1] < ranks[:, :, None]).sum(axis=2)
        return np.asarray(order[everyone, passed])

    starts, ends = bins_at(source), bins_at(np.maximum.accumulate(source + change, axis=1))
    # The same draws for every feature: features that go missing together do so in the same rows.
    draws = (np.arange(ranks.size).reshape(ranks.shape) * 0.6180339887) % 1
    special = np.searchsorted(np.cumsum(gained), draws, side="right")
    ends = np.where(special < FIRST_VALUE, special, ends)
    return Movement(size, responses[everyone, ends] - responses[everyone, starts])
