"""MMD-critic: prototypes that stand for a set of points, and criticisms that they misrepresent.

Kim, Khanna and Koyejo (2016), "Examples are not enough, learn to criticize!".
"""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from skewlight.schema.base import Array

#: The kernel is square, so more points than this are judged by an even sample of them.
_MOST_POINTS = 2_000


def mmd_critic(points: Array, prototypes: int, criticisms: int) -> tuple[Array, Array]:
    """The indexes of both, each in the order of their choice."""
    sample = np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS])
    kernel = rbf_kernel(points[sample])
    chosen = _prototypes(kernel, min(prototypes, len(np.unique(points[sample], axis=0))))
    return sample[chosen], sample[_criticisms(kernel, chosen, criticisms)]


def rbf_kernel(points: Array) -> Array:
    """Falls to 1/e at half the median squared distance."""
    gaps = pdist(points[:: len(points) // 256 + 1], "sqeuclidean")
    width = np.median(gaps[gaps > 0]) / 2 if gaps.any() else 1
    return np.exp(cdist(points, points, "sqeuclidean") / -width)


def _prototypes(kernel: Array, count: int) -> list[int]:
    """Each lowers most the squared discrepancy between the prototypes and all points."""
    density, nearness = kernel.mean(axis=0), np.zeros(len(kernel))
    chosen: list[int] = []
    for size in range(1, count + 1):
        gain = size * density - nearness
        gain[(kernel[chosen] == 1).any(axis=0)] = -np.inf
        chosen.append(int(gain.argmax()))
        nearness += kernel[chosen[-1]]
    return chosen


def _criticisms(kernel: Array, prototypes: list[int], count: int) -> list[int]:
    """Where the points are denser than the prototypes say; a log-determinant keeps them apart."""
    witness = kernel.mean(axis=0) - kernel[prototypes].mean(axis=0)
    # The paper also takes points with a negative witness, but those lie right beside a prototype.
    eligible = (witness > 0) & (kernel[prototypes] < 1).all(axis=0)
    residual, factors = np.ones(len(kernel)), np.empty((0, len(kernel)))
    chosen: list[int] = []
    while len(chosen) < count and (open := eligible & (residual > 1e-6)).any():
        gain = witness + np.log(np.maximum(residual, 1e-6))
        chosen.append(best := int(np.where(open, gain, -np.inf).argmax()))
        factor = (kernel[best] - factors[:, best] @ factors) / np.sqrt(residual[best])
        residual, factors = residual - factor**2, np.vstack([factors, factor])
    return chosen
