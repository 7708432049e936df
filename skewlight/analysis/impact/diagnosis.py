"""Which fault turned a feature's normal values into the observed ones.

Each kind of fault proposes its best candidates. A candidate is scored by the likelihood of a
mixture, in which some share of the rows went through the fault and the rest did not. The best one
is the diagnosis only if undoing it makes the feature look normal again, and no other kind of fault
fits as well. Otherwise the answer is "cannot tell".
"""

from dataclasses import dataclass, replace

import numpy as np

from skewlight.analysis.impact.faults import recoded, replaced, rescaled, swapped, unexplained
from skewlight.analysis.impact.faults.base import Fault
from skewlight.analysis.impact.marginals import decimal_step, distance
from skewlight.analysis.impact.mixture import EVERY_ROW, best_share, log_likelihoods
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
_LEAST_SCORE_PER_ROW = 0.01
_CLEAR_SWAP_FACTOR = 1.5
#: An alert quotes a stuck value, so that must not be one person's.
_FEWEST_AFFECTED_ROWS = 5
#: A rival whose score is this close fits as well.
_TIE_SCORE = 2.0
#: Two faults are the same diagnosis if they repair this share of the affected rows alike.
_SAME_REPAIR_SHARE = 0.9
#: Repaired numbers are alike within this share of the repair, or else of the feature's spread.
_ALIKE_SHARE = 0.1
#: After a repair, a feature may be this far from normal: so many times its own drift, plus so many
#: standard errors of a share.
_DRIFT_FACTOR = 1.5
_STANDARD_ERRORS = 3.0
_LEAST_DRIFT = 0.02
_LEAST_DRIFT_FROM_TRAINING = 0.08
#: The training data's bins do not show a single number with less than this share of the rows.
_HIDDEN_PEAK_SHARE = 0.125
#: A repair must remove at least this share of the foreign values, or else of the distance.
_LEAST_MENDED_SHARE = 0.5
#: A feature that drifts more is seasonal. Its repair is checked on so many rows on each side of the
#: start, and may leave this share of the distance between them.
_SEASONAL_DRIFT = 0.25
_NEARBY_ROWS = 300
_MOST_REMAINING_SHARE = 0.75


@dataclass(frozen=True)
class Diagnosis:
    fault: Fault
    #: The share of the rows that went through the fault, whether or not it changed their values.
    share: float
    #: The log-likelihood ratio against "nothing changed", less the cost of the fault's complexity.
    score: float = 0.0

    @property
    def is_exact(self) -> bool:
        """Whether the repair gives the true values themselves, and no estimate of them."""
        is_fitted = isinstance(self.fault, rescaled.Rescaled) and self.fault.complexity >= 1
        return not (is_fitted or self.fault.loses_values)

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
    """Explain how one feature's values in `rows` differ from normal. The rows follow `normal`'s."""
    observed = Observed(normal, rows, column)
    best = _likeliest(observed)
    is_seasonal = normal.is_live and normal.season(column) >= _SEASONAL_DRIFT
    is_doubtful = best is None or (
        isinstance(best.fault, rescaled.Rescaled) and not _is_foreign(best, observed)
    )
    if is_seasonal and is_doubtful and len(rows) > _NEARBY_ROWS:
        # The further the rows are from the start, the more of their difference is the season's.
        nearby = Observed(normal.latest(2 * _NEARBY_ROWS), rows[:_NEARBY_ROWS], column)
        best = _likeliest(nearby) or best
    if best is None:
        fault = unexplained.fit(observed)
        return Diagnosis(fault, best_share(fault.likelihood_ratios(observed)))
    if isinstance(best.fault, rescaled.Rescaled) and best.share == EVERY_ROW:
        return replace(best, fault=rescaled.continuous_at_the_start(best.fault, observed))
    return best


def _is_foreign(diagnosis: Diagnosis, observed: Observed) -> bool:
    """Whether the values that a fault is said to have changed are mostly foreign."""
    ratios = diagnosis.fault.likelihood_ratios(observed)
    chances = diagnosis.chances(ratios) * (ratios != 1)
    return bool(chances @ observed.is_foreign > _LEAST_MENDED_SHARE * chances.sum())


def _likeliest(observed: Observed) -> Diagnosis | None:
    """The best of the proposed faults, or None if that would be a guess."""
    fits = (_fitted(fault, observed) for fault in _proposals(observed))
    best, *rivals = sorted(fits, key=lambda fit: -fit.score)
    row_count = len(observed.rows)
    if best.score < _LEAST_SCORE + _LEAST_SCORE_PER_ROW * row_count:
        return None
    if best.share * row_count < _FEWEST_AFFECTED_ROWS or _may_be_a_season(best, observed):
        return None
    ties = [rival for rival in rivals if rival.score > best.score - _TIE_SCORE]
    if not all(_repair_alike(best, rival, observed) for rival in ties):
        return None
    # Only a real swap makes a second column much likelier too.
    is_clear_swap = isinstance(best.fault, swapped.Swapped) and all(
        best.score > _CLEAR_SWAP_FACTOR * rival.score for rival in rivals
    )
    return best if is_clear_swap or _restores_normal(best, observed) else None


def fitted_share(ratios: Array) -> float:
    """The share of affected rows. It is every row, unless a smaller share fits clearly better."""
    share = best_share(ratios)
    advantage = (log_likelihoods(ratios, share) - log_likelihoods(ratios, EVERY_ROW)).sum()
    is_partial = advantage >= _PARTIAL_COST_PER_ROW * np.count_nonzero(ratios != 1)
    return share if share < 0.5 or is_partial else EVERY_ROW


