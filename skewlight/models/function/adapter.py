"""A Python callable, explained as a black box."""

from collections.abc import Callable
from functools import partial
from typing import Any

from skewlight.models.base import Adapter, Emits, Model, Signature, black_box
from skewlight.models.tensors import plain_batch
from skewlight.schema.errors import ModelRefusal
from skewlight.schema.rows import Rows, call_by_types


class FunctionAdapter(Adapter):
    """The callable gets a numpy matrix if it takes one, and otherwise a pandas frame."""

    def __init__(self, function: Callable[[Any], Any]):
        self._function = function
        self.signature = Signature()

    def bind(self, examples: Rows, emits: Emits) -> Model:
        if examples.media:
            return black_box(
                lambda rows: self._function(plain_batch(rows)), examples.features, emits
            )
        to_model_input = Rows.numbers
        try:
            self._function(examples.numbers())
        except Exception as matrix_error:
            to_model_input = Rows.to_pandas
            try:
                call_by_types(lambda rows: self._function(rows.to_pandas()), examples)
            except Exception as frame_error:
                # The failure may be temporary, so nothing is decided until the next attempt.
                raise ModelRefusal(
                    f"The model takes neither a matrix ({matrix_error}) nor a data frame "
                    f"({frame_error})."
                ) from matrix_error

        def predict(rows: Rows) -> Any:
            return self._function(to_model_input(rows))

        return black_box(partial(call_by_types, predict), examples.features, emits)
