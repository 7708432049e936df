"""The loop that all sampled Shapley methods share: evaluate, estimate, and go on where needed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import cachetools
import numpy as np

from skewlight.explainers.base import ROUNDING_FLOOR, Effort, Estimate, Games, differing_players
from skewlight.explainers.shapley.coalitions import EVALUATIONS_PER_TILE, TileScorer
from skewlight.schema.base import Array
from skewlight.schema.seeds import streams

#: Tile counts at which a game may stop. Few, so that games share their estimators.
STAGES = np.unique(np.round(2 ** np.arange(0, 22, 1 / 3)).astype(int))
#: A first estimate of the error is rough, so no game grows faster than this on the strength of one.
_MOST_GROWTH = 6
_TILES_IN_MEMORY = 1 << 22
_CACHE_BYTES = 192 << 20


@dataclass(frozen=True)
class Fit:
    #: Shape (games, outputs, players).
    attributions: Array
    #: The expected absolute L1 error of the first output's attributions.
    error: Array
    #: Their mean absolute L1 change when one sample is left out.
    instability: Array


class Stage(Protocol):
    """A design's first tiles for some number of players, and the estimator that goes with them.

    A later stage begins with the tiles of an earlier one, so that no evaluation is wasted.
    """

    words: Array

    @property
    def nbytes(self) -> int: ...

    def fit(self, differences: Array, totals: Array) -> Fit:
        """From shapes (games, outputs, pairs) and (games, outputs)."""


@dataclass(frozen=True, eq=False)
class Design:
    stage: Callable[[int, int], Stage]
    #: By number of players: the tiles to start with, and those that leave nothing to learn.
    first_tiles: Callable[[Array], Array]
    last_tiles: Callable[[Array], Array]


@cachetools.cached(
    cachetools.LRUCache(_CACHE_BYTES, getsizeof=lambda stage: stage.nbytes), lock=threading.Lock()
)
def _stage(design: Design, players: int, tiles: int) -> Stage:
    return design.stage(players, tiles)


class RefinedShapley:
    """Shapley values from a design, with just enough tiles for each row to meet the bound."""

    def __init__(self, design: Design, scorer: TileScorer, player_of_column: Array, players: int):
        self._design, self._scorer = design, scorer
        self._player_of_column, self._players = player_of_column, players

    def __call__(self, games: Games, effort: Effort) -> Estimate:
        active = differing_players(games, self._player_of_column, self._players)
        run = _Run(games, active, self._design, self._player_of_column)
        counts = run.counts
        last = np.where(counts > 1, self._design.last_tiles(np.maximum(counts, 2)), 0)
        wanted = np.minimum(_round_up(self._design.first_tiles(np.maximum(counts, 2))), last)
        affordable = STAGES[max(1, effort.budget // EVALUATIONS_PER_TILE) >= STAGES][-1]
        most = np.minimum(last, np.maximum(affordable, wanted))
        while True:
            run.advance(wanted, self._scorer)
            error = games.relative(games.combined(run.error), run.attributions)
            # The error falls with the square root of the sample.
            growth = np.repeat(np.fmax(error, 0) / effort.max_error, games.baselines) ** 2
            unfinished = (growth > 1) & (run.tiles < most)
            if not unfinished.any():
                break
            aim = np.maximum(run.tiles * np.minimum(growth, _MOST_GROWTH) * 0.9, run.tiles + 1)
            wanted = np.where(unfinished, np.minimum(_round_up(aim), most), run.tiles)
        sampled = games.by_row(run.error) > 0
        return Estimate(
            games.by_row(run.attributions),
            np.where(sampled, np.maximum(error, ROUNDING_FLOOR), 0),
            games.relative(games.by_row(run.instability), run.attributions),
            games.by_row(run.tiles) * games.baselines * EVALUATIONS_PER_TILE,
        )


def _round_up(tiles: Array) -> Array:
    return np.asarray(STAGES[np.minimum(np.searchsorted(STAGES, tiles), len(STAGES) - 1)])


@dataclass(frozen=True)
class _Cohort:
    """Games that have the same number of players and go from one stage to the same next one."""

    games: Array
    stage: Stage
    first_tile: int

    @property
    def new_tiles(self) -> int:
        return len(self.stage.words) - self.first_tile


#: By players and tiles: games in ascending order, and what has been evaluated for them.
_Evaluated = dict[tuple[int, int], list[tuple[Array, Array]]]


class _Run:
    """The state of one batch of games."""

    def __init__(self, games: Games, active: Array, design: Design, player_of_column: Array):
        self._games, self._design = games, design
        self.counts = active.sum(axis=1)
        # Each game seats its players in the design in an order of its own. One fixed order would
        # give every row the same error, which a monitor would read as skew.
        keys = streams(games.seeds, active.shape[1]) >> np.uint64(1)
        self._player_in_seat = np.argsort(keys | (~active).astype(np.uint64) << np.uint64(63))
        seats = np.empty_like(self._player_in_seat)
        np.put_along_axis(seats, self._player_in_seat, np.arange(active.shape[1]), axis=1)
        # Whoever is out of the game may share any seat: both of their values are the same.
        self._seat_of_column = np.minimum(seats, self.counts[:, None] - 1)[:, player_of_column]
        self.attributions = (active & (self.counts == 1)[:, None])[:, :, None] * games.totals[
            :, None
        ]
        self.tiles = np.zeros(len(games), int)
        self.error, self.instability = np.zeros(len(games)), np.zeros(len(games))
        self._seen: _Evaluated = {}
        self._seen_before: _Evaluated = {}

    def advance(self, wanted: Array, scorer: TileScorer) -> None:
        # A game that sits a round out is finished, so only the last round is needed again.
        self._seen_before, self._seen = self._seen, {}
        moving = np.flatnonzero(wanted > self.tiles)
        keys = (self.counts[moving] << 48) | (self.tiles[moving] << 24) | wanted[moving]
        order = np.argsort(keys, kind="stable")
        batch: list[_Cohort] = []
        room = limit = max(1, _TILES_IN_MEMORY // self._seat_of_column.shape[1])
        for members in np.split(moving[order], np.flatnonzero(np.diff(keys[order])) + 1):
            if not len(members):
                continue
            first = members[0]
            stage = _stage(self._design, int(self.counts[first]), int(wanted[first]))
            size = max(1, limit // len(stage.words))
            for start in range(0, len(members), size):
                cohort = _Cohort(members[start : start + size], stage, int(self.tiles[first]))
                room -= len(cohort.games) * cohort.new_tiles
                if room < 0 and batch:
                    self._evaluate(batch, scorer)
                    batch, room = [], limit - len(cohort.games) * cohort.new_tiles
                batch.append(cohort)
        if batch:
            self._evaluate(batch, scorer)
        self.tiles = np.maximum(self.tiles, wanted)

    def _evaluate(self, cohorts: list[_Cohort], scorer: TileScorer) -> None:
        """One call of the model for all cohorts. A cohort's tiles are in tile-major order."""
        columns = self._seat_of_column.shape[1]
        words = [
            c.stage.words[c.first_tile :].take(self._seat_of_column[c.games], axis=1)
            for c in cohorts
        ]
        game_of_tile = np.concatenate([np.tile(c.games, c.new_tiles) for c in cohorts])
        flat = np.concatenate([block.reshape(-1, columns) for block in words])
        scores, start = scorer(self._games, game_of_tile, flat), 0
        for cohort in cohorts:
            end = start + cohort.new_tiles * len(cohort.games)
            own = scores[start:end].reshape(cohort.new_tiles, len(cohort.games), *scores.shape[1:])
            self._absorb(cohort, own.transpose(1, 3, 0, 2))
            start = end

    def _absorb(self, cohort: _Cohort, scores: Array) -> None:
        """`scores` has shape (games, scores, new tiles, pairs of a tile)."""
        members, contrast = cohort.games, self._games.contrast
        players, tiles = int(self.counts[members[0]]), len(cohort.stage.words)
        if contrast.shape[1] > 1:
            scores = np.einsum("gstp,gso->gotp", scores, contrast[members])
        seen = np.empty((len(members), contrast.shape[2], tiles, scores.shape[3]))
        seen[:, :, cohort.first_tile :] = scores
        for earlier, values in self._seen_before.get((players, cohort.first_tile), ()):
            at = np.minimum(np.searchsorted(earlier, members), len(earlier) - 1)
            found = earlier[at] == members
            seen[found, :, : cohort.first_tile] = values[at[found]]
        self._seen.setdefault((players, tiles), []).append((members, seen))
        fit = cohort.stage.fit(seen.reshape(*seen.shape[:2], -1), self._games.totals[members])
        seated = self._player_in_seat[members, :players]
        self.attributions[members[:, None], seated] = fit.attributions.transpose(0, 2, 1)
        self.error[members], self.instability[members] = fit.error, fit.instability
