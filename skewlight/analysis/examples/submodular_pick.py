"""Submodular pick: a few records that between them show the reasons that matter most.

Ribeiro, Singh and Guestrin (2016), arXiv 1602.04938, algorithm 2.
"""

import numpy as np

from skewlight.schema.base import Array

#: A record's main reasons are its few largest, as far as they have this share of the first.
_MAIN_REASONS, _MAIN_SHARE = 3, 0.33


def main_reasons(attributions: Array) -> Array:
    """Shape (rows, 2 x players): the size of each main reason up, then of each down; else zero.

    Attributions are dense, so that any one record would otherwise cover every feature.
    """
    sizes = np.abs(attributions)
    largest = np.sort(sizes, axis=1)[:, -_MAIN_REASONS:]
    least = np.maximum(largest[:, :1], _MAIN_SHARE * largest[:, -1:])
    main = np.where(sizes >= least, attributions, 0)
    return np.hstack([np.maximum(main, 0), np.maximum(-main, 0)])


def submodular_pick(explanations: Array, count: int) -> tuple[list[int], list[float]]:
    """Rows of a sparse matrix (rows, reasons), and the share of importance covered after each.

    It stops early once all is covered.
    """
    importance = np.sqrt(np.abs(explanations).sum(axis=0))
    has, left = (explanations != 0).astype(float), importance.copy()
    chosen: list[int] = []
    covered = []
    while len(chosen) < count and left.any():
        chosen.append(int((has @ left).argmax()))
        left[has[chosen[-1]] > 0] = 0
        covered.append(float(1 - left.sum() / importance.sum()))
    return chosen, covered
