"""The option --response-fields, by which a user says what each part of an answer is."""

from typing import Any, Literal

from skewlight.consumer.formats.answer_parts import GENERAL_NAMES, AnswerParts, unwrapped
from skewlight.consumer.formats.class_order import ClassLists
from skewlight.consumer.refusals import Refused
from skewlight.schema.errors import SkewlightError, quoted

#: For each role that marks a score, the class whose probability it is.
_SCORE_OF: dict[str, Literal["positive", "negative", "label"]] = {
    "probability": "positive",
    "value": "positive",
    "complement": "negative",
    "confidence": "label",
}
_ROLES = ("label", *_SCORE_OF, "classes", "skip")


class ResponseFields:
    """The parsed option, which gives a role to each part of an answer.

    Roles go by position, as in "label,probability", or by name, as in "probability=dense_2".
    """

    def __init__(self, text: str):
        items = [item.partition("=") for item in text.split(",")]
        self._roles = [role.strip() for role, _, _ in items]
        self._names = [name.strip() for _, _, name in items]
        if problem := self._problem():
            raise SkewlightError(f"--response-fields {text}: {problem}.")

    def _problem(self) -> str | None:
        """What is wrong with the option, or None."""
        if not set(self._roles) <= set(_ROLES):
            return f"each field must be one of {quoted(_ROLES)}"
        if any(self._names) and not all(self._names):
            return "give a name to every field or to none"
        score_count = sum(role in _SCORE_OF for role in self._roles)
        if score_count > 1 or self._roles.count("label") > 1:
            return "give at most one label and one score"
        if "label" not in self._roles and (not score_count or "confidence" in self._roles):
            return "give a label, a probability or a value"
        return None

    def unassigned(self, class_lists: ClassLists) -> ClassLists:
        """The lists of classes to which the option gives no role."""
        return {name: labels for name, labels in class_lists.items() if name not in self._names}

    @property
    def covers_whole_answer(self) -> bool:
        """Whether the roles go by position, so that every part of an answer has one."""
        return len(self._roles) > 1 and not self._names[0]

    def parts(self, answer: Any, shared: ClassLists) -> AnswerParts:
        """The parts of one answer. Raises Refused if the answer does not fit the option.

        `shared` has the lists of classes that the response gives once for all its answers.
        """
        values = self._by_name(answer, shared) if self._names[0] else self._by_position(answer)
        # A label that the user has pointed out is taken as the decision that was acted on.
        parts = AnswerParts(is_decision=True)
        for role, value in zip(self._roles, map(unwrapped, values), strict=True):
            if role == "label":
                parts.label = value
            elif role == "classes":
                parts.classes = value
            elif role in _SCORE_OF and isinstance(value, dict):
                parts.classes = list(value)
                parts.scores = list(value.values())
            elif role in _SCORE_OF:
                parts.scores = value
                parts.score_of = _SCORE_OF[role]
        return parts

    def _by_name(self, answer: Any, shared: ClassLists) -> list[Any]:
        # These parts may be elsewhere in the response than the scores are.
        elsewhere = {
            name: shared.get(name)
            for role, name in zip(self._roles, self._names, strict=True)
            if role == "skip" or (role == "classes" and name in shared)
        }
        answer = unwrapped(answer)
        while isinstance(answer, dict):
            outputs = answer | elsewhere
            if all(name in outputs for name in self._names):
                return [outputs[name] for name in self._names]
            answer = _inner_answer(answer)
        raise Refused(f"The response lacks {quoted(self._names)}, which --response-fields names.")

    def _by_position(self, answer: Any) -> list[Any]:
        answer = unwrapped(answer)
        while isinstance(answer, dict):
            inner = _inner_answer(answer)
            if inner is None:
                break
            answer = inner
        if isinstance(answer, dict) and len(self._roles) == 1:
            raise Refused(
                f"The response has the outputs {quoted(answer)}. Name one, as in "
                f"--response-fields {self._roles[0]}=NAME."
            )
        if len(self._roles) == 1:
            return [answer]
        cells = list(answer.values()) if isinstance(answer, dict) else answer
        count = len(cells) if isinstance(cells, list) else 1
        if count != len(self._roles):
            raise Refused(
                f"The answer has {count} values, but --response-fields lists {len(self._roles)}."
            )
        return list(cells)


def _inner_answer(answer: dict[str, Any]) -> Any:
    """The answer inside a wrapper such as {"predictions": ...}, or None if this is no wrapper."""
    names = list(answer) if len(answer) == 1 else [name for name in GENERAL_NAMES if name in answer]
    return unwrapped(answer[names[0]]) if names else None
