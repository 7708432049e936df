"""Reading an event's `prediction`, which may be numbers, a class, or absent."""

from typing import Any

import numpy as np

from skewlight.consumer.class_labels import as_number, class_index, is_class
from skewlight.consumer.refusals import Refused
from skewlight.schema.base import Array
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.schema.outputs import Output


class PredictionReader:
    def __init__(self, output: Output):
        self._output = output

    def read(
        self, prediction: Any, decision: Any, is_new: bool
    ) -> tuple[Any, Any, int | float | None]:
        """The event's numbers or None; its class or None; and a 0 or 1 that may be either."""
        output = self._output
        if isinstance(prediction, list):
            if len(prediction) != 1:
                return self._numbers(prediction, is_new), decision, None
            (prediction,) = prediction
        if prediction is None:
            if decision is None or not output.classes:
                also = " and no decision" if output.classes else ""
                raise Refused(f"The event has no prediction{also}.")
            return None, decision, None
        number = as_number(prediction)
        if not output.classes:
            return self._numbers([number], is_new)[0], decision, None
        if output.task == "binary" and type(number) in (int, float) and 0 <= number <= 1:
            # A float beside a decision is not that decision once more.
            is_sure = 0 < number < 1 or (type(number) is float and decision is not None)
            if is_sure or (type(number) is float and not self._may_be_class(number)):
                return number, decision, None
            return number, decision, number
        label = prediction if is_class(output, prediction) else number
        if type(label) in (int, float) and not is_class(output, label):
            return self._numbers([number], is_new)[0], decision, None
        class_index(output, label)
        return None, label if decision is None else decision, None

    def _may_be_class(self, number: float) -> bool:
        """Where the classes are 1 and 2, a 0.0 is none of them."""
        names = [as_number(name) for name in self._output.classes]
        return number in names or any(isinstance(name, str) for name in names)

    def _numbers(self, values: list[Any], is_new: bool) -> Any:
        """A pair of probabilities gives the second; anything else must have the model's width."""
        output = self._output
        if not output.classes and any(type(value) is bool for value in values):
            raise Refused("The prediction must be a number, not true or false.")
        try:
            numbers = [float(value) for value in values]
        except (ValueError, OverflowError):
            raise Refused(f"The prediction must hold numbers, not {str(values)[:40]}.") from None
        if output.task == "binary" and len(numbers) == 2:
            # A stored record is never refused for this, since the first release accepted it.
            if is_new and abs(sum(numbers) - 1) > 0.02 and not {0, 1}.isdisjoint(numbers):
                raise Refused(
                    "The prediction looks like a class and a probability. Give the probability as "
                    "`prediction` and the class as `decision`."
                )
            return output.positive_probability(numbers)
        if len(numbers) != output.width:
            raise Refused(
                f"The prediction has {len(numbers)} numbers; the model gives {output.width}."
            )
        return numbers

    def impossible(self, answers: Array) -> dict[int, str]:
        """By row, why the model cannot have given these numbers."""
        if self._output.classes:
            fine, what = (answers >= 0) & (answers <= 1 + 1e-6), "a probability"
        else:
            fine, what = np.abs(answers) <= MAX_MAGNITUDE, "a finite number"
        rows = np.flatnonzero(~fine.all(axis=1)).tolist()
        return dict.fromkeys(rows, f"The prediction is not {what}.")