def _fitted(fault: Fault, observed: Observed) -> Diagnosis:
    ratios = fault.likelihood_ratios(observed)
    share = fitted_share(ratios)
    drift = observed.normal.season(fault.column)
    cost_per_row = _COST_PER_ROW + _COST_PER_SQUARED_DRIFT * drift**2
    complexity = fault.complexity + _PARTIAL_COMPLEXITY * (share < EVERY_ROW)
    # Drift can explain a value that is merely more frequent than before, but not a foreign one.
    trust = np.where(observed.is_beyond_seasons, 1, 1 / (1 + (drift / _HALF_TRUSTED_DRIFT) ** 2))
    diagnosis = Diagnosis(fault, share)
    affected_rows = trust @ (diagnosis.chances(ratios) * (ratios != 1))
    cost = complexity * (_COST + cost_per_row * affected_rows)
    return replace(diagnosis, score=float(trust @ log_likelihoods(ratios, share) - cost))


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
    tolerance: Array | float = 0.0
    if not observed.rows.features[observed.column].categorical:
        spread = observed.normal.numbers(observed.column).spread
        tolerance = _ALIKE_SHARE * np.fmax(spread, np.abs(values[:, 0] - observed.values))
    other_values = _repaired(other, observed)[1]
    is_alike = np.isclose(values[:, 0], other_values[:, 0], 0, tolerance, equal_nan=True)
    return bool(chances @ is_alike >= _SAME_REPAIR_SHARE * chances.sum())


def _may_be_a_season(diagnosis: Diagnosis, observed: Observed) -> bool:
    """Whether a seasonal feature might have moved like this by itself.

    A season comes gradually. So a fault must also explain the change between the rows just before
    and just after its start. Against training alone there are no such rows.
    """
    normal = observed.normal
    fault = diagnosis.fault
    if not isinstance(fault, rescaled.Rescaled) or normal.season(fault.column) < _SEASONAL_DRIFT:
        return False
    chances, true_values = _repaired(diagnosis, observed)
    if normal.is_live:
        if _is_foreign(diagnosis, observed):
            return False
        before = normal.rows.values[-_NEARBY_ROWS:, fault.column]
        after = observed.values[:_NEARBY_ROWS]
        weights = np.r_[chances[:_NEARBY_ROWS], 1 - chances[:_NEARBY_ROWS]]
        remaining = distance(before, np.r_[true_values[:_NEARBY_ROWS, 0], after], weights, False)
        at_first = distance(before, after, np.ones(len(after)), False)
        return remaining > _MOST_REMAINING_SHARE * at_first
    if fault.complexity < 1 and observed.is_foreign.any():
        return False
    low, high = normal.numbers(fault.column).known[[0, -1]]
    movement = (low + high) / 2 * (fault.factor - 1) + fault.offset
    return bool(abs(movement) < (high - low) * min(abs(fault.factor), 1))


def _restores_normal(diagnosis: Diagnosis, observed: Observed) -> bool:
    """Whether undoing the fault removes values that were foreign, or leaves no more than drift."""
    fault = diagnosis.fault
    if isinstance(fault, replaced.Replaced):
        return _is_only_excess(fault, diagnosis.share, observed)
    marginal = observed.normal.marginal(observed.column)
    chances, true_values = _repaired(diagnosis, observed)
    repaired = np.r_[true_values[:, 0], observed.values]
    weights = np.r_[chances, 1 - chances]
    telling_rows = _LEAST_MENDED_SHARE * (chances @ (true_values[:, 0] != observed.values))
    foreign_rows = observed.is_foreign.sum()
    # Any free factor or offset can bring values into range, so only a pattern confirms it.
    if foreign_rows > telling_rows and (marginal.has_pattern or fault.complexity < 1):
        if foreign_rows - weights @ marginal.is_foreign(repaired) > telling_rows:
            return True
        if observed.normal.is_live:
            return False
    normal_values = observed.normal.rows.values[:, observed.column]
    return _is_within_drift(fault, observed, normal_values, repaired, weights)


def _is_only_excess(fault: replaced.Replaced, share: float, observed: Observed) -> bool:
    """Whether one value is far too frequent, and all the others look normal."""
    is_replaced = fault.matches(observed.values)
    if np.isnan(fault.value):
        return True
    if observed.is_foreign[is_replaced].any():
        return bool(observed.is_foreign[~is_replaced].sum() < is_replaced.sum() / 2)
    if share < _DRIFT_FACTOR * observed.normal.drift(fault.column, of_single_values=True):
        return False
    is_number = not observed.rows.features[observed.column].categorical
    if is_number and not observed.normal.is_live and share < _HIDDEN_PEAK_SHARE:
        return False
    normal_values = observed.normal.rows.values[:, observed.column]
    normal_values = normal_values[~fault.matches(normal_values)]
    others = observed.values[~is_replaced]
    if not len(others) or not len(normal_values):
        return True
    return _is_within_drift(fault, observed, normal_values, others, np.ones(len(others)))


def _is_within_drift(
    fault: Fault, observed: Observed, normal_values: Array, values: Array, weights: Array
) -> bool:
    is_category = observed.rows.features[observed.column].categorical
    error = np.sqrt((1 / weights.sum() + 1 / len(normal_values)) / 4)
    allowed = _DRIFT_FACTOR * observed.normal.drift(observed.column) + _STANDARD_ERRORS * error
    allowed += _LEAST_DRIFT if observed.normal.is_live else _LEAST_DRIFT_FROM_TRAINING
    if fault.complexity < 1:
        # With so little freedom, a fault does not mend most of a change by chance.
        before = observed.normal.rows.values[:, observed.column]
        at_first = distance(before, observed.values, np.ones(len(observed.values)), is_category)
        allowed = max(allowed, (1 - _LEAST_MENDED_SHARE) * at_first)
    return bool(distance(normal_values, values, weights, is_category) <= allowed)
