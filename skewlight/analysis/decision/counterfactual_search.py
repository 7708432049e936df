"""The search for counterfactuals. It needs no gradients, so it works for every model.

1. A beam search makes one more change to the row in each round.
2. If that finds too few solutions, the nearest rows that meet the goal are used as well, without
   their needless changes (as in NICE: Brughmans, Leyman and Martens, arXiv 2104.07411).
3. Each change is then made as small as the goal allows.

A *state* is a changed row, as an array of levels. Several states have shape (states, variables).
"""

from dataclasses import dataclass

import numpy as np

from skewlight.analysis.decision.goals import Goal
from skewlight.analysis.decision.plausibility import plausibility_of
from skewlight.analysis.inputs.mixing import raw_scores
from skewlight.analysis.inputs.space import space_of
from skewlight.bundle.bundle import Bundle
from skewlight.schema.arrays import Array
from skewlight.schema.rows import Rows

#: Added to a state's distance for each change, so that fewer changes are preferred.
CHANGE_COST = 0.25
#: Added for each pair of values that the training data never has together.
CONFLICT_COST = 2.0
#: The states that are kept from one round to the next.
_BEAM_WIDTH = 12
#: After the first round only this many moves are tried, which bounds the model's work.
_MAX_MOVES = 192
#: Each round keeps more solutions than were asked for, since some turn out to be redundant.
_SPARE_SOLUTIONS = 2
#: The fractions of the way back to the row's value at which a changed number is tried. They are
#: closer together near the state, so that later rounds refine what the first round finds.
_SHRINK_FRACTIONS = np.linspace(0, 1, 25)[1:-1] ** 2


@dataclass(frozen=True)
class _Moves:
    """Single changes: each sets one variable to one level. All arrays have shape (moves,)."""

    variables: Array
    levels: Array
    costs: Array

    def take(self, chosen: Array) -> "_Moves":
        return _Moves(self.variables[chosen], self.levels[chosen], self.costs[chosen])


