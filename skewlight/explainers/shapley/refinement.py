"""The loop that the Shapley methods share: evaluate coalitions, estimate, and add more if needed.

A `Design` says which coalitions to evaluate, and how to estimate Shapley values from the results.
Every game starts with a few tiles of the design (`coalitions.py` says what a tile is). In each
round, the rows that still miss the error bound move on to a larger `Stage` of the design.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import cachetools
import numpy as np

from skewlight.explainers.base import ROUNDING_FLOOR, Effort, Estimate, Games, differing_players
from skewlight.explainers.shapley.coalitions import EVALUATIONS_PER_TILE, TileScorer
from skewlight.schema.arrays import Array
from skewlight.schema.seeds import split_seeds

#: The tile counts at which a game may stop: three for each doubling. With so few, many games share
#: one stage and its estimator.
_STAGE_TILES = np.unique(np.round(2 ** np.arange(0, 22, 1 / 3)).astype(int))
#: An early estimate of the error is rough, so one round multiplies a game's tiles by at most this.
_MAX_GROWTH = 6
#: A round aims a little low, since its tile count is then rounded up to a stage.
_GROWTH_DAMPING = 0.9
#: One call of the model gets at most this many words: its tiles times the encoded columns.
_MAX_WORDS_PER_CALL = 1 << 22
_STAGE_CACHE_BYTES = 192 << 20


@dataclass(frozen=True)
class Fit:
    """A stage's estimate for some games. The two errors have shape (games,)."""

    #: Shape (games, outputs, players).
    attributions: Array
    #: The expected L1 error of the first output's attributions.
    error: Array
    #: The mean L1 change of those attributions when one sample is left out.
    instability: Array


class Stage(Protocol):
    """A design's first tiles for some number of players, and the estimator that goes with them.

    A later stage begins with the tiles of an earlier one, so that no evaluation is wasted.
    """

    #: The coalitions, shape (tiles, players).
    words: Array

    @property
    def nbytes(self) -> int:
        """About how much memory the stage takes in the cache."""

    def fit(self, differences: Array, totals: Array) -> Fit:
        """Estimate the Shapley values.

        `differences` has shape (games, outputs, pairs): each coalition's worth minus its
        complement's. `totals` has shape (games, outputs): the same for the coalition of all.
        """


@dataclass(frozen=True, eq=False)
class Design:
    """A way to choose coalitions, and to estimate Shapley values from them."""

    #: Takes the number of players and the number of tiles.
    build_stage: Callable[[int, int], Stage]
    #: From each game's number of players to the number of tiles that it starts with.
    first_tiles: Callable[[Array], Array]
    #: From each game's number of players to the number of tiles after which more are useless.
    last_tiles: Callable[[Array], Array]


@cachetools.cached(
    cachetools.LRUCache(_STAGE_CACHE_BYTES, getsizeof=lambda stage: stage.nbytes),
    lock=threading.Lock(),
)
def _cached_stage(design: Design, players: int, tiles: int) -> Stage:
    return design.build_stage(players, tiles)


