"""XRAI: attributions for regions (Kapishnikov, Bolukbasi, Viégas and Terry, arXiv 1906.02825).

An image is cut into segments at six scales. Each segment is widened a little, and is then called a
*region*. The regions overlap. They are chosen one by one to cover the image, the one with the
highest mean attribution on its uncovered pixels first. Those pixels all get that mean, so the map
keeps its sum.
"""

import numpy as np

from skewlight.explainers.regions.segmentation import SIDE_PIXELS, compiled, segment
from skewlight.schema.arrays import Array

# Both settings are for an image of 224 by 224 pixels, and are scaled to the image's real size.
#: A segment is widened by this radius, so that it includes the edges around it.
_DILATION_PIXELS = 5
#: A region is not chosen if it would cover fewer new pixels.
_MIN_NEW_PIXELS = 50


def xrai(pixels: Array, attributions: Array) -> Array:
    """A map in which each pixel has the mean attribution of its region.

    `pixels` has shape (height, width, channels). `attributions` and the result have shape (height,
    width).

    >>> pixels = np.zeros((224, 224, 1))
    >>> attributions = np.zeros((224, 224))
    >>> attributions[0, 0] = 224 * 224
    >>> np.unique(xrai(pixels, attributions)).tolist()  # A blank image is a single region.
    [1.0]
    """
    height, width = attributions.shape
    labels = segment(pixels)[:, _nearest_indexes(height)][:, :, _nearest_indexes(width)]
    area_ratio = height * width / SIDE_PIXELS**2
    radius = round(_DILATION_PIXELS * area_ratio**0.5)
    regions, members = _dilate(np.ascontiguousarray(labels), radius)
    min_new_pixels = max(1, round(_MIN_NEW_PIXELS * area_ratio))
    means = _cover(regions, members, attributions.astype(float).ravel(), min_new_pixels)
    return means.reshape(height, width)


def _nearest_indexes(length: int) -> Array:
    """For each of `length` rows or columns, the nearest one in the segmented image."""
    return (2 * np.arange(length) + 1) * SIDE_PIXELS // (2 * length)


def _dilate(labels: Array, radius: int) -> tuple[Array, Array]:
    """Widen every segment by a disk. `labels` has shape (scales, height, width).

    Returns two arrays that list pairs of a region and one of its pixels, in order of the pixels.
    """
    _, height, width = labels.shape
    label_count = int(labels.max()) + 1
    half_widths = np.sqrt(radius**2 - np.arange(-radius, radius + 1) ** 2).astype(np.int64)
    run_ends = _run_ends(labels)
    last_pixel_of_label = np.full(label_count, -1)
    buffer = np.empty((2, width * label_count), np.int32)
    pairs_by_row = []
    for y in range(height):
        count = _dilate_row(labels, run_ends, half_widths, y, last_pixel_of_label, buffer)
        pairs_by_row.append(buffer[:, :count].copy())
    regions, members = np.concatenate(pairs_by_row, axis=1)
    return regions, members


def _run_ends(labels: Array) -> Array:
    """For each pixel, the next column in its row that has another label, or else the width.

    With these, a row of the disk is crossed in one or two steps.

    >>> _run_ends(np.array([[[7, 7, 8]]])).tolist()
    [[[2, 2, 3]]]
    """
    width = labels.shape[2]
    label_changes = labels[..., 1:] != labels[..., :-1]
    change_columns = np.where(label_changes, np.arange(1, width, dtype=np.int32), width)
    run_ends = np.full(labels.shape, width, np.int32)
    run_ends[..., :-1] = np.minimum.accumulate(change_columns[..., ::-1], axis=2)[..., ::-1]
    return run_ends


@compiled
def _dilate_row(
    labels: Array,
    run_ends: Array,
    half_widths: Array,
    y: int,
    last_pixel_of_label: Array,
    pairs: Array,
) -> int:
    """Write into `pairs` each label within the disk around each pixel of row `y`, with that pixel.

    Returns the number of pairs. `half_widths` has half the width of each row of the disk.
    `last_pixel_of_label` is working memory that keeps a pair from being written twice.
    """
    levels, height, width = labels.shape
    radius = len(half_widths) // 2
    count = 0
    for x in range(width):
        pixel = y * width + x
        for level in range(levels):
            for row in range(max(y - radius, 0), min(y + radius + 1, height)):
                half_width = half_widths[row - y + radius]
                column = max(x - half_width, 0)
                stop = min(x + half_width + 1, width)
                while column < stop:
                    label = labels[level, row, column]
                    if last_pixel_of_label[label] != pixel:
                        last_pixel_of_label[label] = pixel
                        pairs[0, count] = label
                        pairs[1, count] = pixel
                        count += 1
                    column = run_ends[level, row, column]
    return count


@compiled
def _cover(regions: Array, members: Array, attributions: Array, min_new_pixels: int) -> Array:
    """Cover the image with regions, and return each pixel's new attribution, shape (pixels,).

    `regions` and `members` are the pairs from `_dilate`.
    """
    # The number and the summed attributions of each region's pixels that are not covered yet.
    counts = np.bincount(regions)
    sums = np.bincount(regions, attributions[members])
    # The pairs are in order of their pixels. A counting sort gives them in order of regions too.
    pixel_ends = np.cumsum(np.bincount(members))
    region_ends = np.cumsum(counts)
    region_starts = region_ends.copy()
    members_by_region = np.empty_like(members)
    for pair, region in enumerate(regions):
        region_starts[region] -= 1
        members_by_region[region_starts[region]] = members[pair]

    result = np.empty_like(attributions)
    is_uncovered = np.ones(len(attributions), np.bool_)
    while counts.max() >= min_new_pixels:
        means = np.where(counts >= min_new_pixels, sums / np.maximum(counts, 1), -np.inf)
        best = means.argmax()
        for pixel in members_by_region[region_starts[best] : region_ends[best]]:
            if is_uncovered[pixel]:
                result[pixel] = means[best]
                is_uncovered[pixel] = False
                first_pair = pixel_ends[pixel - 1] if pixel else 0
                for region in regions[first_pair : pixel_ends[pixel]]:
                    counts[region] -= 1
                    sums[region] -= attributions[pixel]
    if is_uncovered.any():
        result[is_uncovered] = attributions[is_uncovered].mean()
    return result
