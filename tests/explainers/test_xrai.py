"""XRAI's regions, against a slow and plain version that is built on scikit-image."""

import numpy as np
from scipy import ndimage
from skimage import data, morphology, segmentation

from skewlight.explainers.regions.xrai import xrai


def scikit_image_regions(photo):
    """The flat pixel indexes of each widened segment, at the six published scales."""
    scaled = (photo - photo.min()) / np.ptp(photo) * 2 - 1
    regions = []
    for scale in (50, 100, 150, 250, 500, 1200):
        labels = segmentation.felzenszwalb(scaled, scale, sigma=0.8, min_size=150)
        for label in np.unique(labels):
            mask = ndimage.binary_dilation(labels == label, morphology.disk(5))
            regions.append(np.flatnonzero(mask))
    return regions


def greedy_cover(regions, attributions):
    """Give the region with the highest mean its mean, remove its pixels, and repeat."""
    means = np.zeros(len(attributions))
    is_uncovered = np.ones(len(attributions), bool)
    while True:
        remainders = [pixels[is_uncovered[pixels]] for pixels in regions]
        regions = [pixels for pixels in remainders if len(pixels) >= 50]
        if not regions:
            break
        best = max(regions, key=lambda pixels: attributions[pixels].mean())
        means[best] = attributions[best].mean()
        is_uncovered[best] = False
    means[is_uncovered] = attributions[is_uncovered].sum() / max(is_uncovered.sum(), 1)
    return means


def test_xrai_ranks_scikit_images_segments_by_their_density():
    photo = ndimage.gaussian_filter(data.coffee()[100:324, 200:424] / 255, (3, 3, 0))
    attributions = np.random.default_rng(0).normal(size=(224, 224)) + photo[:, :, 0]
    expected = greedy_cover(scikit_image_regions(photo), attributions.ravel())
    assert np.isclose(xrai(photo, attributions).ravel(), expected).mean() > 0.99
