"""Submodular pick: a few records that together show the reasons that matter most.

Ribeiro, Singh and Guestrin (2016), arXiv 1602.04938, algorithm 2.
"""

import numpy as np

from skewlight.schema.arrays import Array

#: A record's main reasons are among its few largest attributions.
_MAX_MAIN_REASONS = 3
#: A main reason also has at least this fraction of the size of the record's largest one.
_MIN_FRACTION_OF_LARGEST = 0.33


def main_reasons(attributions: Array) -> Array:
    """Keep only each record's largest attributions, and split them by their sign.

    Attributions are rarely zero, so without this step any one record would cover every feature.
    `attributions` has shape (records, players). The result has twice as many columns: the sizes
    of the reasons that raise the output, and then of those that lower it.

    >>> main_reasons(np.array([[2.0, -1.0, 0.1]])).tolist()
    [[2.0, 0.0, 0.0, 0.0, 1.0, 0.0]]
    """
    sizes = np.abs(attributions)
    largest = np.sort(sizes, axis=1)[:, -_MAX_MAIN_REASONS:]
    cutoff = np.maximum(largest[:, :1], _MIN_FRACTION_OF_LARGEST * largest[:, -1:])
    main = np.where(sizes >= cutoff, attributions, 0)
    return np.hstack([np.where(main > 0, main, 0), np.where(main < 0, -main, 0)])


def submodular_pick(explanations: Array, count: int) -> tuple[list[int], list[float]]:
    """Greedily pick up to `count` rows of a mostly zero matrix of shape (records, reasons).

    Returns the rows' indexes, and the share of the reasons' importance that is covered after each
    pick. It stops early once everything is covered.

    >>> submodular_pick(np.array([[4.0, 0.0], [5.0, 0.0], [0.0, 1.0]]), 3)
    ([0, 2], [0.75, 1.0])
    """
    importance = np.sqrt(np.abs(explanations).sum(axis=0))
    has_reason = (explanations != 0).astype(float)
    uncovered = importance.copy()
    chosen: list[int] = []
    coverages = []
    while len(chosen) < count and uncovered.any():
        best = int((has_reason @ uncovered).argmax())
        chosen.append(best)
        uncovered[has_reason[best] > 0] = 0
        coverages.append(float(1 - uncovered.sum() / importance.sum()))
    return chosen, coverages
