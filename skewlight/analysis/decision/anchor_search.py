"""The search for an anchor's rule: tighten it until it is precise, and then loosen it again.

As in Ribeiro, Singh and Guestrin (2018), a rule is tried on rows like the training data's, in
which each value that breaks the rule is replaced by one that meets it. The paper chooses among
candidate rules with a bandit. Here all candidates are tried at once, on the same rows.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.decision.goals import Goal
from skewlight.analysis.inputs.conditions import in_range
from skewlight.analysis.inputs.mixing import finite_scores
from skewlight.analysis.inputs.sampling import shuffled_sample, systematic_sample
from skewlight.analysis.inputs.space import cached_per_bundle, space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import wilson

#: Every candidate rule is first tried on this many rows.
_SCREENING_ROWS = 48
#: The best few candidates are then tried on more rows.
_FINALISTS = 4
_SELECTION_ROWS = 1_024
#: The final rule's precision is measured on other rows, because the search flatters it.
_HELD_OUT_ROWS = 4_096
#: A looser rule is given up if its precision on a few rows falls short by more than this.
_SCREENING_TOLERANCE = 0.03
#: These two bound the search's time for a model with many features.
_MAX_VARIABLES = 32
_MAX_CONDITIONS = 16
#: A condition on a number may end at these quantiles, or at the row's value.
_CUT_QUANTILES = np.array(
    [0.02, 0.05, 0.1, 0.175, 0.25, 0.375, 0.5, 0.625, 0.75, 0.825, 0.9, 0.95, 0.98]
)
#: Short rules are easier to read. Each condition costs as much as this loss of log coverage.
_CONDITION_COST = 0.7

#: The lowest and the highest level that a condition allows. NaN ends mean "is missing".
LevelRange = tuple[float, float]
#: For the index of each variable that has a condition, its range.
Rule = dict[int, LevelRange]


@dataclass(frozen=True)
class _AnchorDraws:
    """The random draws, which all rules share so that they do not differ by luck."""

    #: Rows of the population as levels, shape (variables, draws).
    base_levels: Array
    #: From 0 to 1: where in a range the replacement for each base level falls. The same shape.
    uniforms: Array
    #: Each variable's levels at even steps of probability, with NaN last: (variables, steps).
    sorted_levels: Array
    #: For each variable, the levels at which a condition may end.
    cut_points: list[Array]


@cached_per_bundle
def _draws_of(bundle: Bundle) -> _AnchorDraws:
    space = space_of(bundle)
    levels = space.population_levels
    random = np.random.default_rng(0)
    selection_rows = shuffled_sample(space.weights, _SELECTION_ROWS, random)
    held_out_rows = shuffled_sample(space.weights, _HELD_OUT_ROWS, random)
    drawn_rows = np.concatenate([selection_rows, held_out_rows])
    rows_at_even_steps = [
        order[systematic_sample(space.weights[order], _HELD_OUT_ROWS)]
        for order in np.argsort(levels, axis=0).T
    ]
    return _AnchorDraws(
        base_levels=np.ascontiguousarray(levels[drawn_rows].T),
        uniforms=random.random((levels.shape[1], len(drawn_rows))),
        sorted_levels=np.take_along_axis(levels.T, np.array(rows_at_even_steps), axis=1),
        cut_points=[variable.quantiles(_CUT_QUANTILES) for variable in space.variables],
    )


class AnchorSearch:
    """The search for one row and one goal. Every rule that it tries is met by the row."""

    def __init__(self, bundle: Bundle, row: Rows, goal: Goal, precision: float):
        self._bundle = bundle
        self._row = row
        self._goal = goal
        self._precision = precision
        self._space = space_of(bundle)
        self._draws = _draws_of(bundle)
        self._row_levels = self._space.levels(row)[0].tolist()
        self._draws_by_condition: dict[tuple[int, LevelRange], tuple[Array, float]] = {}

    def tighten(self) -> Rule:
        """Add or narrow one condition at a time, until the rule is precise or none is left."""
        allowed_ends = {index: self._allowed_ends(index) for index in self._candidate_variables()}
        rule: Rule = {}
        scores = self._scores([rule], slice(_SELECTION_ROWS))
        while not self._is_precise(scores)[0]:
            candidates = [
                rule | {index: ends}
                for index, (lows, highs) in allowed_ends.items()
                for ends in _narrower_ranges(rule.get(index), lows, highs)
                if index in rule or len(rule) < _MAX_CONDITIONS
            ]
            if not candidates:
                break
            rule, scores = self._best_candidate(candidates, rule, scores)
        return rule

    def loosen(self, rule: Rule) -> Rule:
        """Widen or drop conditions, one at a time, for as long as the rule stays precise."""
        failed: set[tuple[int, LevelRange | None]] = set()
        while True:
            changes = [
                (index, ends)
                for index, current in rule.items()
                for ends in _wider_ranges(current, *self._allowed_ends(index))
                if (index, ends) not in failed
            ]
            if not changes:
                return rule
            candidates = [_with_range(rule, index, ends) for index, ends in changes]
            promising = self._promising(candidates)
            failed.update(change for n, change in enumerate(changes) if n not in promising)
            for n in promising:
                if self._is_precise(self._scores([candidates[n]], slice(_SELECTION_ROWS)))[0]:
                    rule = candidates[n]
                    break
                failed.add(changes[n])

    def held_out_scores(self, rule: Rule) -> Array:
        """The scores under a rule on draws that the search never used: (1, draws, scores)."""
        return self._scores([rule], slice(_SELECTION_ROWS, None))

    def covered_rows(self, rule: Rule) -> Array:
        """Which rows of the population meet the rule."""
        levels = self._space.population_levels
        covered = np.ones(len(levels), bool)
        for index, (low, high) in rule.items():
            covered &= in_range(levels[:, index], low, high)
        return covered

    def _best_candidate(
        self, candidates: list[Rule], rule: Rule, rule_scores: Array
    ) -> tuple[Rule, Array]:
        """The best of the candidates to replace `rule`, and its scores.

        That is the cheapest precise one, or else the one that gains most safety for its cost.
        """
        added_costs = np.array([self._cost(candidate) for candidate in candidates])
        # The constant keeps the divisor above zero for a change that loses no coverage.
        added_costs += _CONDITION_COST / 4 - self._cost(rule)
        rough_gains = self._safety(self._scores(candidates, slice(_SCREENING_ROWS)))
        rough_gains -= self._safety(rule_scores[:, :_SCREENING_ROWS])
        finalists = np.argsort(-rough_gains / added_costs, kind="stable")[:_FINALISTS]

        scores = self._scores([candidates[n] for n in finalists], slice(_SELECTION_ROWS))
        precise = self._is_precise(scores)
        if precise.any():
            merit = np.where(precise, -added_costs[finalists], -np.inf)
        else:
            merit = (self._safety(scores) - self._safety(rule_scores)) / added_costs[finalists]
        winner = merit.argmax()
        return candidates[finalists[winner]], scores[winner, None]

    def _promising(self, candidates: list[Rule]) -> list[int]:
        """The indexes of the rules that look precise on a few rows, the cheapest first."""
        scores = self._scores(candidates, slice(2 * _SCREENING_ROWS))
        precisions = self._goal.met(scores).mean(axis=1)
        passed = np.flatnonzero(precisions >= self._precision - _SCREENING_TOLERANCE).tolist()
        return sorted(passed, key=lambda n: self._cost(candidates[n]))

    def _candidate_variables(self) -> list[int]:
        """The variables to build a rule from: those whose values do most for this decision."""
        if len(self._row_levels) <= _MAX_VARIABLES:
            return list(range(len(self._row_levels)))
        drawn = self._draws.base_levels[:, :_SCREENING_ROWS].T
        uniforms = self._draws.uniforms[:, :_SCREENING_ROWS].T
        # Half of the values are the row's, so that values that only matter together show too.
        blended = np.where(uniforms < 0.5, drawn, self._row_levels)
        shortlist = self._space.most_influential(8 * _MAX_VARIABLES)
        gains = []
        for index in shortlist:
            levels = np.vstack([blended, blended])
            levels[:_SCREENING_ROWS, index] = self._row_levels[index]
            levels[_SCREENING_ROWS:, index] = drawn[:, index]
            scores = finite_scores(self._bundle, self._space.rows(levels, self._row))
            with_value, without_value = np.split(self._goal.margin(scores), 2)
            gains.append(np.maximum(with_value - without_value, 0).mean())
        return [shortlist[n] for n in np.argsort(gains)[::-1][:_MAX_VARIABLES]]

    def _allowed_ends(self, index: int) -> tuple[list[float], list[float]]:
        """The lower and the upper ends that a variable's condition may have, tightest first."""
        level = self._row_levels[index]
        variable = self._space.variables[index]
        if variable.categorical or np.isnan(level):
            return [level], [level]
        cuts = self._draws.cut_points[index]
        lows = [level, *cuts[cuts < level][::-1].tolist()]
        highs = [level, *cuts[cuts > level].tolist()]
        # An end that excludes no training value is the same as an open end. The slices are empty
        # for a variable that was always missing.
        return (
            [low for low in lows if (variable.levels[:1] < low).all()] + [-np.inf],
            [high for high in highs if (variable.levels[-1:] > high).all()] + [np.inf],
        )

    def _conditional_draws(self, index: int, ends: LevelRange) -> tuple[Array, float]:
        """A variable's drawn levels under one condition, and the share of rows that meets it."""
        if (index, ends) not in self._draws_by_condition:
            low, high = ends
            sorted_levels = self._draws.sorted_levels[index]
            base_levels = self._draws.base_levels[index]
            start = sorted_levels.searchsorted(low)
            end = sorted_levels.searchsorted(high, "right")
            # The row's value stands in where the training data has none in the range.
            pool = sorted_levels[start:end] if end > start else np.array([self._row_levels[index]])
            replacements = pool[(self._draws.uniforms[index] * len(pool)).astype(int)]
            levels = np.where(in_range(base_levels, low, high), base_levels, replacements)
            self._draws_by_condition[index, ends] = (levels, len(pool) / len(sorted_levels))
        return self._draws_by_condition[index, ends]

    def _scores(self, rules: list[Rule], draws: slice) -> Array:
        """The model's scores on these draws under each rule, shape (rules, draws, scores)."""
        levels = np.repeat(self._draws.base_levels[:, None, draws], len(rules), axis=1)
        for n, rule in enumerate(rules):
            for index, ends in rule.items():
                conditional_levels, _ = self._conditional_draws(index, ends)
                levels[index, n] = conditional_levels[draws]
        rows = self._space.rows(levels.reshape(len(levels), -1).T, self._row)
        return finite_scores(self._bundle, rows).reshape(*levels.shape[1:], -1)

    def _cost(self, rule: Rule) -> float:
        """What the search keeps low: it grows with more conditions and with less coverage."""
        shares = [self._conditional_draws(index, ends)[1] for index, ends in rule.items()]
        # No row of the population may meet a narrow rule. A part of the coverage that independent
        # variables would have is added, so that such rules can still be ranked.
        coverage = self._space.weights @ self.covered_rows(rule) + np.prod(shares) / 4
        return _CONDITION_COST * len(rule) - float(np.log(coverage + 1e-300))

    def _safety(self, scores: Array) -> Array:
        """For each rule, how many standard deviations its mean margin is inside the goal.

        This guides the search better than the precision, which can stay at zero for many steps.
        It is limited to 4 either way.
        """
        margins = self._goal.margin(scores)
        means = margins.mean(axis=1)
        return means / np.maximum(margins.std(axis=1), np.abs(means) / 4 + 1e-300)

    def _is_precise(self, scores: Array) -> Array:
        """For each rule, whether the lower confidence bound of its precision is high enough."""
        precisions = self._goal.met(scores).mean(axis=1)
        # The search takes whichever of many rules just passes. To allow for that luck, the bound
        # is computed as if there were half as many rows.
        trials = scores.shape[1] / 2
        return np.array([wilson(share, trials).low >= self._precision for share in precisions])


def _with_range(rule: Rule, index: int, ends: LevelRange | None) -> Rule:
    """A copy of the rule with one variable's range replaced. None drops its condition."""
    if ends is None:
        return {other: kept for other, kept in rule.items() if other != index}
    return rule | {index: ends}


def _narrower_ranges(
    current: LevelRange | None, lows: list[float], highs: list[float]
) -> list[LevelRange]:
    """The ranges that move one end of `current` inwards. None means no condition so far."""
    # Only a number has an open end. A category or a missing value has one possible condition.
    if lows[-1] != -np.inf:
        return [] if current else [(lows[0], highs[0])]
    low, high = current or (-np.inf, np.inf)
    # Every second end is enough here, because loosening tries those between.
    raised = [(end, high) for end in lows[::2] if end > low]
    lowered = [(low, end) for end in highs[::2] if end < high]
    return raised + lowered


def _wider_ranges(
    current: LevelRange, lows: list[float], highs: list[float]
) -> list[LevelRange | None]:
    """The ranges that move one end of `current` outwards, after None for no condition at all."""
    low, high = current
    lowered = [(end, high) for end in lows if end < low]
    raised = [(low, end) for end in highs if end > high]
    return [None, *(ends for ends in lowered + raised if np.isfinite(ends).any())]
