"""Slow and simple computations that tests compare with. They share no code with the product."""

import math
from itertools import combinations, pairwise

import numpy as np


def brute_force_shapley(predict, row, baseline, groups=None):
    """Shapley values from their definition (Shapley, 1953), by scoring every coalition.

    `predict` takes a matrix, which may hold objects. `groups` lists the columns of each player. By
    default each column is a player.
    """
    groups = groups or [[column] for column in range(len(row))]
    players = range(len(groups))
    coalitions = [
        coalition for size in range(len(players) + 1) for coalition in combinations(players, size)
    ]
    mixed_rows = np.tile(baseline, (len(coalitions), 1))
    for mixed_row, coalition in zip(mixed_rows, coalitions, strict=True):
        columns = [column for player in coalition for column in groups[player]]
        mixed_row[columns] = row[columns]
    worth = dict(zip(coalitions, np.ravel(predict(mixed_rows)).astype(float), strict=True))
    values = np.zeros(len(players))
    for coalition in coalitions:
        for player in set(players) - set(coalition):
            gain = worth[tuple(sorted((*coalition, player)))] - worth[coalition]
            values[player] += gain / (len(players) * math.comb(len(players) - 1, len(coalition)))
    return values


def relative_error(estimate, truth):
    """For each row, the total absolute error as a share of the total absolute attribution."""
    return np.abs(estimate - truth).sum(axis=-1) / np.abs(truth).sum(axis=-1)


def random_weights(sizes, seed=0):
    """Weights for a dense network with layers of these sizes: kernel, bias, kernel, bias, ..."""
    random = np.random.default_rng(seed)
    weights = []
    for input_size, output_size in pairwise(sizes):
        weights.append(random.normal(size=(input_size, output_size)) * 1.5 / input_size**0.5)
        weights.append(random.normal(size=output_size) * 0.3)
    return [array.astype(np.float32) for array in weights]


def _hidden_layers(weights):
    """The kernel and the bias of each layer but the last."""
    return list(zip(weights[:-2:2], weights[1:-2:2], strict=True))


def logits(weights, rows):
    """The output of a dense ReLU network, without a last activation."""
    hidden = rows
    for kernel, bias in _hidden_layers(weights):
        hidden = np.maximum(hidden @ kernel + bias, 0)
    return hidden @ weights[-2] + weights[-1]


def path_integral(weights, row, baseline, steps=4000):
    """Integrated Gradients (Sundararajan, Taly and Yan, 2017) of the first of the `logits`.

    The integral uses the midpoint rule, and the gradients are back-propagated by hand.
    """
    midpoints = (np.arange(steps)[:, None] + 0.5) / steps
    hidden = baseline + midpoints * (row - baseline)
    kernels_and_masks = []
    for kernel, bias in _hidden_layers(weights):
        hidden = np.maximum(hidden @ kernel + bias, 0)
        kernels_and_masks.append((kernel, hidden > 0))
    gradients = weights[-2][:, 0]
    for kernel, is_active in reversed(kernels_and_masks):
        gradients = (gradients * is_active) @ kernel.T
    return gradients.mean(axis=0) * (row - baseline)
