"""A mergeable summary of how scores rank the positive and the negative rows.

It works like a t-digest (Dunning and Ertl, 2019): neighbouring scores are pooled into points, by
their ranks and not by their values. So scores that all lie below 1e-30, or all within a millionth
of each other, are resolved as well as any. A point holds at most about a thousandth of either
class. Points are smaller among the highest scores, on which the average precision depends.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skewlight.schema.arrays import Array

#: A class is cut into this many equal shares. A digest has at most about four times as many points.
RESOLUTION = 1024
#: No point reaches across one of these scores. So counts at a whole percent are exact.
PERCENTS = np.arange(1, 100) / 100


@dataclass(frozen=True)
class ScoreDigest:
    """All three arrays have shape (points,). The scores ascend."""

    scores: Array
    #: How many positive and negative rows each point holds. Weights and chances give fractions.
    positives: Array
    negatives: Array


def digest_labels(scores: Array, is_positive: Array) -> ScoreDigest:
    """The digest of labelled rows. It is quicker than `digest_weights`, since it only sorts values.

    >>> digest = digest_labels(np.array([0.9, 0.2, 0.9]), np.array([True, False, False]))
    >>> digest.scores.tolist(), digest.positives.tolist(), digest.negatives.tolist()
    ([0.2, 0.9], [0.0, 1.0], [1.0, 1.0])
    """
    positive_scores, positives = _pool_one_class(scores.compress(is_positive))
    negative_scores, negatives = _pool_one_class(scores.compress(~is_positive))
    return digest_weights(
        np.concatenate([positive_scores, negative_scores]),
        np.concatenate([positives, np.zeros(len(negatives))]),
        np.concatenate([np.zeros(len(positives)), negatives]),
    )


def digest_weights(
    scores: Array, positives: Array, negatives: Array, resolution: int = RESOLUTION
) -> ScoreDigest:
    """The digest of rows that each count as some amount of a positive and of a negative row."""
    order = np.argsort(scores)
    order = order[(positives + negatives)[order] > 0]
    digest = ScoreDigest(scores[order], positives[order], negatives[order])
    if not len(order):
        return digest
    digest = _pool(digest, np.flatnonzero(_starts_run(digest.scores)))
    if len(digest.scores) <= 2 * resolution:
        return digest
    sizes = _sizes(digest, resolution)
    # A score that many rows share has a large size, so no neighbour's middle falls in its step.
    steps = np.floor(np.cumsum(sizes) - sizes / 2)
    is_start = _starts_run(steps)
    if resolution >= RESOLUTION:
        is_start[_boundaries(digest.scores, PERCENTS)] = True
    return _pool(digest, np.flatnonzero(is_start))


def merge_digests(digests: Sequence[ScoreDigest], resolution: int = RESOLUTION) -> ScoreDigest:
    """The digest of all the rows of one or more digests."""
    if len(digests) == 1:
        return digests[0]
    return digest_weights(
        np.concatenate([digest.scores for digest in digests]),
        np.concatenate([digest.positives for digest in digests]),
        np.concatenate([digest.negatives for digest in digests]),
        resolution,
    )


def _sizes(digest: ScoreDigest, resolution: int) -> Array:
    """How much of a point's capacity each score takes up."""
    rows = digest.positives + digest.negatives
    rows_above = np.cumsum(rows[::-1])[::-1]
    relative_sizes = rows / rows_above
    parts = (digest.positives, digest.negatives, relative_sizes)
    return resolution * np.sum([part / part.sum() for part in parts if part.any()], axis=0)


def _pool_one_class(scores: Array) -> tuple[Array, Array]:
    """Points of several times the digest's resolution, as their scores and their counts."""
    count = len(scores)
    if count <= 8 * RESOLUTION:
        return scores, np.ones(count)
    scores.sort()
    even_ranks = np.linspace(0, count - 1, 2 * RESOLUTION)
    top_ranks = count - np.geomspace(1, count, 2 * RESOLUTION)
    edges = scores[np.concatenate([even_ranks, top_ranks]).astype(int)]
    starts = _boundaries(scores, np.concatenate([edges, PERCENTS]))
    counts = np.diff(starts, append=count).astype(float)
    return _within_runs(np.add.reduceat(scores, starts) / counts, scores, starts), counts


def _boundaries(sorted_scores: Array, edges: Array) -> Array:
    """The positions at which to cut, so that the scores equal to each edge stand by themselves."""
    is_start = np.zeros(len(sorted_scores) + 1, bool)
    is_start[np.searchsorted(sorted_scores, edges, "left")] = True
    is_start[np.searchsorted(sorted_scores, edges, "right")] = True
    return np.flatnonzero(is_start[:-1])


def _starts_run(values: Array) -> Array:
    return np.concatenate([[True], values[1:] != values[:-1]])


def _pool(digest: ScoreDigest, starts: Array) -> ScoreDigest:
    if len(starts) == len(digest.scores):
        return digest
    positives = np.add.reduceat(digest.positives, starts)
    negatives = np.add.reduceat(digest.negatives, starts)
    score_sums = np.add.reduceat(digest.scores * (digest.positives + digest.negatives), starts)
    means = _within_runs(score_sums / (positives + negatives), digest.scores, starts)
    return ScoreDigest(means, positives, negatives)


def _within_runs(means: Array, sorted_scores: Array, starts: Array) -> Array:
    """Undo the rounding of a mean, so that equal scores stay exactly equal."""
    ends = np.append(starts[1:], len(sorted_scores))
    return np.clip(means, sorted_scores[starts], sorted_scores[ends - 1])
