"""Making a `Model` of a tree ensemble, after checking its trees against its library's scores."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from skewlight.models.base import Emits, Encoded, Model, to_scores
from skewlight.models.forest import Forest, Tree
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

log = logging.getLogger(__name__)

#: The libraries add in 32 bits, so their scores differ from the exact sums by about this share.
_RELATIVE_TOLERANCE = 1e-5


def forest_model(
    trees: Sequence[Tree] | None,
    encode: Callable[[Rows], Array],
    owner: Array,
    library_predict: Callable[[Array], Array],
    examples: Rows,
    emits: Emits,
) -> Model:
    """A model that adds up these trees, if their sum gives the library's scores on `examples`.

    Otherwise the model calls `library_predict` on the encoded matrix. That is needed, for example,
    for trees with linear models in their leaves.
    """

    def library_scores(matrix: Array) -> Array:
        raw = np.asarray(library_predict(matrix), float).reshape(len(matrix), -1)
        return np.asarray(to_scores(raw, emits))

    if trees:
        forest = Forest.of(trees)
        example_matrix = encode(examples)
        offset = _constant_offset(forest, example_matrix, library_scores(example_matrix))
        if offset is not None:
            return Model(
                lambda rows: Encoded(encode(rows), lambda matrix: forest.sums(matrix) + offset),
                owner,
                forests=(forest,),
            )
        log.info("The model is more than a sum of trees, so it is explained as a black box.")
    return Model(lambda rows: Encoded(encode(rows), library_scores), owner)


def _constant_offset(forest: Forest, matrix: Array, scores: Array) -> Array | None:
    """What must be added to the forest's sums to get `scores`, if it is the same in every row."""
    if forest.width != scores.shape[1]:
        return None
    differences = scores - forest.sums(matrix)
    offset = np.median(differences, axis=0)
    tolerance = _RELATIVE_TOLERANCE * (np.abs(scores).max() + 1)
    if np.isfinite(offset).all() and np.abs(differences - offset).max() <= tolerance:
        return offset
    return None
