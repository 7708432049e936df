"""When a share changed, and whether it has changed back.

The functions take a series of blocks as two arrays of shape (blocks,). In each block, `inside` of
`among` events fell into the set of interest.
"""

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.stats.constants import ENDED_LOG_LIKELIHOOD
from skewlight.stats.g_test import deviance


def onset(inside: Array, among: Array, base_inside: float, base_among: float) -> int:
    """The index of the block from which on the share differs most surely from the base.

    This is the likelihood-ratio estimate of a change point in a binomial series (Hinkley and
    Hinkley, 1970), with the earlier share known from a sample of its own.

    >>> onset(np.array([10, 9, 11, 30, 28]), np.full(5, 100), base_inside=100, base_among=1000)
    3
    """
    deviances = deviance(
        _sums_to_end(inside), _sums_to_end(among), np.array(base_inside), np.array(base_among)
    )
    return int(deviances.argmax())


def has_ended(
    inside: Array,
    among: Array,
    base_share: float,
    min_blocks: int = 1,
    changed_share: float | None = None,
) -> bool:
    """Whether the last `min_blocks` or more blocks are clearly more like the base than the whole.

    The series starts at the onset, unless the `changed_share` is given. This is
    Page's CUSUM test (1954) for a return to the base.

    >>> has_ended(np.array([50, 50, 50, 10]), np.full(4, 100), base_share=0.1)
    True
    >>> has_ended(np.array([50, 50, 50, 45]), np.full(4, 100), base_share=0.1)
    False
    """
    # Both shares are kept away from 0 and 1, where their logarithms are infinite.
    changed_events = inside.sum() if changed_share is None else changed_share * among.sum()
    changed_share = (changed_events + 0.5) / (among.sum() + 1)
    base_share = min(max(base_share, 1e-6), 1 - 1e-6)
    log_ratios = inside * np.log(base_share / changed_share)
    log_ratios += (among - inside) * np.log((1 - base_share) / (1 - changed_share))
    evidence = np.cumsum(log_ratios[::-1])[min_blocks - 1 :].max(initial=0)
    return bool(evidence > ENDED_LOG_LIKELIHOOD)


def is_abrupt(inside: Array, among: Array, first: int, last_creep_start: int) -> bool:
    """Whether a step at the index `first` fits the shares better than any steady creep does.

    The creep may start at any index up to `last_creep_start`. The fits are by least squares.

    >>> among = np.full(6, 100)
    >>> is_abrupt(np.array([10, 11, 9, 30, 31, 29]), among, first=3, last_creep_start=1)
    True
    >>> is_abrupt(np.array([10, 14, 18, 22, 26, 30]), among, first=3, last_creep_start=1)
    False
    """
    starts = np.cumsum(among) - among
    creeps = np.maximum(starts + among / 2 - starts[: max(last_creep_start, 0) + 1, None], 0)
    shapes = np.vstack([np.arange(len(among)) >= first, creeps])
    centred = shapes - (shapes @ among / max(among.sum(), 1))[:, None]
    explained = (centred @ inside) ** 2 / np.maximum(centred**2 @ among, 1e-9)
    return bool(explained.argmax() == 0)


def _sums_to_end(counts: Array) -> Array:
    return np.cumsum(counts[::-1])[::-1]
