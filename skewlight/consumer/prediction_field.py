"""Reading an event's `prediction`, which may be numbers, a class, or absent."""

from typing import Any

import numpy as np

from skewlight.consumer.class_labels import SUM_TOLERANCE, as_number, class_index, is_class
from skewlight.consumer.refusals import Refused
from skewlight.schema.arrays import Array
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.schema.outputs import Output

#: A model that computes in 32-bit floats may give a probability slightly above 1.
_LARGEST_PROBABILITY = 1 + 1e-6


class PredictionReader:
    """Interprets the `prediction` and `decision` fields of one model's events."""

    def __init__(self, output: Output):
        self._output = output

    def read(
        self, prediction: Any, decision: Any, is_new: bool
    ) -> tuple[Any, Any, int | float | None]:
        """Return the answer, the class, and the ambiguous value. Each of them may be None.

        The answer is a number, or a list of them. The ambiguous value is an answer of exactly 0
        or 1, which `ZeroOneReader` must judge. `is_new` is False for a stored record's event.
        """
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
            # If the event also has a decision, a float here is a probability and not a class.
            is_sure = 0 < number < 1 or (type(number) is float and decision is not None)
            if is_sure or (type(number) is float and not self._may_be_class(number)):
                return number, decision, None
            return number, decision, number
        label = prediction if is_class(output, prediction) else number
        if type(label) in (int, float) and not is_class(output, label):
            return self._numbers([number], is_new)[0], decision, None
        # This call refuses a label that is not a class of the model.
        class_index(output, label)
        return None, label if decision is None else decision, None

    def _may_be_class(self, number: float) -> bool:
        """Whether 0.0 or 1.0 could name a class. If the classes are 1 and 2, then 0.0 cannot."""
        names = [as_number(name) for name in self._output.classes]
        return number in names or any(isinstance(name, str) for name in names)

    def _numbers(self, values: list[Any], is_new: bool) -> Any:
        """The values as floats, one for each output. A binary pair gives the positive class's."""
        output = self._output
        if not output.classes and any(type(value) is bool for value in values):
            raise Refused("The prediction must be a number, not true or false.")
        try:
            numbers = [float(value) for value in values]
        except (ValueError, OverflowError):
            raise Refused(f"The prediction must hold numbers, not {str(values)[:40]}.") from None
        if output.task == "binary" and len(numbers) == 2:
            # A stored record is never refused for this, since the first release accepted it.
            if is_new and abs(sum(numbers) - 1) > SUM_TOLERANCE and not {0, 1}.isdisjoint(numbers):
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
        """By row, why the model cannot have given the answer. `answers` is (events, outputs)."""
        if self._output.classes:
            is_possible = (answers >= 0) & (answers <= _LARGEST_PROBABILITY)
            expected = "a probability"
        else:
            is_possible = np.abs(answers) <= MAX_MAGNITUDE
            expected = "a finite number"
        rows = np.flatnonzero(~is_possible.all(axis=1)).tolist()
        return dict.fromkeys(rows, f"The prediction is not {expected}.")
