"""Answers that share no code with the product."""

import math
from itertools import combinations, pairwise

import numpy as np


def brute_force_shapley(predict, row, baseline, groups=None):
    """From the definition. `predict` takes a matrix, which may hold objects."""
    groups = groups or [[j] for j in range(len(row))]
    coalitions = [
        c for size in range(len(groups) + 1) for c in combinations(range(len(groups)), size)
    ]
    mixed = np.tile(baseline, (len(coalitions), 1))
    for own, coalition in zip(mixed, coalitions, strict=True):
        columns = [j for player in coalition for j in groups[player]]
        own[columns] = row[columns]
    worth = dict(zip(coalitions, np.ravel(predict(mixed)).astype(float), strict=True))
    values = np.zeros(len(groups))
    for coalition in coalitions:
        for player in set(range(len(groups))) - set(coalition):
            gain = worth[tuple(sorted((*coalition, player)))] - worth[coalition]
            values[player] += gain / (len(groups) * math.comb(len(groups) - 1, len(coalition)))
    return values


def relative_error(found, truth):
    return np.abs(found - truth).sum(axis=-1) / np.abs(truth).sum(axis=-1)


def random_weights(sizes, seed=0):
    random, weights = np.random.default_rng(seed), []
    for inputs, outputs in pairwise(sizes):
        weights += [
            random.normal(size=(inputs, outputs)) * 1.5 / inputs**0.5,
            random.normal(size=outputs) * 0.3,
        ]
    return [array.astype(np.float32) for array in weights]


def logits(weights, rows):
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        rows = np.maximum(rows @ kernel + bias, 0)
    return rows @ weights[-2] + weights[-1]


def path_integral(weights, row, baseline, steps=4000):
    """Integrated Gradients of the first logit: the midpoint rule and back-propagation by hand."""
    hidden, masks = baseline + (np.arange(steps)[:, None] + 0.5) / steps * (row - baseline), []
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        hidden = np.maximum(hidden @ kernel + bias, 0)
        masks.append(hidden > 0)
    slopes = weights[-2][:, 0]
    for kernel, mask in zip(weights[-4::-2], masks[::-1], strict=True):
        slopes = (slopes * mask) @ kernel.T
    return slopes.mean(axis=0) * (row - baseline)
