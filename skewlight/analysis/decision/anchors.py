"""Anchors: a rule under which the decision holds, whatever the other features are.

Ribeiro, Singh and Guestrin (2018), "Anchors: high-precision model-agnostic explanations". As
there, a rule is tried on training rows in which each value that breaks it is replaced by one that
does not. In place of a bandit, all candidates are tried at once on the same rows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.conditions import Condition, condition, within
from skewlight.analysis.decision.goals import Goal, Target, decision_of, goal_for
from skewlight.analysis.mixing import scores_of
from skewlight.analysis.space import draw, one_row, per_bundle, space_of, spread_evenly
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.rows import Rows
from skewlight.stats.intervals import Interval, weighted_share, wilson

#: Rows for a first look at every candidate, for a choice among the best, and for the verdict.
_SCREEN, _CHOOSE, _MEASURE = 48, 1_024, 4_096
_FINALISTS, _MOST_VARIABLES, _MOST_CONDITIONS = 4, 32, 16
_BOUNDS = np.array([0.02, 0.05, 0.1, 0.175, 0.25, 0.375, 0.5, 0.625, 0.75, 0.825, 0.9, 0.95, 0.98])
#: A further condition must gain as much as if it also cut the coverage by this power of e.
_TOLL = 0.7

#: For each variable in it, the range of its levels.
Rule = dict[int, tuple[float, float]]


@dataclass(frozen=True)
class AnchorResult:
    decision: str
    #: Empty where nearly every row gets this decision anyway.
    conditions: list[Condition]
    #: How often the decision holds under the rule, on rows that the search never saw.
    precision: Interval
    #: The share of the training data that meets the rule.
    coverage: Interval
    wanted_precision: float
    reached: bool

    def __str__(self) -> str:
        return " and ".join(own.text for own in self.conditions) or "any row"


def anchor(
    bundle: Bundle, row: Any, *, precision: float = defaults.ANCHOR_PRECISION, to: Target = None
) -> AnchorResult:
    """The widest rule found that fits the row and keeps its decision this often.

    For a regression, `to` may give the range of predictions that counts as the same decision.
    """
    if not 0.5 <= precision <= 0.99:
        raise SkewlightError(f"The precision must be from 0.5 to 0.99, not {precision}.")
    given = one_row(bundle, row)
    scores = scores_of(bundle, given)[0]
    goal = decision_of(bundle, scores) if to is None else goal_for(bundle, to)
    if not goal.met(scores):
        raise SkewlightError(f"The row does not get {goal}, so no rule can anchor it there.")
    search = _AnchorSearch(bundle, given, goal, precision)
    rule = search.loosen(search.tighten())
    met = goal.met(search.scores([rule], slice(_CHOOSE, None)))
    variables = search.space.variables
    return AnchorResult(
        str(goal),
        [condition(variables[index], *ends, given) for index, ends in rule.items()],
        wilson(met.mean(), met.size),
        weighted_share(search.covered(rule), search.space.weights),
        precision,
        bool(met.mean() >= precision),
    )


@dataclass(frozen=True)
class _Draws:
    """The same for every rule and row, so that rules differ by their effect and not by luck."""

    #: Shape (variables, draws): training rows, and where in a range each replacement falls.
    bases: Array
    places: Array
    #: Each variable's levels at even steps through the training data, with NaN last.
    ladders: Array
    bounds: list[Array]


@per_bundle
def _draws(bundle: Bundle) -> _Draws:
    space, random = space_of(bundle), np.random.default_rng(0)
    levels = space.population_levels
    chosen = np.concatenate([draw(space.weights, size, random) for size in (_CHOOSE, _MEASURE)])
    orders = np.argsort(levels, axis=0).T
    even = [order[spread_evenly(space.weights[order], _MEASURE)] for order in orders]
    return _Draws(
        np.ascontiguousarray(levels[chosen].T),
        random.random((levels.shape[1], len(chosen))),
        np.take_along_axis(levels.T, np.array(even), axis=1),
        [variable.quantiles(_BOUNDS) for variable in space.variables],
    )


class _AnchorSearch:
    def __init__(self, bundle: Bundle, row: Rows, goal: Goal, precision: float):
        self.bundle, self.row, self.goal, self.precision = bundle, row, goal, precision
        self.space, self.draws = space_of(bundle), _draws(bundle)
        self.own = self.space.levels(row)[0].tolist()
        self._columns: dict[tuple[int, float, float], tuple[Array, float]] = {}

    def column(self, index: int, low: float, high: float) -> tuple[Array, float]:
        """A variable's draws under one condition, and the share of rows that meets it."""
        if (index, low, high) not in self._columns:
            ladder, bases = self.draws.ladders[index], self.draws.bases[index]
            first, end = ladder.searchsorted(low), ladder.searchsorted(high, "right")
            # The row's own value stands in where the training data has none in the range.
            pool = ladder[first:end] if end > first else np.array([self.own[index]])
            others = pool[(self.draws.places[index] * len(pool)).astype(int)]
            levels = np.where(within(bases, low, high), bases, others)
            self._columns[index, low, high] = levels, len(pool) / len(ladder)
        return self._columns[index, low, high]

    def scores(self, rules: list[Rule], draws: slice) -> Array:
        """Shape (rules, draws, scores)."""
        levels = np.repeat(self.draws.bases[:, None, draws], len(rules), axis=1)
        for number, rule in enumerate(rules):
            for index, ends in rule.items():
                levels[index, number] = self.column(index, *ends)[0][draws]
        rows = self.space.rows(levels.reshape(len(levels), -1).T, self.row)
        return scores_of(self.bundle, rows).reshape(*levels.shape[1:], -1)

    def covered(self, rule: Rule) -> Array:
        levels = self.space.population_levels
        inside = np.ones(len(levels), bool)
        for index, ends in rule.items():
            inside &= within(levels[:, index], *ends)
        return inside

    def width(self, rule: Rule) -> float:
        """The log of the coverage. Where few rows meet a rule, independence fills in for them."""
        alone = np.prod([self.column(index, *ends)[1] for index, ends in rule.items()])
        return float(np.log(self.space.weights @ self.covered(rule) + alone / 4 + 1e-300))

    def safety(self, scores: Array) -> Array:
        """Standard deviations to the goal's edge: it grows long before the precision does."""
        margins = self.goal.margin(scores)
        means = margins.mean(axis=1)
        return means / np.maximum(margins.std(axis=1), np.abs(means) / 4 + 1e-300)

    def precise(self, scores: Array) -> Array:
        shares = self.goal.met(scores).mean(axis=1)
        # As if on half the rows, since the search takes whichever of many rules just passes.
        return np.array([wilson(own, scores.shape[1] / 2).low >= self.precision for own in shares])

    def ranges(self, index: int) -> tuple[list[float], list[float]]:
        """The lower and the upper ends that a condition may have, the tightest first."""
        own, bounds = self.own[index], self.draws.bounds[index]
        if self.space.variables[index].categorical or np.isnan(own):
            return [own], [own]
        levels = self.space.variables[index].levels
        lows = [own, *bounds[bounds < own][::-1].tolist()]
        highs = [own, *bounds[bounds > own].tolist()]
        return (
            [end for end in lows if (levels[:1] < end).all()] + [-np.inf],
            [end for end in highs if (levels[-1:] > end).all()] + [np.inf],
        )

    def tighten(self) -> Rule:
        ranges = {index: self.ranges(index) for index in self._movers()}
        rule: Rule = {}
        scores = self.scores([rule], slice(_CHOOSE))
        while not self.precise(scores)[0]:
            rules = [
                rule | {index: ends}
                for index, (lows, highs) in ranges.items()
                for ends in _narrower(rule.get(index), lows, highs)
                if index in rule or len(rule) < _MOST_CONDITIONS
            ]
            if not rules:
                break
            price = np.array([-self.width(own) + _TOLL * len(own) for own in rules])
            price += self.width(rule) - _TOLL * len(rule) + _TOLL / 4
            gain = self.safety(self.scores(rules, slice(_SCREEN)))
            gain -= self.safety(scores[:, :_SCREEN])
            best = np.argsort(-gain / price, kind="stable")[:_FINALISTS]
            tried = self.scores([rules[index] for index in best], slice(_CHOOSE))
            gain, precise = self.safety(tried) - self.safety(scores), self.precise(tried)
            merit = (
                np.where(precise, -price[best], -np.inf) if precise.any() else gain / price[best]
            )
            rule, scores = rules[best[merit.argmax()]], tried[merit.argmax(), None]
        return rule

    def _movers(self) -> list[int]:
        """The variables to build a rule from: those whose value does most for this decision."""
        if len(self.own) <= _MOST_VARIABLES:
            return list(range(len(self.own)))
        bases = self.draws.bases[:, :_SCREEN].T
        # Half the row, half another, so that values that only count together show as well.
        bases = np.where(self.draws.places[:, :_SCREEN].T < 0.5, bases, self.own)
        gains = []
        for index in (wide := self.space.strongest(8 * _MOST_VARIABLES)):
            pair = np.vstack([bases, bases])
            pair[:, index] = np.r_[[self.own[index]] * _SCREEN, self.draws.bases[index, :_SCREEN]]
            margins = self.goal.margin(scores_of(self.bundle, self.space.rows(pair, self.row)))
            gains.append(np.maximum(margins[:_SCREEN] - margins[_SCREEN:], 0).mean())
        return [wide[place] for place in np.argsort(gains)[::-1][:_MOST_VARIABLES]]

    def loosen(self, rule: Rule) -> Rule:
        """Widen or drop conditions for as long as the rule stays precise."""
        failed: set[tuple[int, Any]] = set()
        while True:
            changes = [
                (index, ends)
                for index, now in rule.items()
                for ends in _wider(now, *self.ranges(index))
                if (index, ends) not in failed
            ]
            if not changes:
                return rule
            rules = [
                {i: own for i, own in (rule | {index: ends}).items() if own}
                for index, ends in changes
            ]
            # Most fail at a glance.
            glance = self.goal.met(self.scores(rules, slice(2 * _SCREEN))).mean(axis=1)
            hopeful = np.flatnonzero(glance >= self.precision - 0.03).tolist()
            hopeful.sort(key=lambda own: _TOLL * len(rules[own]) - self.width(rules[own]))
            failed.update(own for n, own in enumerate(changes) if n not in hopeful)
            for number in hopeful:
                if self.precise(self.scores([rules[number]], slice(_CHOOSE)))[0]:
                    rule = rules[number]
                    break
                failed.add(changes[number])


def _narrower(
    now: tuple[float, float] | None, lows: list[float], highs: list[float]
) -> list[tuple[float, float]]:
    if np.isfinite(lows[-1]) or np.isnan(lows[-1]):
        return [] if now else [(lows[0], highs[0])]
    low, high = now or (-np.inf, np.inf)
    # Every other end is enough here: loosening tries those between.
    return [(end, high) for end in lows[::2] if end > low] + [
        (low, end) for end in highs[::2] if end < high
    ]


def _wider(
    now: tuple[float, float], lows: list[float], highs: list[float]
) -> list[tuple[float, float] | None]:
    """None drops the condition."""
    low, high = now
    ranges = [(end, high) for end in lows if end < low] + [(low, e) for e in highs if e > high]
    return [None, *(ends for ends in ranges if np.isfinite(ends).any())]
