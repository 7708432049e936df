"""A tree ensemble of any library as flat arrays, and the compiled code that scores rows with it.

Each adapter reads its library's trees into `Tree` objects. Tree SHAP works on the same arrays.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numba
import numpy as np

from skewlight.schema.arrays import Array

#: Compiles a function with Numba. Reference counting is off, because it would cost more than
#: walking the trees does. A function that is compiled this way must not allocate an array.
compiled: Callable[[Any], Any] = numba.njit(nogil=True, cache=True, _nrt=False)

#: The left child of a node that is a leaf.
LEAF = -1

# The kinds of test that a node can make.
_NUMERIC = 0
_ZERO_IS_MISSING = 1
_CATEGORICAL = 2

#: LightGBM treats a value of at most this size as zero.
_LIGHTGBM_ZERO = 1e-35
#: This many rows stay in the CPU's cache while every tree passes over them.
_ROWS_PER_BLOCK = 128

#: One node of a `Forest`. Most fields are those of `Tree`. A categorical node has `code_count`
#: entries in `Forest.is_listed`, from `first_code` on.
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
    """One tree, as sequences with an entry for each node.

    A value that is at or below a node's threshold goes to the left child.
    """

    #: The encoded column that each node tests.
    column: Any
    threshold: Any
    #: The index of each node's left child, or LEAF.
    left: Any
    right: Any
    #: Whether a missing value goes to the left.
    missing_left: Any
    #: Shape (nodes, outputs of this tree), added to the scores from `first_output` on.
    values: Array
    first_output: int = 0
    #: For categorical nodes, the codes that go to one side; all others go to the other.
    listed: dict[int, Sequence[int]] = field(default_factory=dict)
    #: Whether the listed codes go to the left.
    listed_left: bool = True
    #: Whether zero counts as missing. It is one flag for the tree, or a flag for each node.
    zero_is_missing: Any = False


@dataclass(frozen=True)
class Forest:
    """Many trees, whose nodes are joined into one array."""

    #: Of the type NODE.
    nodes: Array
    #: For each categorical node in turn, whether it lists the code 0, the code 1, and so on.
    is_listed: Array
    #: Shape (nodes, outputs of one tree).
    values: Array
    #: For each tree, the index of its root node.
    roots: Array
    #: For each tree, the first output that it adds to.
    first_outputs: Array
    #: The number of outputs.
    width: int

    @staticmethod
    def of(trees: Sequence[Tree]) -> "Forest":
        roots = np.cumsum([0] + [len(tree.left) for tree in trees])
        nodes = np.zeros(roots[-1], NODE)
        # The first entry is unused. It leaves something to concatenate if no node is categorical.
        code_tables = [np.zeros(1, bool)]
        next_code = 1
        for tree, root in zip(trees, roots.tolist(), strict=False):
            tree_nodes = nodes[root : root + len(tree.left)]
            is_leaf = np.asarray(tree.left) == LEAF
            tree_nodes["left"] = np.where(is_leaf, LEAF, np.add(tree.left, root))
            tree_nodes["right"] = np.add(tree.right, root)
            tree_nodes["column"] = tree.column
            tree_nodes["threshold"] = tree.threshold
            tree_nodes["missing_left"] = tree.missing_left
            tree_nodes["listed_left"] = tree.listed_left
            tree_nodes["test"] = np.where(tree.zero_is_missing, _ZERO_IS_MISSING, _NUMERIC)
            for node, codes in tree.listed.items():
                code_table = np.bincount(np.asarray(codes, int)) > 0
                code_tables.append(code_table)
                tree_nodes["test"][node] = _CATEGORICAL
                tree_nodes["first_code"][node] = next_code
                tree_nodes["code_count"][node] = len(code_table)
                next_code += len(code_table)
        values = np.concatenate([tree.values for tree in trees], dtype=float)
        first_outputs = np.array([tree.first_output for tree in trees])
        width = int(first_outputs.max()) + values.shape[1]
        return Forest(nodes, np.concatenate(code_tables), values, roots[:-1], first_outputs, width)

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The forest as the first arguments of a compiled function."""
        return self.nodes, self.is_listed, self.values, self.roots, self.first_outputs

    def sums(self, matrix: Array) -> Array:
        """The sum of the leaves that each row reaches, with the shape (rows, outputs)."""
        sums = np.zeros((len(matrix), self.width))
        _add_leaves(*self.arrays, np.ascontiguousarray(matrix, float), sums)
        return sums

    def within_blend(self, first_column: int, weight: float) -> "Forest":
        """This forest with a weight, for a matrix in which its columns start at `first_column`."""
        nodes = self.nodes.copy()
        nodes["column"] += first_column
        return replace(self, nodes=nodes, values=self.values * weight)


@compiled
def goes_left(node: Any, is_listed: Array, value: float) -> bool:
    """Whether `value` goes to the left child of `node`."""
    if value != value:  # Only NaN differs from itself.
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
    """Add to `sums` the leaf that each row of `matrix` reaches in each tree."""
    for start in range(0, len(matrix), _ROWS_PER_BLOCK):
        for tree in range(len(roots)):
            for row in range(start, min(start + _ROWS_PER_BLOCK, len(matrix))):
                # With an unsigned index, Numba makes no check for a negative one.
                index = np.uint64(roots[tree])
                while nodes[index].left != LEAF:
                    node = nodes[index]
                    left = goes_left(node, is_listed, matrix[row, np.uint64(node.column)])
                    index = np.uint64(node.left if left else node.right)
                for output in range(values.shape[1]):
                    sums[row, first_outputs[tree] + output] += values[index, output]