class RefinedShapley:
    """Shapley values from a design, with just enough tiles for each row to meet the error bound."""

    def __init__(self, design: Design, scorer: TileScorer, player_of_column: Array, players: int):
        self._design = design
        self._scorer = scorer
        self._player_of_column = player_of_column
        self._players = players

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        is_active = differing_players(games, self._player_of_column, self._players)
        state = _RefinementState(
            games, is_active, self._player_of_column, self._design, self._scorer
        )
        wanted_tiles, max_tiles = self._first_and_max_tiles(state.player_counts, effort.budget)
        while True:
            state.advance_to(wanted_tiles)
            error = games.relative_error(games.error_by_row(state.error), state.attributions)
            # The error falls with the square root of the sample size.
            growth = np.repeat(np.fmax(error, 0) / effort.max_error, games.baselines_per_row) ** 2
            unfinished = (growth > 1) & (state.tiles < max_tiles)
            if not unfinished.any():
                break
            target_tiles = state.tiles * np.minimum(growth, _MAX_GROWTH) * _GROWTH_DAMPING
            next_tiles = _round_up_to_stage(np.maximum(target_tiles, state.tiles + 1))
            wanted_tiles = np.where(unfinished, np.minimum(next_tiles, max_tiles), state.tiles)
        is_sampled = games.mean_by_row(state.error) > 0
        instability = games.mean_by_row(state.instability)
        tiles_per_row = games.mean_by_row(state.tiles) * games.baselines_per_row
        return Estimate(
            attributions=games.mean_by_row(state.attributions),
            error=np.where(is_sampled, np.maximum(error, ROUNDING_FLOOR), 0),
            approximation_error=games.relative_error(instability, state.attributions),
            evaluations=tiles_per_row * EVALUATIONS_PER_TILE,
        )

    def _first_and_max_tiles(self, player_counts: Array, budget: int) -> tuple[Array, Array]:
        """The tiles that each game starts with, and the most that it may get.

        A game with fewer than two players needs none. A first stage is allowed to exceed `budget`.
        """
        at_least_two = np.maximum(player_counts, 2)
        last_tiles = np.where(player_counts > 1, self._design.last_tiles(at_least_two), 0)
        first_stage = _round_up_to_stage(self._design.first_tiles(at_least_two))
        first_tiles = np.minimum(first_stage, last_tiles)
        budget_tiles = max(1, budget // EVALUATIONS_PER_TILE)
        affordable_tiles = _STAGE_TILES[budget_tiles >= _STAGE_TILES][-1]
        return first_tiles, np.minimum(last_tiles, np.maximum(affordable_tiles, first_tiles))


def _round_up_to_stage(tiles: Array) -> Array:
    stages = np.minimum(np.searchsorted(_STAGE_TILES, tiles), len(_STAGE_TILES) - 1)
    return np.asarray(_STAGE_TILES[stages])


@dataclass(frozen=True)
class _Cohort:
    """Games that have the same number of players and go from one stage to the same next one."""

    #: The games' indexes in the batch, in ascending order.
    games: Array
    stage: Stage
    #: The games have already evaluated the tiles before this one.
    first_tile: int

    @property
    def new_tiles(self) -> int:
        return len(self.stage.words) - self.first_tile


#: The results of one round, by the number of players and of tiles. Each entry has a cohort's game
#: indexes, and their differences with shape (games, outputs, tiles, pairs of a tile).
_RoundResults = dict[tuple[int, int], list[tuple[Array, Array]]]


class _RefinementState:
    """What has been evaluated and estimated so far for one batch of games.

    Only *active* players take part in a game: those that differ between the row and the baseline.
    A design for n players has n *slots*, and each game puts its active players into those slots.
    """

    def __init__(
        self,
        games: Games,
        is_active: Array,
        player_of_column: Array,
        design: Design,
        scorer: TileScorer,
    ):
        self._games = games
        self._design = design
        self._scorer = scorer
        self.player_counts = is_active.sum(axis=1)
        self._player_in_slot, slot_of_player = _assign_slots(is_active, games.seeds)
        # An inactive player may share any slot, since its value is the same in row and baseline.
        last_slots = self.player_counts[:, None] - 1
        self._slot_of_column = np.minimum(slot_of_player, last_slots)[:, player_of_column]
        # A game's only active player gets the whole total, without any evaluation.
        is_only_player = is_active & (self.player_counts == 1)[:, None]
        #: Shape (games, players, outputs).
        self.attributions = is_only_player[:, :, None] * games.totals[:, None]
        self.tiles = np.zeros(len(games), int)
        self.error = np.zeros(len(games))
        self.instability = np.zeros(len(games))
        self._this_round: _RoundResults = {}
        self._last_round: _RoundResults = {}

    def advance_to(self, wanted_tiles: Array) -> None:
        """Evaluate each game up to its wanted number of tiles, and update its estimate."""
        # A game that skips a round is finished, so no round before the last is needed again.
        self._last_round = self._this_round
        self._this_round = {}
        max_tiles_per_call = max(1, _MAX_WORDS_PER_CALL // self._slot_of_column.shape[1])
        pending: list[_Cohort] = []
        pending_tiles = 0
        for cohort in self._cohorts(wanted_tiles, max_tiles_per_call):
            cohort_tiles = len(cohort.games) * cohort.new_tiles
            if pending and pending_tiles + cohort_tiles > max_tiles_per_call:
                self._evaluate(pending)
                pending = []
                pending_tiles = 0
            pending.append(cohort)
            pending_tiles += cohort_tiles
        if pending:
            self._evaluate(pending)
        self.tiles = np.maximum(self.tiles, wanted_tiles)

    def _cohorts(self, wanted_tiles: Array, max_tiles: int) -> Iterator[_Cohort]:
        """Group the games that want more tiles. A cohort of several has at most `max_tiles`."""
        growing = np.flatnonzero(wanted_tiles > self.tiles)
        if not len(growing):
            return
        # The three numbers that define a cohort are packed into one integer, to sort by.
        keys = (
            (self.player_counts[growing] << 48)
            | (self.tiles[growing] << 24)
            | wanted_tiles[growing]
        )
        order = np.argsort(keys, kind="stable")
        group_starts = np.flatnonzero(np.diff(keys[order])) + 1
        for group in np.split(growing[order], group_starts):
            game = group[0]
            stage = _cached_stage(
                self._design, int(self.player_counts[game]), int(wanted_tiles[game])
            )
            size = max(1, max_tiles // len(stage.words))
            for start in range(0, len(group), size):
                yield _Cohort(group[start : start + size], stage, int(self.tiles[game]))

    def _evaluate(self, cohorts: list[_Cohort]) -> None:
        """Evaluate the new tiles of these cohorts in one call of the model, and fit each cohort."""
        column_count = self._slot_of_column.shape[1]
        words = []
        game_of_tile = []
        for cohort in cohorts:
            # Shape (new tiles, games, columns). The scores come back in the same order.
            by_column = cohort.stage.words[cohort.first_tile :].take(
                self._slot_of_column[cohort.games], axis=1
            )
            words.append(by_column.reshape(-1, column_count))
            game_of_tile.append(np.tile(cohort.games, cohort.new_tiles))
        scores = self._scorer(self._games, np.concatenate(game_of_tile), np.concatenate(words))
        start = 0
        for cohort in cohorts:
            end = start + cohort.new_tiles * len(cohort.games)
            shape = (cohort.new_tiles, len(cohort.games), *scores.shape[1:])
            self._fit(cohort, scores[start:end].reshape(shape).transpose(1, 3, 0, 2))
            start = end

    def _fit(self, cohort: _Cohort, score_differences: Array) -> None:
        """Estimate a cohort's attributions from its earlier tiles and its new ones.

        `score_differences` has shape (games, scores, new tiles, pairs of a tile).
        """
        games = cohort.games
        contrast = self._games.contrast
        players = int(self.player_counts[games[0]])
        tiles = len(cohort.stage.words)
        outputs = contrast.shape[2]
        # With a single score, that score is the output.
        new_differences = score_differences
        if contrast.shape[1] > 1:
            new_differences = np.einsum("gstp,gso->gotp", score_differences, contrast[games])
        differences = np.empty((len(games), outputs, tiles, new_differences.shape[3]))
        differences[:, :, cohort.first_tile :] = new_differences
        for earlier_games, earlier in self._last_round.get((players, cohort.first_tile), ()):
            positions = np.minimum(np.searchsorted(earlier_games, games), len(earlier_games) - 1)
            matches = earlier_games[positions] == games
            differences[matches, :, : cohort.first_tile] = earlier[positions[matches]]
        self._this_round.setdefault((players, tiles), []).append((games, differences))
        by_pair = differences.reshape(len(games), outputs, -1)
        fit = cohort.stage.fit(by_pair, self._games.totals[games])
        active_players = self._player_in_slot[games, :players]
        self.attributions[games[:, None], active_players] = fit.attributions.transpose(0, 2, 1)
        self.error[games] = fit.error
        self.instability[games] = fit.instability


def _assign_slots(is_active: Array, seeds: Array) -> tuple[Array, Array]:
    """The player in each slot, and the slot of each player. Both have shape (games, players).

    Active players get the first slots, in a random order for each game. One fixed order would give
    every row the same sampling error, which the monitor would report as skew.
    """
    players = is_active.shape[1]
    # The top bit of a key sorts the inactive players last. The other 63 bits are random.
    random_bits = split_seeds(seeds, players) >> np.uint64(1)
    inactive_bit = (~is_active).astype(np.uint64) << np.uint64(63)
    player_in_slot = np.argsort(random_bits | inactive_bit)
    slot_of_player = np.empty_like(player_in_slot)
    np.put_along_axis(slot_of_player, player_in_slot, np.arange(players), axis=1)
    return player_in_slot, slot_of_player
