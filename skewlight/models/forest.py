"""Any tree ensemble as flat arrays, and the compiled walk through them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numba
import numpy as np

from skewlight.models.base import Emits, Encoded, Model, to_scores
from skewlight.schema.base import Array
from skewlight.schema.rows import Rows

log = logging.getLogger(__name__)
#: Without Numba's reference counts, which would cost more than the walk; so nothing may allocate.
compiled: Callable[[Any], Any] = numba.njit(nogil=True, cache=True, _nrt=False)

LEAF = -1
_NUMERIC, _ZERO_IS_MISSING, _CATEGORICAL = 0, 1, 2
_LIGHTGBM_ZERO = 1e-35

NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("column", "i4"),
        ("left", "i4"),
        ("right", "i4"),
        ("first_code", "i4"),
        ("code_count", "i4"),
        ("test", "u1"),
        ("missing_left", "?"),
        ("listed_left", "?"),
    ],
    align=True,
)


@dataclass(frozen=True)
class Tree:
    """One tree, by node. A value at or below the threshold goes left; a leaf's `left` is LEAF."""

    column: Any
    threshold: Any
    left: Any
    right: Any
    missing_left: Any
    #: Shape (nodes, outputs of this tree), added to the scores from `first_output` on.
    values: Array
    first_output: int = 0
    #: For categorical nodes, the codes that go to one side; all others go to the other.
    listed: dict[int, Sequence[int]] = field(default_factory=dict)
    listed_left: bool = True
    zero_is_missing: Any = False


@dataclass(frozen=True)
class Forest:
    nodes: Array
    is_listed: Array
    values: Array
    roots: Array
    first_outputs: Array
    width: int

    @staticmethod
    def of(trees: Sequence[Tree]) -> "Forest":
        roots = np.cumsum([0] + [len(tree.left) for tree in trees])
        nodes = np.zeros(roots[-1], NODE)
        tables, table_end = [np.zeros(1, bool)], 1
        for tree, root in zip(trees, roots.tolist(), strict=False):
            own = nodes[root : root + len(tree.left)]
            leaf = np.asarray(tree.left) == LEAF
            own["left"] = np.where(leaf, LEAF, np.add(tree.left, root))
            own["right"] = np.add(tree.right, root)
            own["column"], own["threshold"] = tree.column, tree.threshold
            own["missing_left"], own["listed_left"] = tree.missing_left, tree.listed_left
            own["test"] = np.where(tree.zero_is_missing, _ZERO_IS_MISSING, _NUMERIC)
            for node, codes in tree.listed.items():
                tables.append(np.bincount(np.asarray(codes, int)) > 0)
                own["test"][node], own["first_code"][node] = _CATEGORICAL, table_end
                own["code_count"][node] = len(tables[-1])
                table_end += len(tables[-1])
        values = np.concatenate([tree.values for tree in trees], dtype=float)
        first_outputs = np.array([tree.first_output for tree in trees])
        width = int(first_outputs.max()) + values.shape[1]
        return Forest(nodes, np.concatenate(tables), values, roots[:-1], first_outputs, width)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.nodes, self.is_listed, self.values, self.roots, self.first_outputs

    def sums(self, matrix: Array) -> Array:
        sums = np.zeros((len(matrix), self.width))
        _add_leaves(*self.arrays, np.ascontiguousarray(matrix, float), sums)
        return sums

    def within_blend(self, first_column: int, weight: float) -> "Forest":
        nodes = self.nodes.copy()
        nodes["column"] += first_column
        return replace(self, nodes=nodes, values=self.values * weight)


def forest_model(
    trees: Sequence[Tree] | None,
    encode: Callable[[Rows], Array],
    owner: Array,
    native: Callable[[Array], Array],
    examples: Rows,
    emits: Emits,
) -> Model:
    """A model that walks these trees, provided that they give the library's own scores.

    If they do not (linear leaves, a custom first estimate), the library is called instead.
    """

    def native_scores(matrix: Array) -> Array:
        return np.asarray(
            to_scores(np.asarray(native(matrix), float).reshape(len(matrix), -1), emits)
        )

    if trees:
        forest, probe = Forest.of(trees), encode(examples)
        expected = native_scores(probe)
        gaps = expected - forest.sums(probe) if forest.width == expected.shape[1] else np.inf
        offset = np.median(np.atleast_2d(gaps), axis=0)
        if np.isfinite(offset).all() and np.abs(gaps - offset).max() <= 1e-5 * (
            np.abs(expected).max() + 1
        ):
            return Model(
                lambda rows: Encoded(encode(rows), lambda matrix: forest.sums(matrix) + offset),
                owner,
                forests=(forest,),
            )
        log.info("The model is more than a sum of trees, so it is explained as a black box.")
    return Model(lambda rows: Encoded(encode(rows), native_scores), owner)


@compiled
def goes_left(node: Any, is_listed: Array, value: float) -> bool:
    if value != value:
        return bool(node.missing_left)
    if node.test != _NUMERIC:
        if node.test == _CATEGORICAL:
            listed = 0 <= value < node.code_count and is_listed[node.first_code + int(value)]
            return bool(listed == node.listed_left)
        if abs(value) <= _LIGHTGBM_ZERO:
            return bool(node.missing_left)
    return bool(value <= node.threshold)


@compiled
def _add_leaves(
    nodes: Array,
    is_listed: Array,
    values: Array,
    roots: Array,
    first_outputs: Array,
    matrix: Array,
    sums: Array,
) -> None:
    # A block of rows stays in the cache while every tree passes over it.
    for start in range(0, len(matrix), 128):
        for tree in range(len(roots)):
            for row in range(start, min(start + 128, len(matrix))):
                at = np.uint64(roots[tree])
                while nodes[at].left != LEAF:
                    node = nodes[at]
                    left = goes_left(node, is_listed, matrix[row, np.uint64(node.column)])
                    at = np.uint64(node.left if left else node.right)
                for output in range(values.shape[1]):
                    sums[row, first_outputs[tree] + output] += values[at, output]
