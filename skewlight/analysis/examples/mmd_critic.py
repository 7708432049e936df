"""MMD-critic: prototypes that stand for a set of points, and criticisms that they misrepresent.

Kim, Khanna and Koyejo (2016), "Examples are not enough, learn to criticize!". MMD is the maximum
mean discrepancy, which measures how much two sets of points differ.
"""

import numpy as np
from scipy.spatial.distance import cdist, pdist

from skewlight.schema.arrays import Array

#: The kernel has an entry for each pair of points, so a larger set is sampled down to this size.
_MAX_POINTS = 2_000
#: About this many points are enough to find the kernel's width.
_POINTS_FOR_WIDTH = 256
#: A point with less residual variance than this repeats a criticism that is already chosen.
_MIN_RESIDUAL = 1e-6


def mmd_critic(points: Array, prototype_count: int, criticism_count: int) -> tuple[Array, Array]:
    """The indexes of the prototypes and of the criticisms, in the order of their choice.

    `points` has shape (points, dimensions).

    >>> prototypes, criticisms = mmd_critic(np.array([[0.0], [0.0], [0.0], [5.0]]), 1, 1)
    >>> prototypes.tolist(), criticisms.tolist()
    ([0], [3])
    """
    sample = np.sort(np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS])
    kernel = rbf_kernel(points[sample])
    distinct_count = len(np.unique(points[sample], axis=0))
    prototypes = _choose_prototypes(kernel, min(prototype_count, distinct_count))
    criticisms = _choose_criticisms(kernel, prototypes, criticism_count)
    return sample[prototypes], sample[criticisms]


def rbf_kernel(points: Array) -> Array:
    """The Gaussian kernel, (points, points). It is 1/e at half the median squared distance."""
    stride = len(points) // _POINTS_FOR_WIDTH + 1
    squared_distances = pdist(points[::stride], "sqeuclidean")
    positive = squared_distances[squared_distances > 0]
    width = np.median(positive) / 2 if len(positive) else 1
    return np.exp(cdist(points, points, "sqeuclidean") / -width)


def _choose_prototypes(kernel: Array, count: int) -> list[int]:
    """Greedily add the point that most lowers the MMD between the prototypes and all points."""
    density = kernel.mean(axis=0)
    similarity_to_chosen = np.zeros(len(kernel))
    chosen: list[int] = []
    for size in range(1, count + 1):
        gain = size * density - similarity_to_chosen
        equals_a_prototype = (kernel[chosen] == 1).any(axis=0)
        gain[equals_a_prototype] = -np.inf
        best = int(gain.argmax())
        chosen.append(best)
        similarity_to_chosen += kernel[best]
    return chosen


def _choose_criticisms(kernel: Array, prototypes: list[int], count: int) -> list[int]:
    """Greedily add points where the data are denser than the prototypes suggest.

    The paper's log-determinant term keeps the criticisms apart. A point adds the log of its
    residual variance to that term, and an incremental Cholesky factorisation tracks the residuals.
    """
    witness = kernel.mean(axis=0) - kernel[prototypes].mean(axis=0)
    # The paper also takes points with a negative witness, but those lie right beside a prototype.
    eligible = (witness > 0) & (kernel[prototypes] < 1).all(axis=0)
    residual = np.ones(len(kernel))
    factors = np.empty((0, len(kernel)))
    chosen: list[int] = []
    while len(chosen) < count:
        available = eligible & (residual > _MIN_RESIDUAL)
        if not available.any():
            break
        gain = witness + np.log(np.maximum(residual, _MIN_RESIDUAL))
        best = int(np.where(available, gain, -np.inf).argmax())
        chosen.append(best)
        factor = (kernel[best] - factors[:, best] @ factors) / np.sqrt(residual[best])
        residual = residual - factor**2
        factors = np.vstack([factors, factor])
    return chosen