class CounterfactualSearch:
    """The search for one row and one goal. `start` is the unchanged row as a state."""

    def __init__(self, bundle: Bundle, row: Rows, goal: Goal, fixed_variables: list[int]):
        self.row = row
        self.goal = goal
        self.space = space_of(bundle)
        self.start = self.space.levels(row)[0]
        self._bundle = bundle
        self._fixed_variables = fixed_variables
        self._plausibility = plausibility_of(bundle)

    def changed(self, states: Array) -> Array:
        """Which variables differ from the start, in the shape of `states`."""
        return (states != self.start) & ~(np.isnan(states) & np.isnan(self.start))

    def rows(self, states: Array) -> Rows:
        """The states as rows that the model takes."""
        rows = self.space.rows(states, self.row)
        has_one_hot_blocks = len(self.start) != len(self.row.features)
        if not has_one_hot_blocks:
            return rows
        # An unchanged block keeps the row's values, even if those are not one-hot.
        changed = self.changed(states)[:, self.space.variable_of]
        return rows.with_values(np.where(changed, rows.values, self.row.values))

    def scores(self, states: Array) -> Array:
        """Shape (states, scores). They are not finite where the model has no answer."""
        return raw_scores(self._bundle, self.rows(states))

    def distances(self, states: Array) -> Array:
        """How far each state is from the start, summed over the variables."""
        total = np.zeros(len(states))
        for index in np.flatnonzero(self.changed(states).any(axis=0)):
            total += self.space.variables[index].distance(states[:, index], self.start[index])
        return total

    def conflicts(self, states: Array) -> list[list[tuple[int, int]]]:
        """For each state, the pairs of variables that its changes make implausible."""
        pairs_by_state = []
        all_cells = self._plausibility.cells(states)
        for changed, cells in zip(self.changed(states), all_cells, strict=True):
            variables = np.flatnonzero(changed)
            conflicts = self._plausibility.conflicts(variables, cells[variables], cells)
            changes, others = conflicts.nonzero()
            pairs = zip(variables[changes].tolist(), others.tolist(), strict=True)
            pairs_by_state.append(sorted({(min(pair), max(pair)) for pair in pairs}))
        return pairs_by_state

    def beam_search(self, start_margin: float, count: int, most_changes: int) -> Array:
        """States that meet the goal. The search stops once `count` of them are plausible."""
        variable_count = len(self.start)
        moves = self._moves()
        # A state's key is the sum of a random number for each variable that it changes. So two
        # states have the same key if they change the same variables.
        variable_keys = np.random.default_rng(0).integers(1 << 50, size=variable_count)
        beam = self.start[None]
        beam_costs = np.zeros(1)
        beam_keys = np.zeros(1, int)
        solutions = np.empty((0, variable_count))
        # For each plausible solution, which variables it changes.
        solved_sets = np.empty((0, variable_count), bool)
        for change_count in range(1, most_changes + 1):
            parent, move = np.nonzero(self._open_variables(beam, solved_sets)[:, moves.variables])
            if not len(move):
                break
            states = beam[parent]
            states[np.arange(len(move)), moves.variables[move]] = moves.levels[move]
            costs = beam_costs[parent] + moves.costs[move]
            keys = beam_keys[parent] + variable_keys[moves.variables[move]]
            scores = self.scores(states)
            met = self.goal.met(scores)

            cheapest = _best_per_key(keys, np.flatnonzero(met), -costs)[: count + _SPARE_SOLUTIONS]
            solutions = np.vstack([solutions, states[cheapest]])
            plausible = cheapest[costs[cheapest] < CONFLICT_COST + change_count * CHANGE_COST]
            solved_sets = np.vstack([solved_sets, self.changed(states[plausible])])
            if len(solved_sets) >= count:
                break

            gains = np.nan_to_num(self.goal.margin(scores) - start_margin, nan=-np.inf)
            unsolved = np.flatnonzero(~met & ~np.isin(keys, keys[plausible]))
            kept = _next_beam(keys, unsolved, gains, costs)
            beam = states[kept]
            beam_costs = costs[kept]
            beam_keys = keys[kept]
            # In the first round there is one state for each move, so the gains rank the moves.
            if change_count == 1 and len(moves.levels) > _MAX_MOVES:
                moves = moves.take(_most_useful_moves(keys, gains, costs))
        return solutions

    def from_nearest_rows(self) -> Array:
        """States made from the nearest rows of the population that meet the goal.

        This finds solutions for a model that stays flat until several features change together.
        """
        population = self.space.population_levels
        states = np.where(np.isnan(population), self.start, population)
        states[:, self._fixed_variables] = self.start[self._fixed_variables]
        states = states[self.goal.met(self.scores(states))]
        nearest = states[np.argsort(self.distances(states), kind="stable")[:_BEAM_WIDTH]]
        simplified = [self._undo_needless_changes(state) for state in nearest]
        return np.array(simplified).reshape(-1, len(self.start))

    def shrink_changes(self, states: Array) -> Array:
        """Move changes back towards the row's values, one in each round, while the goal is met."""
        states = states.copy()
        improving = np.arange(len(states))
        # There is a round for each change, and two more to refine them.
        rounds = int(self.changed(states).sum(axis=1).max(initial=0)) + 2
        for _ in range(rounds):
            changed = self.changed(states[improving])
            by_variable = [
                self._smaller_changes(states, improving[changed[:, index]], index)
                for index in np.flatnonzero(changed.any(axis=0)).tolist()
            ]
            if not by_variable:
                break
            origins, trials, savings = map(np.concatenate, zip(*by_variable, strict=True))
            better = np.flatnonzero(self.goal.met(self.scores(trials)) & (savings > 0))
            best = _best_per_key(origins, better, savings)
            improving = origins[best]
            states[improving] = trials[best]
        return states

    def _moves(self) -> _Moves:
        """Every single change that may be proposed."""
        plausibility = self._plausibility
        proposals = plausibility.proposals
        variables = np.repeat(np.arange(len(proposals)), [len(levels) for levels in proposals])
        levels = np.concatenate(proposals)
        distances = [
            variable.distance(proposals[index], self.start[index])
            for index, variable in enumerate(self.space.variables)
        ]
        start_cells = plausibility.cells(self.start[None])[0]
        cells = np.concatenate(plausibility.proposal_cells)
        in_conflict = plausibility.conflicts(variables, cells, start_cells).any(axis=1)
        costs = np.concatenate(distances) + CHANGE_COST + np.where(in_conflict, CONFLICT_COST, 0)
        allowed = (levels != self.start[variables]) & ~np.isin(variables, self._fixed_variables)
        return _Moves(variables, levels, costs).take(allowed)

    def _open_variables(self, beam: Array, solved_sets: Array) -> Array:
        """Which variables each state may change next, shape (beam, variables).

        A state must not come to change all the variables of a known solution, because that would
        be the same solution with needless changes.
        """
        changed = self.changed(beam)
        # The shape is (beam, solutions, variables).
        lacking = solved_sets & ~changed[:, None]
        is_last_lacking = lacking & (lacking.sum(axis=2, keepdims=True) == 1)
        return ~(changed | is_last_lacking.any(axis=1))

    def _undo_needless_changes(self, state: Array) -> Array:
        """Undo changes, the least needed first, for as long as the goal is met."""
        while self.changed(state).sum() > 1:
            # Each row of this mask undoes one change.
            undo = np.arange(len(state)) == np.flatnonzero(self.changed(state))[:, None]
            margins = self.goal.margin(self.scores(np.where(undo, self.start, state)))
            # The n-th trial undoes the n least needed changes together.
            undo_together = np.cumsum(undo[np.argsort(-margins)], axis=0) > 0
            trials = np.where(undo_together, self.start, state)
            successes = np.flatnonzero(self.goal.met(self.scores(trials)))
            if not len(successes):
                break
            state = trials[successes[-1]]
        return state

    def _smaller_changes(
        self, states: Array, chosen: Array, index: int
    ) -> tuple[Array, Array, Array]:
        """Copies of the chosen states in which one variable is nearer to its start, or back there.

        Returns the index of each copy's state, the copies, and the cost that each copy saves.
        """
        variable = self.space.variables[index]
        original = self.start[index]
        current = states[chosen, index, None]
        levels = np.full_like(current, original)
        if not (variable.categorical or np.isnan(original)):
            between = variable.rounded(current + (original - current) * _SHRINK_FRACTIONS)
            levels = np.hstack([between, levels])
        savings = variable.distance(current, original) - variable.distance(levels, original)
        savings += np.where(levels == original, CHANGE_COST, 0)
        origins = np.repeat(chosen, levels.shape[1])
        trials = states[origins]
        trials[:, index] = levels.ravel()
        return origins, trials, savings.ravel()


def _next_beam(keys: Array, candidates: Array, gains: Array, costs: Array) -> Array:
    """Half of the beam gains most towards the goal, and half gains most for its cost."""
    strongest = _best_per_key(keys, candidates, gains)[: _BEAM_WIDTH // 2]
    most_efficient = _best_per_key(keys, candidates, gains / costs)[: _BEAM_WIDTH // 2]
    return np.union1d(strongest, most_efficient)


def _most_useful_moves(keys: Array, gains: Array, costs: Array) -> Array:
    """The strongest move of each variable, and the moves that gain most for their cost."""
    strongest = _best_per_key(keys, np.arange(len(keys)), gains)[: _MAX_MOVES // 2]
    most_efficient = np.argsort(-gains / costs)[: _MAX_MOVES - len(strongest)]
    return np.union1d(strongest, most_efficient)


def _best_per_key(keys: Array, candidates: Array, merit: Array) -> Array:
    """Of the indexes in `candidates`, the best one for each key, in descending order of merit."""
    ranked = candidates[np.argsort(-merit[candidates], kind="stable")]
    _, first_of_each_key = np.unique(keys[ranked], return_index=True)
    return ranked[np.sort(first_of_each_key)]
