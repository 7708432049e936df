"""Counterfactuals: a few small, plausible changes that give another decision.

Wachter, Mittelstadt and Russell (2017), arXiv 1711.00399. The search needs no gradients: a beam
tries one more change in each round, and where that finds too little it starts from the nearest
rows that get the decision (NICE, arXiv 2104.07411). Each find is then pulled back to the row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.analysis.decision.goals import Goal, Target, decided, decision_of, goal_for, served
from skewlight.analysis.decision.plausibility import plausibility_of
from skewlight.analysis.mixing import scores_of, try_scores
from skewlight.analysis.space import find_variables, one_row, space_of
from skewlight.analysis.variables import Variable
from skewlight.bundle.bundle import Bundle
from skewlight.schema import defaults
from skewlight.schema.base import Array, SkewlightError, Value
from skewlight.schema.rows import Rows

MOST_COUNTERFACTUALS = 20
#: Added to the distance for each change, and for each pair of values that never occurs.
_CHANGE_COST, _CLASH_COST = 0.25, 2.0
_MOVES, _BEAM, _STEPS_BACK = 192, 12, 24


@dataclass(frozen=True)
class Change:
    feature: str
    before: Value
    after: Value


@dataclass(frozen=True)
class Counterfactual:
    changes: list[Change]
    #: The whole changed row, and what the model answered for it.
    features: dict[str, Value]
    prediction: float | list[float]
    decision: Value
    #: The sum over the changes, where a number's training range is 1 and a category 0.5.
    distance: float
    #: Pairs of features whose values the training data never has together. A counterfactual
    #: with any is given only if no other was found.
    implausible: list[tuple[str, str]]


@dataclass(frozen=True)
class CounterfactualResult:
    goal: str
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
    """Up to `count` ways, each by other features, to the class or range `to`.

    By default that is any other decision. Features in `fixed` are left alone, and so are those
    that were registered as fixed.
    """
    if not 0 < count <= MOST_COUNTERFACTUALS or most_changes < 1:
        raise SkewlightError(
            f"Ask for 1 to {MOST_COUNTERFACTUALS} counterfactuals, of at least one change."
        )
    given, held = one_row(bundle, row), find_variables(bundle, [*bundle.manifest.fixed, *fixed])
    output, scores = bundle.output, scores_of(bundle, given)[0]
    goal = decision_of(bundle, scores).opposite() if to is None else goal_for(bundle, to)
    if goal.met(scores):
        raise SkewlightError(f"The row already gets {goal}.")
    search = _CounterfactualSearch(bundle, given, goal, held)
    found = search.by_beam(float(goal.margin(scores)), count, most_changes)
    if len(found) < count:
        found = np.vstack([found, search.from_neighbours()])
    return CounterfactualResult(
        str(goal),
        served(output, scores),
        decided(output, scores),
        [search.space.names[index] for index in held],
        most_changes,
        search.choose(search.pull_back(found), count, most_changes),
    )


class _CounterfactualSearch:
    """A state is a row of levels, and differs from `start` in the variables that it changes."""

    def __init__(self, bundle: Bundle, row: Rows, goal: Goal, held: list[int]):
        self.bundle, self.row, self.goal, self.held = bundle, row, goal, held
        self.space, self.plausible = space_of(bundle), plausibility_of(bundle)
        self.start = self.space.levels(row)[0]

    def changed(self, states: Array) -> Array:
        return (states != self.start) & ~(np.isnan(states) & np.isnan(self.start))

    def rows(self, states: Array) -> Rows:
        rows = self.space.rows(states, self.row)
        if len(self.start) == len(self.row.features):
            return rows
        # A one-hot block that is left alone stays as it came, even if that is not one-hot.
        changed = self.changed(states)[:, self.space.variable_of]
        return rows.with_values(np.where(changed, rows.values, self.row.values))

    def scores(self, states: Array) -> Array:
        return try_scores(self.bundle, self.rows(states))

    def distances(self, states: Array) -> Array:
        total = np.zeros(len(states))
        for index in np.flatnonzero(self.changed(states).any(axis=0)):
            total += self.space.variables[index].distance(states[:, index], self.start[index])
        return total

    def clashes(self, states: Array) -> list[list[tuple[int, int]]]:
        found = []
        for changed, cells in zip(self.changed(states), self.plausible.cells(states), strict=True):
            own = np.flatnonzero(changed)
            first, second = self.plausible.clashes(own, cells[own], cells).nonzero()
            pairs = zip(own[first].tolist(), second.tolist(), strict=True)
            found.append(sorted({(min(pair), max(pair)) for pair in pairs}))
        return found

    def moves(self) -> tuple[Array, Array, Array]:
        """Each single change: its variable, its level and its cost."""
        usual, cells = self.plausible.usual, np.concatenate(self.plausible.usual_cells)
        variables = np.repeat(np.arange(len(usual)), list(map(len, usual)))
        distances = map(Variable.distance, self.space.variables, usual, self.start)
        clash = self.plausible.clashes(variables, cells, self.plausible.cells(self.start[None])[0])
        costs = np.concatenate(list(distances)) + _CHANGE_COST + _CLASH_COST * clash.any(axis=1)
        levels = np.concatenate(usual)
        allowed = (levels != self.start[variables]) & ~np.isin(variables, self.held)
        return variables[allowed], levels[allowed], costs[allowed]

    def by_beam(self, margin: float, count: int, most_changes: int) -> Array:
        variables, levels, prices = self.moves()
        beam, spent, found = self.start[None], np.zeros(1), np.empty((0, len(self.start)))
        keys, marks = np.zeros(1, int), np.random.default_rng(0).integers(1 << 50, size=beam.size)
        enough = np.empty((0, len(self.start)), bool)
        for depth in range(most_changes):
            changed = self.changed(beam)
            # No state may contain a find: the same answer with a needless change is not another.
            lacking = enough & ~changed[:, None]
            completes = (lacking & (lacking.sum(axis=2, keepdims=True) == 1)).any(axis=1)
            parent, move = np.nonzero(~(changed | completes)[:, variables])
            if not len(move):
                break
            states = beam[parent]
            states[np.arange(len(move)), variables[move]] = levels[move]
            scores, cost = self.scores(states), spent[parent] + prices[move]
            key, met = keys[parent] + marks[variables[move]], self.goal.met(scores)
            gain = np.nan_to_num(self.goal.margin(scores) - margin, nan=-np.inf)
            won = _best_of_each(key, np.flatnonzero(met), -cost)[: count + 2]
            found = np.vstack([found, states[won]])
            plausible = won[cost[won] < _CLASH_COST + (depth + 1) * _CHANGE_COST]
            enough = np.vstack([enough, self.changed(states[plausible])])
            if len(enough) >= count:
                break
            rest = np.flatnonzero(~met & ~np.isin(key, key[plausible]))
            best = [_best_of_each(key, rest, merit)[: _BEAM // 2] for merit in (gain, gain / cost)]
            kept = np.union1d(*best)
            beam, spent, keys = states[kept], cost[kept], key[kept]
            if not depth and len(levels) > _MOVES:
                strongest = _best_of_each(key, np.arange(len(key)), gain)[: _MOVES // 2]
                useful = np.union1d(strongest, np.argsort(-gain / cost)[: _MOVES - len(strongest)])
                variables, levels, prices = variables[useful], levels[useful], prices[useful]
        return found

    def from_neighbours(self) -> Array:
        """For a model that stays flat until several features change together."""
        states = self.space.population_levels.copy()
        states = np.where(np.isnan(states), self.start, states)
        states[:, self.held] = self.start[self.held]
        states = states[self.goal.met(self.scores(states))]
        states = states[np.argsort(self.distances(states), kind="stable")[:_BEAM]]
        return np.array([self._without_needless(state) for state in states]).reshape(
            -1, len(self.start)
        )

    def _without_needless(self, state: Array) -> Array:
        """Undo changes, the least needed first, for as long as the goal is met."""
        while len(own := np.flatnonzero(self.changed(state))) > 1:
            undone = np.arange(len(state)) == own[:, None]
            order = np.argsort(-self.goal.margin(self.scores(np.where(undone, self.start, state))))
            trials = np.where(np.cumsum(undone[order], axis=0) > 0, self.start, state)
            met = np.flatnonzero(self.goal.met(self.scores(trials)))
            if not len(met):
                break
            state = trials[met[-1]]
        return state

    def pull_back(self, states: Array) -> Array:
        """Move each change towards the row's own value, one a round, while the goal is met."""
        states, moving = states.copy(), np.arange(len(states))
        # Closer together near the state, so that later rounds refine what the first finds.
        steps = np.linspace(0, 1, _STEPS_BACK + 1)[1:] ** 2
        for _ in range(2 + int(self.changed(states).sum(axis=1).max(initial=0))):
            changed, owners, trials, savings = self.changed(states[moving]), [], [], []
            for index in np.flatnonzero(changed.any(axis=0)):
                variable, home = self.space.variables[index], self.start[index]
                own = moving[changed[:, index]]
                now = states[own, index, None]
                levels = np.full_like(now, home)
                if not (variable.categorical or np.isnan(home)):
                    between = variable.rounded(now + (home - now) * steps[:-1])
                    levels = np.hstack([between, levels])
                saving = variable.distance(now, home) - variable.distance(levels, home)
                owners.append(np.repeat(own, levels.shape[1]))
                trials.append(states[owners[-1]])
                trials[-1][:, index] = levels.ravel()
                savings.append((saving + _CHANGE_COST * (levels == home)).ravel())
            if not trials:
                break
            owner, trial, saved = map(np.concatenate, (owners, trials, savings))
            better = np.flatnonzero(self.goal.met(self.scores(trial)) & (saved > 0))
            best = _best_of_each(owner, better, saved)
            moving = owner[best]
            states[moving] = trial[best]
        return states

    def choose(self, states: Array, count: int, most_changes: int) -> list[Counterfactual]:
        """The cheapest, without one that changes all that an earlier one does."""
        if not len(states):
            return []
        rows, output, names = self.rows(states), self.bundle.output, self.space.names
        # Confirmed as the very rows that are shown.
        scores = try_scores(self.bundle, rows)
        changed, distances, clashes = (
            self.changed(states),
            self.distances(states),
            self.clashes(states),
        )
        sizes, oddities = changed.sum(axis=1), np.array(list(map(len, clashes)))
        allowed = self.goal.met(scores) & (sizes <= most_changes)
        if (allowed & (oddities == 0)).any():
            allowed &= oddities == 0
        chosen: list[int] = []
        for n in np.argsort(
            distances + _CHANGE_COST * sizes + _CLASH_COST * oddities, kind="stable"
        ):
            if allowed[n] and not (changed[chosen] <= changed[n]).all(axis=1).any():
                chosen.append(n)
        features = rows.to_dicts()
        return [
            Counterfactual(
                self._changes(states[n]),
                features[n],
                served(output, scores[n]),
                decided(output, scores[n]),
                float(distances[n]),
                [(names[first], names[second]) for first, second in clashes[n]],
            )
            for n in chosen[:count]
        ]

    def _changes(self, state: Array) -> list[Change]:
        each = zip(self.space.variables, self.start, state, self.changed(state), strict=True)
        return [
            Change(variable.name, variable.value(before, self.row.unseen), variable.value(after))
            for variable, before, after, changed in each
            if changed
        ]


def _best_of_each(keys: Array, among: Array, merit: Array) -> Array:
    """Of the indexes `among`, the best for each key, in descending order of merit."""
    ranked = among[np.argsort(-merit[among], kind="stable")]
    return ranked[np.sort(np.unique(keys[ranked], return_index=True)[1])]
