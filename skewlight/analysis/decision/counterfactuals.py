"""Counterfactuals: a few small, plausible changes to a row that give another decision.

Wachter, Mittelstadt and Russell (2017), arXiv 1711.00399. This module holds the public function
and its result. The search is in `counterfactual_search.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.decision.counterfactual_search import (
    CHANGE_COST,
    CONFLICT_COST,
    CounterfactualSearch,
)
from skewlight.analysis.decision.goals import (
    Target,
    current_goal,
    decision_value,
    parse_goal,
    prediction_value,
)
from skewlight.analysis.inputs.mixing import finite_scores
from skewlight.analysis.inputs.space import find_variables, read_one_row
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.arrays import Array, Value
from skewlight.schema.errors import SkewlightError

MAX_COUNTERFACTUALS = 20


@dataclass(frozen=True)
class Change:
    """One feature's value in the row, and in a counterfactual."""

    feature: str
    before: Value
    after: Value


@dataclass(frozen=True)
class Counterfactual:
    """One way to reach the goal."""

    changes: list[Change]
    #: The whole changed row. `prediction` and `decision` are the model's answer for it.
    features: dict[str, Value]
    prediction: float | list[float]
    decision: Value
    #: The sum over the changes, where a number's training range is 1 and a category 0.5.
    distance: float
    #: Pairs of features whose values the training data never has together. A counterfactual
    #: with such a pair is given only if no other was found.
    implausible: list[tuple[str, str]]


@dataclass(frozen=True)
class CounterfactualResult:
    """The counterfactuals for one row, with what was asked for."""

    goal: str
    #: The model's answer for the unchanged row.
    prediction: float | list[float]
    decision: Value
    fixed: list[str]
    most_changes: int
    #: The cheapest first. Empty if the search found none, which does not prove that there is none.
    found: list[Counterfactual]


def counterfactuals(
    bundle: Bundle,
    row: Any,
    *,
    count: int = defaults.COUNTERFACTUAL_COUNT,
    fixed: Sequence[str] = (),
    to: Target = None,
    most_changes: int = defaults.COUNTERFACTUAL_MOST_CHANGES,
) -> CounterfactualResult:
    """Find up to `count` ways to the class or range `to`, each by a different set of features.

    By default the goal is any other decision. Features in `fixed` are left alone, and so are
    those that were registered as fixed.
    """
    if not 0 < count <= MAX_COUNTERFACTUALS or most_changes < 1:
        raise SkewlightError(
            f"Ask for 1 to {MAX_COUNTERFACTUALS} counterfactuals, of at least one change."
        )
    instance = read_one_row(bundle, row)
    fixed_variables = find_variables(bundle, [*bundle.manifest.fixed, *fixed])
    scores = finite_scores(bundle, instance)[0]
    goal = current_goal(bundle, scores).opposite() if to is None else parse_goal(bundle, to)
    if goal.met(scores):
        raise SkewlightError(f"The row already gets {goal}.")
    search = CounterfactualSearch(bundle, instance, goal, fixed_variables)
    states = search.beam_search(float(goal.margin(scores)), count, most_changes)
    if len(states) < count:
        states = np.vstack([states, search.from_nearest_rows()])
    return CounterfactualResult(
        goal=str(goal),
        prediction=prediction_value(bundle.output, scores),
        decision=decision_value(bundle.output, scores),
        fixed=[search.space.names[index] for index in fixed_variables],
        most_changes=most_changes,
        found=_choose(search, search.shrink_changes(states), count, most_changes),
    )


def _choose(
    search: CounterfactualSearch, states: Array, count: int, most_changes: int
) -> list[Counterfactual]:
    """The cheapest states, without any that changes all the variables of a cheaper one."""
    if not len(states):
        return []
    # The states are scored once more, so that each answer is that of exactly the row shown.
    scores = search.scores(states)
    changed = search.changed(states)
    distances = search.distances(states)
    conflicts = search.conflicts(states)
    change_counts = changed.sum(axis=1)
    conflict_counts = np.array([len(pairs) for pairs in conflicts])

    eligible = search.goal.met(scores) & (change_counts <= most_changes)
    plausible = eligible & (conflict_counts == 0)
    if plausible.any():
        eligible = plausible
    costs = distances + CHANGE_COST * change_counts + CONFLICT_COST * conflict_counts
    chosen: list[int] = []
    for n in np.argsort(costs, kind="stable"):
        contains_a_chosen_one = (changed[chosen] <= changed[n]).all(axis=1).any()
        if eligible[n] and not contains_a_chosen_one:
            chosen.append(n)

    features = search.rows(states).to_dicts()
    names = search.space.names
    return [
        Counterfactual(
            changes=_list_changes(search, states[n]),
            features=features[n],
            prediction=prediction_value(search.goal.output, scores[n]),
            decision=decision_value(search.goal.output, scores[n]),
            distance=float(distances[n]),
            implausible=[(names[first], names[second]) for first, second in conflicts[n]],
        )
        for n in chosen[:count]
    ]


def _list_changes(search: CounterfactualSearch, state: Array) -> list[Change]:
    changes = []
    for index in np.flatnonzero(search.changed(state)):
        variable = search.space.variables[index]
        before = variable.value(search.start[index], search.row.unseen)
        changes.append(Change(variable.name, before, variable.value(state[index])))
    return changes
