"""The option --map, which builds an event from any JSON through JMESPath expressions."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jmespath
from jmespath.parser import ParsedResult

from skewlight.consumer.refusals import Refused
from skewlight.schema.errors import SkewlightError, quoted

#: The fields of an event.
FIELDS = (
    "id",
    "index",
    "time",
    "features",
    "prediction",
    "model",
    "version",
    "decision",
    "context",
    "label",
)


class _Rule(NamedTuple):
    field: str
    #: The NAME in features.NAME or context.NAME. It is empty if the rule sets the whole field.
    member: str
    expression: ParsedResult


class FieldMap:
    """Applies FIELD=EXPRESSION pairs. A field that is not mapped is read under its own name."""

    def __init__(self, pairs: Iterable[str]):
        self._rules: list[_Rule] = []
        for pair in pairs:
            target, _, expression = pair.partition("=")
            field, _, member = target.strip().partition(".")
            if field not in FIELDS or (member and field not in ("features", "context")):
                raise SkewlightError(
                    f"--map {pair}: map to one of {quoted(FIELDS, 10)}, or to features.NAME or "
                    "context.NAME."
                )
            try:
                self._rules.append(_Rule(field, member, jmespath.compile(expression)))
            except jmespath.exceptions.JMESPathError as error:
                raise SkewlightError(f"--map {pair}: {error}") from error
        # A whole object comes before the single values that are added to it.
        self._rules.sort(key=lambda rule: bool(rule.member))

    def apply(self, document: Any) -> dict[str, Any]:
        """The event for one parsed message. Raises Refused."""
        if not isinstance(document, dict):
            raise Refused("The message is not an object.")
        event = {field: document[field] for field in FIELDS if field in document}
        for field, member, expression in self._rules:
            try:
                value = expression.search(document)
            except jmespath.exceptions.JMESPathError as error:
                raise Refused(f"The mapping of {field} fails ({type(error).__name__}).") from None
            event[field] = {**(event.get(field) or {}), member: value} if member else value
        is_answered = event.get("prediction") is not None or event.get("decision") is not None
        if not is_answered and event.get("label") is not None:
            # The message only reports a label. With features it would count as a prediction.
            event.pop("features", None)
        return {field: value for field, value in event.items() if value is not None}
