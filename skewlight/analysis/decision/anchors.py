"""Anchors: a rule under which a row keeps its decision, whatever its other features are.

Ribeiro, Singh and Guestrin (2018), "Anchors: high-precision model-agnostic explanations".
This module holds the public function and its result. The search is in `anchor_search.py`.
"""

from dataclasses import dataclass
from typing import Any

from skewlight.analysis.decision.anchor_search import AnchorSearch
from skewlight.analysis.decision.goals import Target, current_goal, parse_goal
from skewlight.analysis.inputs.conditions import Condition, range_condition
from skewlight.analysis.inputs.mixing import finite_scores
from skewlight.analysis.inputs.space import read_one_row, space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.errors import SkewlightError
from skewlight.stats.intervals import Interval, weighted_share, wilson


@dataclass(frozen=True)
class AnchorResult:
    """A rule, with how reliable it is and how many rows it applies to."""

    decision: str
    #: Empty where nearly every row gets this decision anyway.
    conditions: list[Condition]
    #: How often the decision holds under the rule, on rows that the search never saw.
    precision: Interval
    #: The share of the training data that meets the rule.
    coverage: Interval
    wanted_precision: float
    #: Whether the measured precision is at least the wanted one.
    reached: bool

    def __str__(self) -> str:
        return " and ".join(condition.text for condition in self.conditions) or "any row"


def anchor(
    bundle: Bundle, row: Any, *, precision: float = defaults.ANCHOR_PRECISION, to: Target = None
) -> AnchorResult:
    """Find a wide rule that the row meets, and under which its decision holds with `precision`.

    For a regression, `to` may give the range of predictions that counts as the same decision.
    """
    if not 0.5 <= precision <= 0.99:
        raise SkewlightError(f"The precision must be from 0.5 to 0.99, not {precision}.")
    instance = read_one_row(bundle, row)
    scores = finite_scores(bundle, instance)[0]
    goal = current_goal(bundle, scores) if to is None else parse_goal(bundle, to)
    if not goal.met(scores):
        raise SkewlightError(f"The row does not get {goal}, so no rule can anchor it there.")
    search = AnchorSearch(bundle, instance, goal, precision)
    rule = search.loosen(search.tighten())
    decision_holds = goal.met(search.held_out_scores(rule))
    space = space_of(bundle)
    return AnchorResult(
        decision=str(goal),
        conditions=[
            range_condition(space.variables[index], low, high, instance)
            for index, (low, high) in rule.items()
        ],
        precision=wilson(decision_holds.mean(), decision_holds.size),
        coverage=weighted_share(search.covered_rows(rule), space.weights),
        wanted_precision=precision,
        reached=bool(decision_holds.mean() >= precision),
    )
