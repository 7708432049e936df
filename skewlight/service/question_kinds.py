"""The questions that workers answer, by kind."""

from functools import partial
from typing import Any

from skewlight.analysis.challenger.question import answer_comparison, answer_swaps
from skewlight.analysis.impact import question as impact_question
from skewlight.analysis.reasons import giving
from skewlight.audit.prediction_search import QUESTION_KIND
from skewlight.workers.questions import Answer, AskedQuestion
from skewlight.workers.requests import answer_request
from skewlight.workers.what_if import what_if


def _analyse(kind: str, asked: AskedQuestion) -> Any:
    from skewlight.analysis.question_handlers import answer

    return answer(kind, asked)


#: A web role answers these itself if no worker does, because a complaint cannot wait.
URGENT_ANSWERS: dict[str, Answer] = {
    QUESTION_KIND: answer_request,
    giving.QUESTION_KIND: lambda asked: giving.answer(asked.database, asked.bundle, asked.body),
}
ANSWERS: dict[str, Answer] = {
    "what-if": what_if,
    "impact": impact_question.answer,
    "comparison": answer_comparison,
    "swaps": answer_swaps,
    **URGENT_ANSWERS,
} | {
    kind: partial(_analyse, kind)
    for kind in ("counterfactuals", "anchor", "lime", "similar", "report")
}
