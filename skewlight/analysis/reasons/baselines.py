"""Choosing what a decision is contrasted with: a baseline that gets another decision.

Against a baseline that is declined too, the attributions would say why someone is a little better
or worse than another declined applicant. They would not say why the application was declined.
"""

from typing import NamedTuple

import numpy as np

from skewlight.analysis.decision.goals import Goal
from skewlight.analysis.inputs.space import cached_per_bundle, space_of
from skewlight.bundle.bundle import Bundle
from skewlight.registration.baselines import default_baseline
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows


class Contrast(NamedTuple):
    #: None stands for the bundle's own baselines.
    baseline: Rows | None
    #: The baseline's class. It is None for a regression, and if no baseline gets another class.
    class_index: int | None


def choose_contrast(bundle: Bundle, scores: Array, decision: int) -> Contrast:
    """The bundle's baselines if they all get one other class, or else a typical row of one.

    That other class is the one that came closest for the row, whose `scores` have shape (scores,).
    """
    output = bundle.output
    if not output.classes:
        return Contrast(None, None)
    decisions = set(_decide(bundle, bundle.explainer.baselines).tolist())
    if len(decisions) == 1 and decision not in decisions:
        return Contrast(None, decisions.pop())
    closest_first = np.argsort(-scores).tolist() if output.task == "multiclass" else [0, 1]
    typical_rows = _typical_rows(bundle)
    for rival in closest_first:
        if rival == decision or bundle.schema.media:
            continue
        if rival not in typical_rows:
            typical_rows[rival] = _typical_row(bundle, rival)
        if typical_rows[rival] is not None:
            return Contrast(typical_rows[rival], rival)
    return Contrast(None, None)


@cached_per_bundle
def _typical_rows(_: Bundle) -> dict[int, Rows | None]:
    """The typical row of each class that has been asked for."""
    return {}


def _decide(bundle: Bundle, rows: Rows) -> Array:
    return bundle.output.decisions(bundle.output.predictions(bundle.explainer.scores(rows)))


def _typical_row(bundle: Bundle, class_index: int) -> Rows | None:
    """The medians and modes of the rows that get a class, such that this row gets the class too.

    Rows may get a class for different reasons, so that their medians do not. The half that gets it
    most clearly is then tried, and so on. The rows are made up, so no person's values are shown.
    """
    space = space_of(bundle)
    goal = Goal(bundle.output, class_index)
    scores = bundle.explainer.scores(space.population)
    members = np.flatnonzero(goal.met(scores))
    members = members[np.argsort(-goal.margin(scores[members]), kind="stable")]
    while len(members) > 1:
        typical = default_baseline(space.population[members], space.weights[members])
        if goal.met(bundle.explainer.scores(typical))[0]:
            return typical
        members = members[: len(members) // 2]
    return space.population[members] if len(members) else None
