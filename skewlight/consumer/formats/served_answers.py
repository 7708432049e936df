"""Turns what a server answered into an event's `prediction` and `decision`.

An answer that can be read in two ways is refused. The reason names the option that settles it.
"""

from typing import Any

from skewlight.consumer.class_labels import ROUNDING, SUM_TOLERANCE, as_number, class_index
from skewlight.consumer.formats.answer_parts import (
    GENERAL_NAMES,
    AnswerParts,
    find_parts,
    is_fraction,
    unwrapped,
)
from skewlight.consumer.formats.class_names import find_class, find_classes
from skewlight.consumer.formats.class_order import (
    ClassLists,
    apply_order,
    check_single_score,
    find_class_lists,
    without_label_columns,
)
from skewlight.consumer.formats.response_fields import ResponseFields
from skewlight.consumer.formats.responses import only_output_rows, split_response
from skewlight.consumer.refusals import Refused
from skewlight.schema.errors import quoted
from skewlight.schema.outputs import Output

#: The names under which servers give a regression's answer.
_VALUE_NAMES = (*GENERAL_NAMES, "value", "scores", "score", "predicted_score", "predicted_label")

#: The fields `prediction` and `decision` of one event, or one of them.
Answer = dict[str, Any]


class AnswerReader:
    """Reads one model's responses."""

    def __init__(self, output: Output, fields: ResponseFields | None = None):
        self._output = output
        self._fields = fields

    def answers(self, body: Any, count: int) -> list[Answer]:
        """The event fields for each of the request's `count` instances."""
        probabilities = None if self._fields else self._plain_probabilities(body, count)
        if probabilities:
            return [{"prediction": prediction} for prediction in probabilities]
        rows = split_response(body, count, self._output)
        if self._output.task == "regression":
            values = [self._fields.parts(row, {}).scores if self._fields else row for row in rows]
            return [{"prediction": _regression_value(value)} for value in values]
        parts_of_rows = self._ordered_parts(rows, find_class_lists(body, self._output))
        if self._fields:
            return [self._answer(parts) for parts in parts_of_rows]
        # If any answer in the response is clearly a probability, its 0s and 1s are so too.
        has_fractions = any(
            is_fraction(parts.lone_value or parts.scores) for parts in parts_of_rows
        )
        return [
            self._answer(parts)
            if parts.lone_value is None
            else self._lone_answer(parts.lone_value, has_fractions)
            for parts in parts_of_rows
        ]

    def _ordered_parts(self, rows: list[Any], shared: ClassLists) -> list[AnswerParts]:
        """Each answer's parts, with the order of the classes if the response states one."""
        output = self._output
        fields = self._fields
        answers = [fields.parts(row, shared) if fields else find_parts(row, output) for row in rows]
        if fields and fields.covers_whole_answer:
            return answers
        shared = fields.unassigned(shared) if fields else shared
        shared = without_label_columns(shared, answers, output)
        for row, parts in zip(rows, answers, strict=True):
            class_lists = shared
            # A response with one answer has been searched as a whole already.
            if len(rows) > 1 and isinstance(row, dict | list):
                class_lists = shared | find_class_lists(row, output)
            if fields is None:
                apply_order(parts, class_lists, output)
                check_single_score(parts, row, output)
            elif isinstance(parts.scores, list):
                apply_order(parts, fields.unassigned(class_lists), output)
        return answers

    def _plain_probabilities(self, body: Any, count: int) -> list[Any] | None:
        """The fast path, for a binary model's plain probabilities. None for any other response."""
        rows = only_output_rows(body)
        if self._output.task != "binary" or not isinstance(rows, list) or len(rows) != count:
            return None
        predictions = []
        for row in rows:
            values = row if type(row) is list else [row]
            for value in values:
                if type(value) is not float or not 0 < value < 1:
                    return None
            if len(values) == 1 and not self._output.positive_first:
                predictions.append(values[0])
            elif len(values) == 2 and abs(sum(values) - 1) <= SUM_TOLERANCE:
                predictions.append(values)
            else:
                return None
        return predictions

    def _lone_answer(self, value: Any, has_fractions: bool) -> Answer:
        """Read a single value without a name, which may be a class or a probability."""
        number = as_number(value)
        is_number = type(number) in (int, float)
        if is_number and (has_fractions or find_class(value, self._output) is None):
            return self._answer(AnswerParts(scores=number))
        if type(number) is float and self._output.task == "binary":
            # Only the rest of the stream can show whether 1.0 is a class or a certainty.
            return {"decision" if self._output.positive_first else "prediction": number}
        return self._answer(AnswerParts(label=value))

    def _answer(self, parts: AnswerParts) -> Answer:
        """Read an answer whose label and scores have been told apart."""
        output = self._output
        if parts.scores is None and parts.label is None:
            raise Refused("The response holds no prediction.")
        if parts.scores is None:
            return self._decision(self._class_index(parts.label))
        if isinstance(parts.scores, list):
            return self._from_scores([float(score) for score in parts.scores], parts)
        if output.task == "binary":
            probability = self._positive_probability(float(parts.scores), parts)
            return self._with_decision(probability, [1 - probability, probability], parts)
        if parts.label is None:
            raise Refused(f"The answer is one number, but the model has {output.width} classes.")
        return self._decision(self._class_index(parts.label))

    def _from_scores(self, scores: list[float], parts: AnswerParts) -> Answer:
        """Read a list of scores, and put them in the order in which the model gives them."""
        output = self._output
        names = output.model_classes if parts.classes is None else parts.classes
        if len(names) != len(scores):
            raise Refused(f"The answer has {len(scores)} scores for {len(names)} classes.")
        indexes = parts.classes and find_classes(parts.classes, output)
        by_class = dict(zip(indexes or map(self._class_index, names), scores, strict=True))
        if len(by_class) != len(scores):
            raise Refused("The answer lists a class twice.")
        if output.task == "binary" and len(by_class) == 1:
            ((index, score),) = by_class.items()
            by_class[1 - index] = 1 - score
        if len(by_class) < len(output.classes):
            # The server gives only its top few classes.
            top_class = max(by_class, key=by_class.__getitem__)
            return self._decision(
                top_class if parts.label is None else self._class_index(parts.label)
            )
        class_scores = [by_class[index] for index in range(len(output.classes))]
        prediction = class_scores[::-1] if output.positive_first else class_scores
        return self._with_decision(prediction, class_scores, parts)

    def _positive_probability(self, score: float, parts: AnswerParts) -> float:
        """The positive class's probability, from the one score that a binary model gave."""
        output = self._output
        negative, positive = output.classes
        if parts.score_of == "positive":
            return score
        if parts.score_of == "negative":
            return _complement(score)
        if parts.score_of == "label" and parts.label is None:
            raise Refused("The answer has a confidence, but no class that it belongs to.")
        if parts.score_of == "label":
            return score if self._class_index(parts.label) == 1 else _complement(score)
        if parts.score_of == "second class":
            return _complement(score) if output.positive_first else score
        if output.positive_first:
            raise Refused(
                f"The model lists the positive class {positive!r} first, so one probability could "
                f"be of either class. Pass --response-fields probability if it is of {positive!r}, "
                f"or complement if it is of {negative!r}."
            )
        label = find_class(parts.label, output)
        # With a negative label, a high score is either the label's confidence or a probability
        # that the server judged by a higher threshold. Only the user can say which.
        highest_negative = output.threshold + ROUNDING if output.threshold > 0.5 else 0.5
        if label == 0 and score > highest_negative and not parts.is_decision:
            raise Refused(
                f"The answer is class {negative!r} with the probability {score:.4g}. Pass "
                "--response-fields label,confidence if that is the probability of the label, or "
                f"label,probability if it is of class {positive!r}. List the fields in the "
                "response's order, or name them: label=NAME,confidence=NAME."
            )
        return score

    def _with_decision(
        self, prediction: Any, class_scores: list[float], parts: AnswerParts
    ) -> Answer:
        """Add the label as the decision, if it shows that the server has a rule of its own.

        Most servers' label is merely the likeliest class, whatever threshold is applied later. Such
        a label is left out, and the registered threshold decides.
        """
        label = find_class(parts.label, self._output)
        if label is not None and (parts.is_decision or class_scores[label] < max(class_scores)):
            return {"prediction": prediction} | self._decision(label)
        if prediction in (0, 1):
            # Without a decision beside it, an exact 0 or 1 could later be mistaken for a class.
            return {"prediction": prediction} | self._decision(int(prediction))
        return {"prediction": prediction}

    def _decision(self, index: int) -> Answer:
        return {"decision": self._output.class_value(index)}

    def _class_index(self, label: Any) -> int:
        index = find_class(label, self._output)
        return class_index(self._output, label) if index is None else index


def _complement(probability: float) -> float:
    """Rounded, so that the complement of 0.8 is 0.2 and not 0.19999999999999996."""
    return round(1 - probability, 15)


def _regression_value(answer: Any) -> Any:
    """The one number in a regression model's answer."""
    answer = unwrapped(answer)
    while isinstance(answer, dict):
        names = (
            list(answer) if len(answer) == 1 else [name for name in _VALUE_NAMES if name in answer]
        )
        if not names:
            raise Refused(
                f"Cannot tell which of the outputs {quoted(answer)} is the prediction. Pass "
                "--response-fields value=NAME."
            )
        answer = unwrapped(answer[names[0]])
    if isinstance(answer, list):
        raise Refused(
            f"The answer has {len(answer)} values; the model gives 1. Say what each is, as in "
            "--response-fields value,skip."
        )
    return as_number(answer)
