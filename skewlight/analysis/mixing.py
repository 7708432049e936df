"""Running the model on rows that borrow some of their values from other rows."""

from collections.abc import Callable, Sequence

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.models import backend
from skewlight.schema.base import Array, ModelRefusal
from skewlight.schema.rows import Rows, concatenate

_CELLS_PER_CALL = 1 << 20
#: The largest network and forest that count as cheap, by their work for one row.
_CHEAP_ACTIVATIONS, _CHEAP_STEPS, _BLACK_BOX_SHARE = 2_048, 150, 0.1


def _in_pieces(score: Callable[[slice], Array], count: int, width: int) -> Array:
    size = max(64, _CELLS_PER_CALL // width)
    try:
        return np.concatenate([score(slice(at, at + size)) for at in range(0, count, size)])
    except Exception as error:
        if backend.is_out_of_memory(error):
            raise
        raise ModelRefusal(f"The model cannot take a row: {error}") from error


def _finite(scores: Array) -> Array:
    if not np.isfinite(scores).all():
        raise ModelRefusal("The model's output is not a finite number for some of these values.")
    return scores


def try_scores(bundle: Bundle, rows: Rows) -> Array:
    """Shape (rows, scores); not finite where the model has no answer."""
    explainer = bundle.explainer
    return _in_pieces(
        lambda own: explainer.scores(rows[own]), len(rows), len(explainer.model.owner)
    )


def scores_of(bundle: Bundle, rows: Rows) -> Array:
    return _finite(try_scores(bundle, rows))


class Mixer:
    """Rows that are encoded once, and can then be mixed feature by feature at little cost."""

    def __init__(self, bundle: Bundle, *parts: Rows):
        explainer = bundle.explainer
        self._owner = explainer.model.owner
        self._encoded = explainer.model.encode(explainer.acceptable(concatenate(parts))[0])

    def scores(self, bases: Array, *loans: tuple[Sequence[int], Array]) -> Array:
        """The rows at `bases`, where each loan's features come from the rows at its indexes.

        All indexes broadcast to one shape, and the result has that shape plus (scores,).
        """
        matrix = self._encoded.matrix
        indexes = np.broadcast_arrays(bases, *(lenders for _, lenders in loans))
        own, *lenders = (index.ravel() for index in indexes)
        columns = [np.flatnonzero(np.isin(self._owner, features)) for features, _ in loans]
        lent = [matrix[:, these] for these in columns]

        def score(piece: slice) -> Array:
            mixed = matrix.take(own[piece], axis=0)
            for these, values, lender in zip(columns, lent, lenders, strict=True):
                mixed[:, these] = values.take(lender[piece], axis=0)
            return self._encoded.score(mixed)

        scores = _finite(_in_pieces(score, len(own), matrix.shape[1]))
        return scores.reshape(*indexes[0].shape, -1)


def affordable(bundle: Bundle) -> float:
    """The share of the full sample sizes that this model gets. Counted, so that results repeat."""
    model = bundle.explainer.model
    if model.network:
        return min(1, _CHEAP_ACTIVATIONS / model.network.activations)
    steps = sum(len(f.roots) * np.log2(len(f.nodes) / len(f.roots) + 1) for f in model.forests)
    return min(1, _CHEAP_STEPS / steps) if steps else _BLACK_BOX_SHARE
