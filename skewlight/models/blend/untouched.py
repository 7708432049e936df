"""A weighted blend of untouched models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skewlight.models.untouched.base import DistinctValues, FittedColumn, UntouchedModel
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.outputs import PROBABILITY_CLIP, logit, unlink


class Blend(UntouchedModel):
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
        self.early_stopping = next(filter(None, (m.early_stopping for m in members)), None)
        named = list(dict.fromkeys(member.classes for member in members if member.classes))
        if len({frozenset(classes) for classes in named}) < len(named):
            raise SkewlightError(
                f"The blend's models list their classes in different orders: {quoted(named)}."
            )
        self.classes = named[0] if named else ()

    def predict(self, data: Any) -> Array:
        answers = [self._answer(member, data) for member in self._members]
        if not (self._averages_scores and self.kind == "probability"):
            return np.tensordot(self._weights, answers, 1)
        scores = [
            logit(answer) if answer.shape[1] == 1 else np.log(answer.clip(PROBABILITY_CLIP))
            for answer in answers
        ]
        return unlink(np.tensordot(self._weights, scores, 1), "logit")

    def _answer(self, member: UntouchedModel, data: Any) -> Array:
        answer = member.predict(data[_taken_by(member, list(data.columns))])
        if member.kind == "margin":
            answer = unlink(answer, "logit")
        return answer[:, 1:] if answer.shape[1] == 2 else answer

    def fitted_columns(
        self, names: Sequence[str], distinct: DistinctValues
    ) -> dict[str, FittedColumn]:
        columns: dict[str, FittedColumn] = {}
        for member in self._members:
            columns |= member.fitted_columns(_taken_by(member, names), distinct)
        return columns


def _taken_by(member: UntouchedModel, names: Sequence[str]) -> list[str]:
    respelled = {name.replace(" ", "_"): name for name in names}
    return [name if name in names else respelled[name] for name in member.columns or names]
