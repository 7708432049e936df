"""Scoring each row with every one of several candidates in place of some of its values.

The candidates walk a tree together, as a set of bits. They part only at a split on a replaced
value, so 32 of them cost a few times what one row does.
"""

import numpy as np

from skewlight.models.forest import LEAF, Forest, compiled, goes_left
from skewlight.schema.arrays import Array

MOST_CANDIDATES = 32
#: This many rows' sums stay in the CPU's cache while every tree passes over them.
_ROWS_PER_BLOCK = 64
_ONE = np.uint64(1)
#: The powers of two up to 2^32 all leave different remainders when divided by this number.
_MODULUS = np.uint64(37)
_POSITION_OF_BIT = np.zeros(_MODULUS, np.uint64)
_POSITION_OF_BIT[2 ** np.arange(MOST_CANDIDATES + 1) % int(_MODULUS)] = range(MOST_CANDIDATES + 1)
_FORK = np.dtype([("node", "u4"), ("candidates", "u4")])


def sums_with_candidates(
    forest: Forest, matrix: Array, is_replaced: Array, candidates: Array
) -> Array:
    """The sums of the leaves, shape (rows, candidates, outputs).

    `is_replaced` is a mask of the encoded `matrix`. `candidates` are encoded rows, and give the
    values for those places.
    """
    assert len(candidates) <= MOST_CANDIDATES
    left_sets = np.zeros(len(forest.nodes), np.uint32)
    is_ever_replaced = is_replaced.any(axis=0)
    candidates = np.ascontiguousarray(candidates, float)
    _find_left_sets(forest.nodes, forest.is_listed, is_ever_replaced, candidates, left_sets)
    steps = np.zeros((len(matrix), forest.width, MOST_CANDIDATES + 1))
    _add_leaves(
        *forest.arrays,
        np.ascontiguousarray(matrix, float),
        np.ascontiguousarray(is_replaced),
        left_sets,
        np.uint32(2 ** len(candidates) - 1),
        np.empty(MOST_CANDIDATES, _FORK),
        steps,
    )
    return np.cumsum(steps[:, :, : len(candidates)], axis=2).transpose(0, 2, 1)


@compiled
def _find_left_sets(
    nodes: Array, is_listed: Array, is_ever_replaced: Array, candidates: Array, left_sets: Array
) -> None:
    """For each split on a replaced column, set the bit of each candidate that goes left."""
    for index in range(len(nodes)):
        node = nodes[index]
        if node.left != LEAF and is_ever_replaced[node.column]:
            for candidate in range(len(candidates)):
                if goes_left(node, is_listed, candidates[candidate, node.column]):
                    left_sets[index] |= 1 << candidate


@compiled
def _add_leaves(
    nodes: Array,
    is_listed: Array,
    values: Array,
    roots: Array,
    first_outputs: Array,
    matrix: Array,
    is_replaced: Array,
    left_sets: Array,
    everyone: int,
    forks: Array,
    steps: Array,
) -> None:
    """Add each leaf to the candidates that reach it. `forks` is the stack of branches to come.

    Candidates are usually sorted, so those that reach a leaf are one run of neighbours. `steps`
    holds the differences between neighbours, and so changes only at the two ends of a run.
    """
    for start in range(0, len(matrix), _ROWS_PER_BLOCK):
        for tree in range(len(roots)):
            for row in range(start, min(start + _ROWS_PER_BLOCK, len(matrix))):
                forks[0].node = roots[tree]
                forks[0].candidates = everyone
                open_forks = 1
                while open_forks:
                    open_forks -= 1
                    index = np.uint64(forks[np.uint64(open_forks)].node)
                    walking = forks[np.uint64(open_forks)].candidates
                    while nodes[index].left != LEAF:
                        node = nodes[index]
                        column = np.uint64(node.column)
                        if is_replaced[row, column]:
                            going_left = np.uint32(walking & left_sets[index])
                            left = going_left != 0
                            if left and going_left != walking:
                                forks[np.uint64(open_forks)].node = node.right
                                forks[np.uint64(open_forks)].candidates = walking ^ going_left
                                open_forks += 1
                                walking = going_left
                        else:
                            left = goes_left(node, is_listed, matrix[row, column])
                        index = np.uint64(node.left if left else node.right)
                    edges = np.uint64(walking) ^ (np.uint64(walking) << _ONE)
                    sign = 1.0
                    while edges:
                        lowest = edges & (~edges + _ONE)
                        candidate = _POSITION_OF_BIT[lowest % _MODULUS]
                        for output in range(values.shape[1]):
                            target = np.uint64(first_outputs[tree] + output)
                            steps[row, target, candidate] += sign * values[index, output]
                        edges ^= lowest
                        sign = -sign
