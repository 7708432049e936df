"""When a share changed, and whether it has changed back."""

import numpy as np

from skewlight.schema.base import Array
from skewlight.stats.g_test import deviance


def onset(inside: Array, among: Array, base_inside: float, base_among: float) -> int:
    """The block from which on the share differs most surely from the base."""
    since = np.cumsum(inside[::-1])[::-1], np.cumsum(among[::-1])[::-1]
    return int(deviance(*since, np.array(base_inside), np.array(base_among)).argmax())


def has_ended(inside: Array, among: Array, base_share: float, least: int = 1) -> bool:
    """Whether the last `least` or more blocks are clearly more like the base than the whole."""
    changed = (inside.sum() + 0.5) / (among.sum() + 1)
    base_share = min(max(base_share, 1e-6), 1 - 1e-6)
    for_base = inside * np.log(base_share / changed)
    for_base += (among - inside) * np.log((1 - base_share) / (1 - changed))
    return bool(np.cumsum(for_base[::-1])[least - 1 :].max(initial=0) > 7)
