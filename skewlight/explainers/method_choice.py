"""What `auto` means: the cheapest method that is sound for this model."""

from dataclasses import replace

import numpy as np

from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.schema.rows import Rows

#: A gradient costs about this many evaluations.
_GRADIENT_COST, _TRIAL_ROOM = 3, 8
#: A reviewer's waterfall must end at the output, to this share of the summed attributions.
_LARGEST_GAP = 1e-3


def choose_method(explainer: Explainer, rows: Rows, question: ExplainConfig) -> str:
    """Costs are counted in evaluations, not timed, so the same inputs give the same bundle."""
    network = explainer.model.network
    if not (network and network.differentiable):
        return "shapley"
    if network.large:
        return "integrated-gradients"
    gradients = explainer.explain(rows, replace(question, method="integrated-gradients"))
    if gradients.converged.mean() < 0.95:
        return "shapley"
    # A path between two categories, or to a missing value, passes through rows that can't exist.
    continuous = not any(f.categorical for f in rows.features) and not np.isnan(rows.values).any()
    gaps = gradients.output - gradients.baseline_output - gradients.attributions.sum(axis=1)
    adds_up = np.all(np.abs(gaps) <= _LARGEST_GAP * np.abs(gradients.attributions).sum(axis=1))
    sound, cost = continuous and adds_up, _GRADIENT_COST * gradients.evaluations.mean()
    # Far past the gradients' cost the choice is made, and large designs take seconds to build.
    budget = min(question.budget, int(_TRIAL_ROOM * cost) + 1) if sound else question.budget
    shapley = explainer.explain(rows, replace(question, method="shapley", budget=budget))
    loses = shapley.converged.mean() < 0.95 or (sound and cost < shapley.evaluations.mean())
    return "integrated-gradients" if loses else "shapley"
