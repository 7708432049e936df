"""Cutting an image into segments of similar colour, at several scales, for XRAI.

The method is that of Felzenszwalb and Huttenlocher, "Efficient graph-based image segmentation"
(2004). It follows scikit-image's `felzenszwalb`, but sorts the edges only once for all scales.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from scipy import ndimage

from skewlight.schema.arrays import Array

#: XRAI's published settings are for square images of this side, so images are segmented at it.
SIDE_PIXELS = 224
#: A larger scale gives larger segments.
_SCALES = np.array([50, 100, 150, 250, 500, 1200]) / 255
#: The standard deviation of the blur that is applied first.
_BLUR_PIXELS = 0.8
#: A smaller segment is merged into a neighbour.
_MIN_SEGMENT_PIXELS = 150

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile with numba, keep the result on disk, and let other threads run meanwhile."""
    return numba.njit(cache=True, nogil=True)(function)


def segment(pixels: Array) -> Array:
    """Each pixel's segment at each scale, shape (scales, 224, 224).

    `pixels` has shape (height, width, channels). No two scales use the same segment number.
    """
    # The scales are meant for values from -1 to 1.
    image = (pixels - pixels.min()).astype(float) / (np.ptp(pixels) or 1) * 2 - 1
    shape = (SIDE_PIXELS, SIDE_PIXELS)
    if image.shape[:2] != shape:
        from skimage.transform import resize

        image = resize(image, shape, order=3, mode="constant", anti_aliasing=True)  # type: ignore[no-untyped-call]
    blurred = ndimage.gaussian_filter(image, (_BLUR_PIXELS, _BLUR_PIXELS, 0))
    sources, targets = _edges()
    costs = _edge_costs(blurred.reshape(SIDE_PIXELS**2, -1), sources, targets)
    order = np.argsort(costs)
    labels = _merge_segments(sources[order], targets[order], costs[order], _SCALES)
    return labels.reshape(-1, SIDE_PIXELS, SIDE_PIXELS)


@cache
def _edges() -> tuple[Array, Array]:
    """The pixels at the two ends of each edge. An edge joins a pixel to one of its 8 neighbours."""
    pixels = np.arange(SIDE_PIXELS**2, dtype=np.int32).reshape(SIDE_PIXELS, SIDE_PIXELS)
    # The four directions are horizontal, vertical, and the two diagonals.
    sources = [pixels[:, 1:], pixels[1:], pixels[1:, 1:], pixels[:-1, 1:]]
    targets = [pixels[:, :-1], pixels[:-1], pixels[:-1, :-1], pixels[1:, :-1]]
    return np.concatenate(sources, axis=None), np.concatenate(targets, axis=None)


@compiled
def _edge_costs(colors: Array, sources: Array, targets: Array) -> Array:
    """The Euclidean distance between the colours at the two ends of each edge."""
    costs = np.zeros(len(sources))
    for edge in range(len(sources)):
        for channel in range(colors.shape[1]):
            costs[edge] += (colors[sources[edge], channel] - colors[targets[edge], channel]) ** 2
    return np.sqrt(costs)


@compiled
def _find_root(parents: Array, pixel: int) -> int:
    """The pixel that stands for this pixel's segment: union-find, with path halving."""
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel


@compiled
def _union(parents: Array, sizes: Array, root: int, other_root: int) -> int:
    """Merge two segments under the root of the larger one, and return that root."""
    larger = root if sizes[root] >= sizes[other_root] else other_root
    smaller = other_root if larger == root else root
    parents[smaller] = larger
    sizes[larger] += sizes[smaller]
    return larger


@compiled
def _merge_segments(sources: Array, targets: Array, costs: Array, scales: Array) -> Array:
    """Each pixel's segment, shape (scales, pixels), from edges in ascending order of cost."""
    pixel_count = SIDE_PIXELS**2
    labels = np.empty((len(scales), pixel_count), np.int32)
    boundary_edges = np.empty(len(costs), np.int32)
    label_count = 0
    for level, scale in enumerate(scales):
        parents = np.arange(pixel_count, dtype=np.int32)
        sizes = np.ones(pixel_count, np.int32)
        # A segment merges only across an edge that costs less than its threshold.
        thresholds = np.full(pixel_count, scale)
        boundary_count = 0
        for edge in range(len(costs)):
            root = _find_root(parents, sources[edge])
            other_root = _find_root(parents, targets[edge])
            if root == other_root:
                continue
            if costs[edge] < min(thresholds[root], thresholds[other_root]):
                merged = _union(parents, sizes, root, other_root)
                thresholds[merged] = costs[edge] + scale / sizes[merged]
            else:
                boundary_edges[boundary_count] = edge
                boundary_count += 1
        # Merge each segment that is too small across its cheapest edge.
        for edge in boundary_edges[:boundary_count]:
            root = _find_root(parents, sources[edge])
            other_root = _find_root(parents, targets[edge])
            if root != other_root and min(sizes[root], sizes[other_root]) < _MIN_SEGMENT_PIXELS:
                _union(parents, sizes, root, other_root)
        label_of_root = np.full(pixel_count, -1, np.int32)
        for pixel in range(pixel_count):
            root = _find_root(parents, pixel)
            if label_of_root[root] < 0:
                label_of_root[root] = label_count
                label_count += 1
            labels[level, pixel] = label_of_root[root]
    return labels
