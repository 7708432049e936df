"""Scoring rows in batches, including rows that take some of their values from other rows.

Partial dependence, permutation importance and Friedman's H all score very many such mixed rows.
"""

from collections.abc import Callable, Sequence

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.models import backend
from skewlight.schema.arrays import Array
from skewlight.schema.errors import ModelRefusal
from skewlight.schema.rows import Rows, concatenate

#: Limits the memory that one call of the model takes.
_CELLS_PER_BATCH = 1 << 20
_MIN_BATCH_ROWS = 64
#: A network with up to this many activations for a row gets the full sample sizes.
_CHEAP_ACTIVATIONS = 2_048
#: So do trees in which a row visits up to this many nodes.
_CHEAP_NODE_VISITS = 150
#: The cost of any other model is unknown, so it is assumed to be slow.
_BLACK_BOX_FACTOR = 0.1


def raw_scores(bundle: Bundle, rows: Rows) -> Array:
    """The model's scores, shape (rows, scores). They are not finite where it has no answer."""
    explainer = bundle.explainer
    return _score_in_batches(
        lambda batch: explainer.scores(rows[batch]), len(rows), len(explainer.model.owner)
    )


def finite_scores(bundle: Bundle, rows: Rows) -> Array:
    """The model's scores, shape (rows, scores). Raises `ModelRefusal` if any is not finite."""
    return _require_finite(raw_scores(bundle, rows))


class RowMixer:
    """Encodes rows once, so that they can be mixed feature by feature at little cost.

    The tables are joined end to end, and `scores` takes indexes into the joined rows.
    """

    def __init__(self, bundle: Bundle, *tables: Rows):
        explainer = bundle.explainer
        self._feature_of_column = explainer.model.owner
        self._encoded = explainer.model.encode(explainer.substitute_refused(concatenate(tables))[0])

    def scores(self, base_rows: Array, *replacements: tuple[Sequence[int], Array]) -> Array:
        """Score the rows at the indexes `base_rows`, with some of their features replaced.

        A replacement is a pair: some features, and the indexes of the donor rows that supply
        their values. All indexes broadcast to one shape. The result has that shape plus (scores,).
        """
        matrix = self._encoded.matrix
        indexes = np.broadcast_arrays(base_rows, *(donors for _, donors in replacements))
        flat_bases, *flat_donors = (index.ravel() for index in indexes)
        column_sets = [
            np.flatnonzero(np.isin(self._feature_of_column, features))
            for features, _ in replacements
        ]
        donor_values = [matrix[:, columns] for columns in column_sets]

        def score_batch(batch: slice) -> Array:
            mixed = matrix.take(flat_bases[batch], axis=0)
            for columns, values, donors in zip(column_sets, donor_values, flat_donors, strict=True):
                mixed[:, columns] = values.take(donors[batch], axis=0)
            return self._encoded.score(mixed)

        scores = _require_finite(_score_in_batches(score_batch, len(flat_bases), matrix.shape[1]))
        return scores.reshape(*indexes[0].shape, -1)


def sample_size_factor(bundle: Bundle) -> float:
    """The share of the full sample sizes that this model gets: 1 unless it is costly to run.

    The cost is counted from the model's size rather than timed, so that results can be repeated.
    """
    model = bundle.explainer.model
    if model.network:
        return min(1, _CHEAP_ACTIVATIONS / model.network.activations)
    node_visits = sum(
        len(forest.roots) * np.log2(len(forest.nodes) / len(forest.roots) + 1)
        for forest in model.forests
    )
    return min(1, _CHEAP_NODE_VISITS / node_visits) if node_visits else _BLACK_BOX_FACTOR


def _score_in_batches(score_batch: Callable[[slice], Array], row_count: int, width: int) -> Array:
    batch_rows = max(_MIN_BATCH_ROWS, _CELLS_PER_BATCH // width)
    batches = [slice(start, start + batch_rows) for start in range(0, row_count, batch_rows)]
    try:
        return np.concatenate([score_batch(batch) for batch in batches])
    except Exception as error:
        if backend.is_out_of_memory(error):
            raise
        raise ModelRefusal(f"The model cannot take a row: {error}") from error


def _require_finite(scores: Array) -> Array:
    if not np.isfinite(scores).all():
        raise ModelRefusal("The model's output is not a finite number for some of these values.")
    return scores
