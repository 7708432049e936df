"""Which fault turned a feature's normal values into the observed ones.

Each kind of fault proposes its best candidates. A candidate is scored by the likelihood of a
mixture, in which some share of the rows went through the fault and the rest did not. The best one
is the diagnosis only if undoing it makes the feature look normal again, and no other kind of fault
fits as well. Otherwise the answer is "cannot tell".
"""

from dataclasses import dataclass, replace

import numpy as np

from skewlight.analysis.impact.faults import recoded, replaced, rescaled, swapped, unexplained
from skewlight.analysis.impact.faults.base import EVERY_ROW, Fault, best_share, log_likelihoods
from skewlight.analysis.impact.marginals import decimal_step, distance
from skewlight.analysis.impact.normal import Normal, Observed
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

#: What each unit of a fault's complexity costs in log-likelihood: once, and for each affected row.
#: Real traffic drifts, and any free parameter fits some of that drift in every row.
_COST = 4.0
_COST_PER_ROW = 0.04
#: A normal distribution that has moved by a distance d is about 3 d² less likely in each row.
_COST_PER_SQUARED_DRIFT = 3.0
_HALF_TRUSTED_DRIFT = 0.2
#: A share below "every row" is one more number that was fitted.
_PARTIAL_COMPLEXITY = 0.5
#: A fault is taken to hit every row unless a smaller share gains this much for each row.
_PARTIAL_COST_PER_ROW = 0.01
_LEAST_SCORE = 6.0
#: A rival whose score is this close fits as well.
_TIE_SCORE = 2.0
#: Two faults are the same diagnosis if they repair this share of the affected rows alike.
_SAME_REPAIR_SHARE = 0.9
#: Repaired numbers are alike if they differ by less than this share of the feature's spread.
_ALIKE_SPREAD_SHARE = 0.1
#: After a repair, a feature may be this far from normal: so many times its own drift, plus so many
#: standard errors of a share.
_DRIFT_FACTOR = 1.5
_STANDARD_ERRORS = 3.0
#: A repair must remove at least this share of the foreign values, or else of the distance.
_LEAST_MENDED_SHARE = 0.5
_SEASONAL_DRIFT = 0.25


@dataclass(frozen=True)
class Diagnosis:
    fault: Fault
    #: The share of the rows that went through the fault, whether or not it changed their values.
    share: float
    #: The log-likelihood ratio against "nothing changed", less the cost of the fault's complexity.
    score: float = 0.0

    @property
    def is_known(self) -> bool:
        return not isinstance(self.fault, unexplained.Unexplained)

    def likelihood_ratios(self, normal: Normal, rows: Rows) -> Array:
        return self.fault.likelihood_ratios(Observed(normal, rows, self.fault.column))

    def chances(self, ratios: Array) -> Array:
        """Each row's chance of having gone through the fault, by Bayes' rule."""
        if self.share >= EVERY_ROW:
            return np.asarray(ratios > 1 - EVERY_ROW, float)
        return np.asarray(self.share * ratios / (1 - self.share + self.share * ratios))


def diagnose(normal: Normal, rows: Rows, column: int) -> Diagnosis:
    """Explain how one feature's values in `rows` differ from normal."""
    observed = Observed(normal, rows, column)
    candidates = sorted(
        (_fitted(fault, observed) for fault in _proposals(observed)), key=lambda fit: -fit.score
    )
    best, *rivals = candidates
    is_sure = best.score >= _LEAST_SCORE and _restores_normal(best, observed)
    is_sure &= not _may_be_a_season(best.fault, observed)
    ties = [rival for rival in rivals if rival.score > best.score - _TIE_SCORE]
    if is_sure and all(_repair_alike(best, rival, observed) for rival in ties):
        if isinstance(best.fault, rescaled.Rescaled) and best.share == EVERY_ROW:
            return replace(best, fault=rescaled.continuous_at_the_start(best.fault, observed))
        return best
    fault = unexplained.fit(observed)
    return Diagnosis(fault, best_share(fault.likelihood_ratios(observed)))


def fitted_share(ratios: Array) -> float:
    """The share of affected rows. It is every row, unless a smaller share fits clearly better."""
    share = best_share(ratios)
    advantage = (log_likelihoods(ratios, share) - log_likelihoods(ratios, EVERY_ROW)).sum()
    is_partial = advantage >= _PARTIAL_COST_PER_ROW * np.count_nonzero(ratios != 1)
    return share if share < 0.5 or is_partial else EVERY_ROW


def _fitted(fault: Fault, observed: Observed) -> Diagnosis:
    ratios = fault.likelihood_ratios(observed)
    share = fitted_share(ratios)
    drift = observed.normal.drift(fault.column)
    cost_per_row = _COST_PER_ROW + _COST_PER_SQUARED_DRIFT * drift**2
    complexity = fault.complexity + _PARTIAL_COMPLEXITY * (share < EVERY_ROW)
    cost = complexity * (_COST + cost_per_row * share * np.count_nonzero(ratios != 1))
    # Drift can explain a value that is merely more frequent than before, but not a foreign one.
    trust = np.where(observed.is_foreign, 1, 1 / (1 + (drift / _HALF_TRUSTED_DRIFT) ** 2))
    return Diagnosis(fault, share, float(trust @ log_likelihoods(ratios, share) - cost * trust.min()))


