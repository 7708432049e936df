"""A weighted blend of untouched models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skewlight.models.untouched.base import DistinctValues, FittedColumn, UntouchedModel
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.outputs import PROBABILITY_CLIP, logit, unlink


class UntouchedBlend(UntouchedModel):
    """The weighted mean of the members' predictions, or of their logits."""

    def __init__(self, members: Sequence[UntouchedModel], weights: Sequence[float], average: str):
        self._members = members
        self._weights = np.array(weights) / sum(weights)
        self._averages_scores = average == "score"
        kinds = {member.kind for member in members}
        if kinds & {"probability", "margin"}:
            self.kind = "probability"
        elif "value" in kinds:
            self.kind = "value"
        self.rounding = max(member.rounding for member in members)
        self.respells_columns = any(member.respells_columns for member in members)
        early_stoppings = [member.early_stopping for member in members if member.early_stopping]
        self.early_stopping = early_stoppings[0] if early_stoppings else None
        class_orders = list(dict.fromkeys(member.classes for member in members if member.classes))
        if len({frozenset(classes) for classes in class_orders}) < len(class_orders):
            raise SkewlightError(
                "The blend's models list their classes in different orders: "
                f"{quoted(class_orders)}."
            )
        self.classes = class_orders[0] if class_orders else ()

    def predict(self, data: Any) -> Array:
        answers = [self._member_prediction(member, data) for member in self._members]
        if not (self._averages_scores and self.kind == "probability"):
            return np.tensordot(self._weights, answers, 1)
        scores = [
            logit(answer) if answer.shape[1] == 1 else np.log(answer.clip(PROBABILITY_CLIP))
            for answer in answers
        ]
        return unlink(np.tensordot(self._weights, scores, 1), "logit")

    def _member_prediction(self, member: UntouchedModel, data: Any) -> Array:
        """A member's prediction. For a binary classifier, it is the second class's probability."""
        answer = member.predict(data[_columns_taken_by(member, list(data.columns))])
        if member.kind == "margin":
            answer = unlink(answer, "logit")
        return answer[:, 1:] if answer.shape[1] == 2 else answer

    def fitted_columns(
        self, names: Sequence[str], distinct: DistinctValues
    ) -> dict[str, FittedColumn]:
        columns: dict[str, FittedColumn] = {}
        for member in self._members:
            columns |= member.fitted_columns(_columns_taken_by(member, names), distinct)
        return columns


def _columns_taken_by(member: UntouchedModel, names: Sequence[str]) -> list[str]:
    """The table's names for the columns that a member takes. LightGBM changes their spelling."""
    respelled = {name.replace(" ", "_"): name for name in names}
    return [name if name in names else respelled[name] for name in member.columns or names]
