"""XRAI's regions (Kapishnikov, Bolukbasi, Viégas and Terry, arXiv 1906.02825).

An image is cut into overlapping segments at six scales, and covered with them in order of
attribution per new pixel. Each pixel gets that density, so the map keeps its sum.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from scipy import ndimage

from skewlight.schema.base import Array

#: The settings are for this many pixels a side. Segments are found at that size.
_SIDE = 224
_SCALES = np.array([50, 100, 150, 250, 500, 1200]) / 255
_SIGMA, _SMALLEST_SEGMENT, _DILATION, _FEWEST_NEW_PIXELS = 0.8, 150, 5, 50

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compiled(function: _Function) -> _Function:
    return numba.njit(cache=True, nogil=True)(function)


def xrai(pixels: Array, attributions: Array) -> Array:
    """From shapes (height, width, channels) and (height, width)."""
    height, width = attributions.shape
    down, across = ((2 * np.arange(n) + 1) * _SIDE // (2 * n) for n in (height, width))
    labels = np.ascontiguousarray(segments(pixels)[:, down][:, :, across])
    area = height * width / _SIDE**2
    radius = round(_DILATION * area**0.5)
    reach = np.sqrt(radius**2 - np.arange(-radius, radius + 1) ** 2).astype(np.int64)
    regions, members = _dilate(labels, reach)
    fewest = max(1, round(_FEWEST_NEW_PIXELS * area))
    return _cover(regions, members, attributions.astype(float).ravel(), fewest).reshape(
        height, width
    )


def segments(pixels: Array) -> Array:
    """Felzenszwalb and Huttenlocher's, numbered across scales: shape (scales, 224, 224)."""
    image = (pixels - pixels.min()).astype(float) / (np.ptp(pixels) or 1) * 2 - 1
    if image.shape[:2] != (_SIDE, _SIDE):
        from skimage.transform import resize

        image = resize(image, (_SIDE, _SIDE), order=3, mode="constant", anti_aliasing=True)  # type: ignore[no-untyped-call]
    smooth = ndimage.gaussian_filter(image, (_SIGMA, _SIGMA, 0)).reshape(_SIDE**2, -1)
    one, other = _edges()
    costs = _costs(smooth, one, other)
    # The scales share one order of edges.
    order = np.argsort(costs)
    return _merge(one[order], other[order], costs[order], _SCALES).reshape(-1, _SIDE, _SIDE)


@cache
def _edges() -> tuple[Array, Array]:
    """The two ends of the edges between each pixel and its eight neighbours."""
    at = np.arange(_SIDE**2, dtype=np.int32).reshape(_SIDE, _SIDE)
    ones = at[:, 1:], at[1:], at[1:, 1:], at[:-1, 1:]
    others = at[:, :-1], at[:-1], at[:-1, :-1], at[1:, :-1]
    return np.concatenate(ones, axis=None), np.concatenate(others, axis=None)


@_compiled
def _costs(colors: Array, one: Array, other: Array) -> Array:
    costs = np.zeros(len(one))
    for edge in range(len(one)):
        for channel in range(colors.shape[1]):
            costs[edge] += (colors[one[edge], channel] - colors[other[edge], channel]) ** 2
    return np.sqrt(costs)


@_compiled
def _root(parent: Array, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@_compiled
def _merge(one: Array, other: Array, costs: Array, scales: Array) -> Array:
    pixels, count = _SIDE**2, 0
    labels, refused = np.empty((len(scales), pixels), np.int32), np.empty(len(costs), np.int32)
    for level, scale in enumerate(scales):
        parent, size = np.arange(pixels, dtype=np.int32), np.ones(pixels, np.int32)
        limit, waiting = np.full(pixels, scale), 0
        for edge in range(len(costs)):
            a, b = _root(parent, one[edge]), _root(parent, other[edge])
            if a != b and costs[edge] < min(limit[a], limit[b]):
                a, b = (a, b) if size[a] >= size[b] else (b, a)
                parent[b], size[a] = a, size[a] + size[b]
                limit[a] = costs[edge] + scale / size[a]
            elif a != b:
                refused[waiting], waiting = edge, waiting + 1
        for edge in refused[:waiting]:
            a, b = _root(parent, one[edge]), _root(parent, other[edge])
            if a != b and min(size[a], size[b]) < _SMALLEST_SEGMENT:
                a, b = (a, b) if size[a] >= size[b] else (b, a)
                parent[b], size[a] = a, size[a] + size[b]
        numbers = np.full(pixels, -1, np.int32)
        for pixel in range(pixels):
            root = _root(parent, pixel)
            if numbers[root] < 0:
                numbers[root], count = count, count + 1
            labels[level, pixel] = numbers[root]
    return labels


def _dilate(labels: Array, reach: Array) -> tuple[Array, Array]:
    """Pairs of a segment and a pixel within a disk of it, by pixel. `reach` is the disk's shape."""
    # Where each run of one label ends, so that a row of the disk is crossed in a step or two.
    width, count = labels.shape[2], int(labels.max()) + 1
    stops = np.where(
        labels[..., 1:] != labels[..., :-1], np.arange(1, width, dtype=np.int32), width
    )
    ends = np.full(labels.shape, width, np.int32)
    ends[..., :-1] = np.minimum.accumulate(stops[..., ::-1], axis=2)[..., ::-1]
    last_seen, room = np.full(count, -1), np.empty((2, width * count), np.int32)
    rows = [
        room[:, : _near_row(labels, ends, reach, y, last_seen, room)].copy()
        for y in range(labels.shape[1])
    ]
    regions, members = np.concatenate(rows, axis=1)
    return regions, members


@_compiled
def _near_row(
    labels: Array, ends: Array, reach: Array, y: int, last_seen: Array, pairs: Array
) -> int:
    """Write the pairs of one row's pixels, and return their number."""
    levels, height, width = labels.shape
    radius, count = len(reach) // 2, 0
    for x in range(width):
        pixel = y * width + x
        for level in range(levels):
            for row in range(max(y - radius, 0), min(y + radius + 1, height)):
                half = reach[row - y + radius]
                at, stop = max(x - half, 0), min(x + half + 1, width)
                while at < stop:
                    label = labels[level, row, at]
                    if last_seen[label] != pixel:
                        last_seen[label], pairs[0, count], pairs[1, count] = pixel, label, pixel
                        count += 1
                    at = ends[level, row, at]
    return count


@_compiled
def _cover(regions: Array, members: Array, attributions: Array, fewest: int) -> Array:
    """Take the densest region's new pixels, and take them out of every other region's sums."""
    counts, sums = np.bincount(regions), np.bincount(regions, attributions[members])
    pixel_ends, region_ends = np.cumsum(np.bincount(members)), np.cumsum(counts)
    starts, pixels_of = region_ends.copy(), np.empty_like(members)
    for pair, region in enumerate(regions):
        starts[region] -= 1
        pixels_of[starts[region]] = members[pair]
    result, free = np.empty_like(attributions), np.ones(len(attributions), np.bool_)
    while counts.max() >= fewest:
        densities = np.where(counts >= fewest, sums / np.maximum(counts, 1), -np.inf)
        best = densities.argmax()
        for pixel in pixels_of[starts[best] : region_ends[best]]:
            if free[pixel]:
                result[pixel], free[pixel] = densities[best], False
                for region in regions[pixel_ends[pixel - 1] if pixel else 0 : pixel_ends[pixel]]:
                    counts[region] -= 1
                    sums[region] -= attributions[pixel]
    if free.any():
        result[free] = attributions[free].mean()
    return result