def _proposals(observed: Observed) -> list[Fault]:
    feature = observed.rows.features[observed.column]
    is_number = not feature.categorical and not feature.is_time
    step = _observed_step(observed) if is_number else 0.0
    faults = replaced.propose(observed, step) + swapped.propose(observed, step)
    if is_number:
        faults += rescaled.propose(observed, step)
    return faults if feature.is_time else faults + recoded.propose(observed, step)


def _observed_step(observed: Observed) -> float:
    """The step to which the observed numbers may have been rounded after the fault."""
    marginal = observed.normal.numbers(observed.column)
    step = decimal_step(observed.values[np.isfinite(observed.values)])
    return min(step, marginal.step or 10 ** np.floor(np.log10(marginal.spread / 10)))


def _repaired(diagnosis: Diagnosis, observed: Observed) -> tuple[Array, Array]:
    """Each row's chance of being affected, and the true values of the fault's columns if it is."""
    chances = diagnosis.chances(diagnosis.fault.likelihood_ratios(observed))
    return chances, diagnosis.fault.true_values(observed.normal, observed.rows)


def _repair_alike(one: Diagnosis, other: Diagnosis, observed: Observed) -> bool:
    if one.fault.loses_values or other.fault.loses_values:
        return False
    chances, values = _repaired(one, observed)
    tolerance = 0.0
    if not observed.rows.features[observed.column].categorical:
        tolerance = _ALIKE_SPREAD_SHARE * observed.normal.numbers(observed.column).spread
    other_values = _repaired(other, observed)[1]
    is_alike = np.isclose(values[:, 0], other_values[:, 0], 0, tolerance, equal_nan=True)
    return bool(chances @ is_alike >= _SAME_REPAIR_SHARE * chances.sum())


def _may_be_a_season(fault: Fault, observed: Observed) -> bool:
    """Against training alone, a change of a seasonal feature within its range has no known size."""
    normal = observed.normal
    if normal.is_live or not isinstance(fault, rescaled.Rescaled):
        return False
    if normal.drift(fault.column) < _SEASONAL_DRIFT or fault.complexity < 1 and observed.is_foreign.any():
        return False
    known = normal.numbers(fault.column).known
    middle = (known[0] + known[-1]) / 2
    return bool(abs(middle * (fault.factor - 1) + fault.offset) < (known[-1] - known[0]) * min(abs(fault.factor), 1))


def _restores_normal(diagnosis: Diagnosis, observed: Observed) -> bool:
    """Whether undoing the fault leaves no more than drift, or removes values that were foreign."""
    fault = diagnosis.fault
    marginal = observed.normal.marginal(observed.column)
    is_category = observed.rows.features[observed.column].categorical
    values = observed.values
    normal_values = observed.normal.rows.values[:, observed.column]
    chances, true_values = _repaired(diagnosis, observed)
    if isinstance(fault, replaced.Replaced):
        if np.isnan(fault.value):
            return True
        if diagnosis.share < observed.normal.drift(fault.column) and not observed.is_foreign.any():
            return False
        # Nothing is known of the replaced rows, so the other rows must look normal.
        repaired = values[~fault.matches(values)]
        weights = np.ones(len(repaired))
        normal_values = normal_values[~fault.matches(normal_values)]
    else:
        repaired = np.r_[true_values[:, 0], values]
        weights = np.r_[chances, 1 - chances]
    foreign_before = observed.is_foreign.sum()
    foreign_after = weights @ marginal.is_foreign(repaired)
    changed_rows = chances @ (fault.loses_values | (true_values[:, 0] != values))
    if foreign_before > _LEAST_MENDED_SHARE * changed_rows:
        if foreign_before - foreign_after > _LEAST_MENDED_SHARE * changed_rows:
            return True
        if observed.normal.is_live:
            return False
    if weights.sum() < 1 or not len(normal_values):
        return True
    drift = observed.normal.drift(observed.column)
    error = np.sqrt((1 / weights.sum() + 1 / len(normal_values)) / 4)
    allowed = _DRIFT_FACTOR * drift + _STANDARD_ERRORS * error
    if fault.complexity < 1:
        # With so little freedom, a fault does not mend most of a change by chance.
        all_normal_values = observed.normal.rows.values[:, observed.column]
        at_first = distance(all_normal_values, values, np.ones(len(values)), is_category)
        allowed = max(allowed, (1 - _LEAST_MENDED_SHARE) * at_first)
    return bool(distance(normal_values, repaired, weights, is_category) <= allowed)
