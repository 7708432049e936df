"""What the method `auto` means: the cheaper of Shapley values and Integrated Gradients.

Registration calls this once, and pins the choice in the bundle. Integrated Gradients must also be
sound for the model, unless Shapley values do not converge.
"""

from dataclasses import replace

import numpy as np

from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.explainers.explanations import Explanations
from skewlight.schema.rows import Rows

_SHAPLEY = "shapley"
_GRADIENTS = "integrated-gradients"

#: One gradient takes about as long as this many evaluations of the model.
_EVALUATIONS_PER_GRADIENT = 3
#: The trial of Shapley values stops at this many times the cost of the gradients. By then the
#: choice is clear, and the sampling design for a larger budget would take seconds to build.
_MAX_TRIAL_COST_RATIO = 8
#: A method must meet the error bound for this share of the trial rows.
_MIN_CONVERGED_SHARE = 0.95
#: A reviewer's waterfall chart must end at the output, within this share of the attributions' size.
_MAX_COMPLETENESS_GAP = 1e-3


def choose_method(explainer: Explainer, rows: Rows, config: ExplainConfig) -> str:
    """Try both methods on some rows, and return the name of the better one.

    Costs are counted in evaluations and not timed, so the same inputs give the same bundle.
    """
    network = explainer.model.network
    if not (network and network.differentiable):
        return _SHAPLEY
    if network.large:
        return _GRADIENTS
    gradients = explainer.explain(rows, replace(config, method=_GRADIENTS))
    if not _converges(gradients):
        return _SHAPLEY
    gradients_are_sound = _is_continuous(rows) and _adds_up(gradients)
    gradient_cost = _EVALUATIONS_PER_GRADIENT * gradients.evaluations.mean()
    budget = config.budget
    if gradients_are_sound:
        budget = min(budget, int(_MAX_TRIAL_COST_RATIO * gradient_cost) + 1)
    shapley = explainer.explain(rows, replace(config, method=_SHAPLEY, budget=budget))
    if not _converges(shapley):
        return _GRADIENTS
    if gradients_are_sound and gradient_cost < shapley.evaluations.mean():
        return _GRADIENTS
    return _SHAPLEY


def _converges(explanations: Explanations) -> bool:
    return bool(explanations.converged.mean() >= _MIN_CONVERGED_SHARE)


def _is_continuous(rows: Rows) -> bool:
    """A path between two categories, or to a missing value, passes rows that cannot exist."""
    has_categories = any(feature.categorical for feature in rows.features)
    return not has_categories and not np.isnan(rows.values).any()


def _adds_up(explanations: Explanations) -> bool:
    """Whether every row's attributions sum to its output minus the baseline's output."""
    attributions = explanations.attributions
    gaps = explanations.output - explanations.baseline_output - attributions.sum(axis=1)
    return bool(np.all(np.abs(gaps) <= _MAX_COMPLETENESS_GAP * np.abs(attributions).sum(axis=1)))
