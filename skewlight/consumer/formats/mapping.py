"""Any JSON as a prediction event, through FIELD=EXPRESSION pairs in JMESPath."""

from collections.abc import Iterable
from typing import Any

import jmespath

from skewlight.consumer.refusals import Refused
from skewlight.schema.base import SkewlightError, quoted

_FIELDS = (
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


class FieldMap:
    """A field that is not mapped is read under its own name."""

    def __init__(self, pairs: Iterable[str]):
        self._expressions: list[tuple[str, str, Any]] = []
        for pair in pairs:
            target, _, expression = pair.partition("=")
            field, _, inner = target.strip().partition(".")
            if field not in _FIELDS or (inner and field not in ("features", "context")):
                raise SkewlightError(
                    f"--map {pair}: map to one of {quoted(_FIELDS, 10)}, or to features.NAME or "
                    "context.NAME."
                )
            try:
                self._expressions.append((field, inner, jmespath.compile(expression)))
            except jmespath.exceptions.JMESPathError as error:
                raise SkewlightError(f"--map {pair}: {error}") from error
        # A whole object comes before the single values that are added to it.
        self._expressions.sort(key=lambda own: bool(own[1]))

    def apply(self, document: Any) -> dict[str, Any]:
        if not isinstance(document, dict):
            raise Refused("The message is not an object.")
        event = {field: document[field] for field in _FIELDS if field in document}
        for field, inner, expression in self._expressions:
            try:
                value = expression.search(document)
            except jmespath.exceptions.JMESPathError as error:
                raise Refused(f"The mapping of {field} fails ({type(error).__name__}).") from None
            event[field] = {**(event.get(field) or {}), inner: value} if inner else value
        is_answered = event.get("prediction") is not None or event.get("decision") is not None
        if not is_answered and event.get("label") is not None:
            event.pop("features", None)
        return {field: value for field, value in event.items() if value is not None}
