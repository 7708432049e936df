"""From rows to explanations: choose the output and the method, and spread the work."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import threadpoolctl

from skewlight.explainers.base import Effort, Estimate, Games, Method
from skewlight.explainers.coalitions import TileScorer
from skewlight.explainers.exact_shapley import EXACT
from skewlight.explainers.explanations import Explanations
from skewlight.explainers.integrated_gradients import IntegratedGradients
from skewlight.explainers.leverage_shap import LEVERAGE
from skewlight.explainers.refinement import RefinedShapley
from skewlight.explainers.sampled_shapley import PERMUTATIONS
from skewlight.schema.seeds import content_seeds, streams
from skewlight.models import backend
from skewlight.models.base import Encoded, Model
from skewlight.schema.base import Array, SkewlightError, quoted
from skewlight.schema.features import Schema
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows, concatenate

METHODS = ("shapley", "exact-shapley", "kernel-shap", "sampled-shapley", "integrated-gradients")
DEFAULT_MAX_ERROR = 0.05
DEFAULT_BUDGET = 65_536
MAX_BASELINES = 1_000
_DESIGNS = {"exact-shapley": EXACT, "sampled-shapley": PERMUTATIONS}
#: Encoded numbers in a slice of work: large enough to hide Python, small enough for the cache.
_CELLS_PER_SLICE = 1 << 15
_FEWEST_GAMES_PER_THREAD = 128
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ModelRefusal(SkewlightError):
    """The model raised, or gave no finite output, for some of the rows."""


@dataclass(frozen=True)
class Question:
    """How to explain. The defaults are those of the audit log."""

    method: str = "shapley"
    max_error: float = DEFAULT_MAX_ERROR
    budget: int = DEFAULT_BUDGET
    baselines: Rows | None = None
    #: Features that keep the row's own value in its baseline, and so get no attribution.
    fixed: tuple[str, ...] = ()
    #: For three or more classes: the one to explain, for each row or for all, and its foil.
    classes: Array | int | None = None
    against: int | None = None
    #: Further classes to attribute from the same evaluations.
    watched: Sequence[int] = ()

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise SkewlightError(f"{self.method!r} is not a method. Use auto or {quoted(METHODS)}.")
        if not 0 < self.max_error <= 1:
            raise SkewlightError(f"max-error must be above 0 and at most 1, not {self.max_error}.")
        if self.baselines is not None and not 0 < len(self.baselines) <= MAX_BASELINES:
            raise SkewlightError(f"Give 1 to {MAX_BASELINES} baselines, not {len(self.baselines)}.")


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_CORES, "explain")


@cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class Explainer:
    def __init__(self, model: Model, schema: Schema, output: Output, baselines: Rows):
        self.model, self.schema, self.output, self.baselines = model, schema, output, baselines
        self._player_of_column = schema.player_of[model.owner]
        self._methods: dict[str, Method] = {}
        features = schema.features
        self._refuses_missing = np.array([not feature.takes_missing for feature in features])
        self._last_code = np.array(
            [
                np.inf if f.takes_unseen or not f.categorical else len(f.categories) - 1
                for f in features
            ]
        )

    @property
    def device(self) -> str:
        return backend.current_device().name if self.model.network else "CPU"

    @cached_property
    def tile_scorer(self) -> TileScorer:
        return TileScorer(self.model)

    def acceptable(self, rows: Rows) -> tuple[Rows, Array]:
        """The rows with the baseline's value wherever the model cannot take theirs; and where."""
        refused = (np.isnan(rows.values) & self._refuses_missing) | (rows.values > self._last_code)
        if refused.any():
            rows = rows.with_values(np.where(refused, self.baselines.values[0], rows.values))
        return rows, refused

    def scores(self, rows: Rows) -> Array:
        return self.model.scores(self.acceptable(rows)[0])

    def explain(self, rows: Rows, question: Question, seeds: Array | None = None) -> Explanations:
        """Raises ModelRefusal if the model cannot take one of the rows."""
        method, count = self.method(question.method), len(rows)
        baselines = self.baselines if question.baselines is None else question.baselines
        both, substituted = self.acceptable(concatenate([rows, baselines]))
        try:
            encoded = self.model.encode(both)
            scores = encoded.score(encoded.matrix)
        except Exception as error:
            if backend.is_out_of_memory(error):
                raise
            raise ModelRefusal(f"The model cannot take a row: {error}") from error
        _require_finite(scores, count)
        classes = self._classes(scores[:count], question)
        watched = [np.full(count, index) for index in question.watched]
        contrast = np.stack(
            [self.output.contrast(classes, question.against), *map(self.output.contrast, watched)],
            2,
        )
        batch = _Batch(
            encoded,
            scores,
            contrast,
            content_seeds(np.minimum(both.values[:count], self._seed_caps))
            if seeds is None
            else seeds,
            np.isin(self.model.owner, self._fixed_columns(question.fixed))
            if question.fixed
            else None,
        )
        estimate, baseline_output = self._spread(batch, method, question)
        _require_finite(estimate.attributions[:, :, 0], count)
        output = np.einsum("rs,rs->r", scores[:count], contrast[:, :, 0])
        attributions = estimate.attributions[:, :, 0]
        if self.output.task == "binary" and classes[:1].tolist() == [0]:
            whole = float(self.output.link == "identity")
            attributions, output, baseline_output = (
                -attributions,
                whole - output,
                whole - baseline_output,
            )
        return Explanations(
            names=self.schema.players,
            attributions=attributions + 0.0,  # no negative zeros
            output=output,
            baseline_output=baseline_output,
            classes=classes,
            error=estimate.error,
            approximation_error=estimate.approximation_error,
            evaluations=estimate.evaluations,
            method=question.method,
            max_error=question.max_error,
            rows=rows,
            baselines=both[count:],
            model_output=self.output,
            scores=scores[:count],
            substituted=substituted[:count],
            watched=estimate.attributions[:, :, 1:],
            fixed=tuple(self.schema.names[j] for j in self._fixed_columns(question.fixed)),
            against=question.against,
        )

    def method(self, name: str) -> Method:
        if name not in self._methods:
            self._methods[name] = self._build(name)
        return self._methods[name]

    def _build(self, name: str) -> Method:
        players, network = (self._player_of_column, len(self.schema.players)), self.model.network
        if name == "integrated-gradients":
            if not (network and network.differentiable):
                raise SkewlightError(
                    "Integrated Gradients needs gradients, which this model does not give. "
                    "Use the method shapley."
                )
            return IntegratedGradients(network, *players, self.method("shapley"))
        if self.model.forests and name in ("shapley", "exact-shapley"):
            from skewlight.explainers.tree_shapley import TreeShapley

            return TreeShapley(self.model, *players)
        return RefinedShapley(_DESIGNS.get(name, LEVERAGE), self.tile_scorer, *players)

    @cached_property
    def _seed_caps(self) -> Array:
        """Unseen categories are numbered by their batch, so they all seed alike."""
        return np.array(
            [len(f.categories) if f.categorical else np.inf for f in self.schema.features]
        )

    def _classes(self, scores: Array, question: Question) -> Array:
        if question.classes is not None:
            return np.broadcast_to(question.classes, len(scores))
        if self.output.task == "multiclass":
            return self.output.decisions(self.output.predictions(scores))
        return np.full(len(scores), int(self.output.task == "binary"))

    def _fixed_columns(self, names: Sequence[str]) -> list[int]:
        groups = dict(self.schema.groups)
        members = [member for name in names for member in groups.get(name, (name,))]
        if unknown := [name for name in members if name not in self.schema.names]:
            raise SkewlightError(f"The model has no feature {quoted(unknown)} to hold fixed.")
        return [self.schema.names.index(name) for name in members]

    def _spread(
        self, batch: "_Batch", method: Method, question: Question
    ) -> tuple[Estimate, Array]:
        """Work in slices, several at once: one's bookkeeping overlaps another's evaluations."""
        effort = Effort(question.max_error, question.budget)

        def work(rows: slice) -> tuple[Array, ...]:
            games, baseline_output = batch.games(rows)
            return *vars(method(games, effort)).values(), baseline_output

        games = batch.rows * batch.baselines
        threads = _CORES if self.model.network or self.model.forests else 1
        slices = max(
            min(threads, games // _FEWEST_GAMES_PER_THREAD),
            -(-games * min(len(self.model.owner), 64) // _CELLS_PER_SLICE),
            1,
        )
        size = max(1, -(-batch.rows // slices))
        parts = [slice(start, start + size) for start in range(0, batch.rows, size)]
        if not parts:
            empty = np.empty((0, len(self.schema.players), batch.contrast.shape[2]))
            return Estimate(empty, *np.empty((3, 0))), np.empty(0)
        if self.model.forests and len(parts) == 1:
            results = [work(parts[0])]
        else:
            # BLAS threads spin after every small product, on the cores that the model needs.
            with _thread_pools().limit(limits=1):
                run = _threads().map if threads > 1 and len(parts) > 1 else map
                results = list(run(work, parts))
        *estimate, baseline_output = (
            np.concatenate(column) for column in zip(*results, strict=True)
        )
        return Estimate(*estimate), baseline_output


@dataclass(frozen=True)
class _Batch:
    """The rows followed by the baselines, encoded and scored."""

    encoded: Encoded
    scores: Array
    contrast: Array
    seeds: Array
    fixed_columns: Array | None

    @property
    def rows(self) -> int:
        return len(self.contrast)

    @property
    def baselines(self) -> int:
        return len(self.scores) - self.rows

    def games(self, rows: slice) -> tuple[Games, Array]:
        """The games of some rows, and those rows' baseline outputs."""
        own = np.arange(self.rows)[rows]
        row, start = np.repeat(own, self.baselines), np.arange(len(own) * self.baselines)
        start = self.rows + start % self.baselines
        ends, starts = self.encoded.matrix[row], self.encoded.matrix[start]
        start_scores, contrast = self.scores[start], self.contrast[row]
        if self.fixed_columns is not None:
            starts = np.where(self.fixed_columns, ends, starts)
            start_scores = self.encoded.score(starts)
        games = Games(
            replace(self.encoded, matrix=ends),
            starts,
            contrast,
            np.einsum("gs,gso->go", self.scores[row] - start_scores, contrast),
            self.seeds[own]
            if self.baselines == 1
            else streams(self.seeds[own], self.baselines).ravel(),
            self.baselines,
        )
        return games, games.by_row(np.einsum("gs,gs->g", start_scores, contrast[:, :, 0]))


def _require_finite(values: Array, rows: int) -> None:
    if not np.isfinite(values).all():
        first = int(np.isfinite(values).all(axis=1).argmin())
        where = f"row {first + 1}" if first < rows else f"baseline {first - rows + 1}"
        raise ModelRefusal(f"The model's output is not a finite number for {where}.")
