"""A worker's answers to the web role's questions about a challenger. Those are put to its model."""

from typing import Any

from skewlight.analysis.challenger.contest import Contest, open_contest
from skewlight.analysis.challenger.judging import judge, swapped_decisions
from skewlight.analysis.paging import make_page
from skewlight.workers.questions import AskedQuestion


def answer_comparison(question: AskedQuestion) -> dict[str, Any]:
    """The body has `champion`, `since`, `until` and `basis`."""
    return judge(_contest(question))


def answer_swaps(question: AskedQuestion) -> dict[str, Any]:
    """A page of the swapped decisions. The body also has a `cursor`."""
    contest = _contest(question)
    return make_page(
        contest.leading_traffic,
        contest.start,
        contest.stop,
        question.body["cursor"],
        lambda traffic: swapped_decisions(contest.restricted_to(traffic)),
    )


def _contest(question: AskedQuestion) -> Contest:
    body = question.body
    bundle = question.bundle
    return open_contest(
        question.database,
        challenger=bundle,
        champion=body["champion"],
        model=bundle.name,
        since=body["since"],
        until=body["until"],
        basis=body["basis"],
        bundles=bundle.folder.parent,
    )
