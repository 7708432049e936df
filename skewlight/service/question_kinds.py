"""The questions that workers answer, by kind."""

from functools import partial
from typing import Any

from skewlight.workers.questions import Answer, AskedQuestion
from skewlight.workers.what_if import what_if


def _analyse(kind: str, asked: AskedQuestion) -> Any:
    from skewlight.analysis.question_handlers import answer

    return answer(kind, asked)


ANSWERS: dict[str, Answer] = {"what-if": what_if} | {
    kind: partial(_analyse, kind)
    for kind in ("counterfactuals", "anchor", "lime", "similar", "report")
}
