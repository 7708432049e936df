"""Explaining an untouched model only by calling it.

This is used for a format that has no adapter, and where an adapter gives the wrong answers.
"""

from functools import partial
from typing import Any

from skewlight.models.base import Adapter, Emits, Model, Signature, black_box
from skewlight.models.tensors import flat_batch, input_arrays_by_name, is_lone_item, plain_batch
from skewlight.models.untouched.base import UntouchedModel
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows, call_by_types
from skewlight.tables.columns import Wants


class BlackBoxAdapter(Adapter):
    """Gives an untouched model the interface of an adapter."""

    def __init__(self, untouched: UntouchedModel, signature: Signature):
        self._untouched = untouched
        self.signature = signature

    @classmethod
    def of(cls, untouched: UntouchedModel) -> "BlackBoxAdapter":
        """An adapter whose signature holds only what the untouched model says about itself."""
        inputs: dict[str, Wants] = dict.fromkeys(untouched.columns, "any")
        return cls(untouched, Signature(inputs or None, classes=untouched.classes))

    def bind(self, examples: Rows, emits: Emits) -> Model:
        # The first call settles whether a function takes a matrix or a frame.
        self._predict(examples[:2])
        return black_box(partial(call_by_types, self._predict), examples.features, emits)

    def _predict(self, rows: Rows) -> Array:
        return self._untouched.predict(model_input(self._untouched, self.signature, rows))


def is_tabular(rows: Rows) -> bool:
    """Whether a frame with a column for each feature is all that the model needs."""
    return not any(feature.is_media or feature.tensor for feature in rows.features)


def model_input(untouched: UntouchedModel, signature: Signature, rows: Rows) -> Any:
    """Rows as the untouched model takes them: a frame, tensors by name, images or texts."""
    if signature.tensors and not is_tabular(rows):
        return input_arrays_by_name(signature.tensors, rows)
    if untouched.takes_whole_images and rows.media:
        return plain_batch(rows)
    if is_lone_item(rows) and not untouched.columns:
        return flat_batch(rows)
    return rows.to_pandas()
