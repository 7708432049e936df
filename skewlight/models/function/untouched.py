"""A Python function, called as it is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skewlight.models.untouched.base import UntouchedModel
from skewlight.schema.arrays import Array


class UntouchedFunction(UntouchedModel):
    """The function gets a numpy matrix if it accepts one, and otherwise a data frame."""

    takes_whole_images = True

    def __init__(self, function: Callable[[Any], Any]):
        self._function = function
        #: None until the first call with a frame shows what the function accepts.
        self._takes_matrix: bool | None = None

    def predict(self, data: Any) -> Array:
        is_frame = hasattr(data, "iloc")
        if is_frame and self._takes_matrix is None:
            try:
                answer = self._function(data.to_numpy(float, copy=True))
                self._takes_matrix = True
            except Exception:
                answer = self._function(data.copy())
                self._takes_matrix = False
        elif is_frame:
            model_input = data.to_numpy(float, copy=True) if self._takes_matrix else data.copy()
            answer = self._function(model_input)
        else:
            answer = self._function(data)
        return np.asarray(answer, float).reshape(len(data), -1)
