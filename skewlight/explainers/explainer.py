"""From rows to explanations: choose the output and the method, and spread the work."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skewlight.explainers.base import Effort, Method
from skewlight.explainers.batching import ScoredRows, spread
from skewlight.explainers.explanations import Explanations
from skewlight.explainers.gradients.integrated_gradients import IntegratedGradients
from skewlight.explainers.shapley.coalitions import TileScorer
from skewlight.explainers.shapley.exact import EXACT
from skewlight.explainers.shapley.leverage_shap import LEVERAGE
from skewlight.explainers.shapley.permutation_sampling import PERMUTATIONS
from skewlight.explainers.shapley.refinement import RefinedShapley
from skewlight.models import backend
from skewlight.models.base import Encoded, Model, Network
from skewlight.schema import defaults
from skewlight.schema.base import Array, ModelRefusal, SkewlightError, quoted
from skewlight.schema.features import Schema
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows, concatenate
from skewlight.schema.seeds import content_seeds

#: These show what the output is sensitive to, and do not add up to it.
SENSITIVITIES = ("gradients", "smoothgrad", "grad-cam")
IMAGE_METHODS = ("xrai", *SENSITIVITIES)
METHODS = (
    *("shapley", "exact-shapley", "kernel-shap", "sampled-shapley", "integrated-gradients"),
    *IMAGE_METHODS,
)
MAX_BASELINES = 1_000
_DESIGNS = {"exact-shapley": EXACT, "sampled-shapley": PERMUTATIONS}


@dataclass(frozen=True)
class ExplainConfig:
    """How to explain. The defaults are those of the audit log."""

    method: str = "shapley"
    max_error: float = defaults.MAX_ERROR
    budget: int = defaults.BUDGET
    baselines: Rows | None = None
    #: Features that keep the row's own value in its baseline, and so get no attribution.
    fixed: tuple[str, ...] = ()
    #: For three or more classes: the one to explain, for each row or for all, and its foil.
    classes: Array | int | None = None
    against: int | None = None
    #: Further classes to attribute from the same evaluations.
    watched: Sequence[int] = ()
    #: Where these rows lie in a longer batch, for messages.
    first_row: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise SkewlightError(
                f"{self.method!r} is not a method. Use auto or {quoted(METHODS, 9)}."
            )
        if not 0 < self.max_error <= 1:
            raise SkewlightError(f"max-error must be above 0 and at most 1, not {self.max_error}.")
        if self.budget < 1:
            raise SkewlightError(f"The budget must be 1 or more, not {self.budget}.")
        if self.baselines is not None and not 0 < len(self.baselines) <= MAX_BASELINES:
            raise SkewlightError(f"Give 1 to {MAX_BASELINES} baselines, not {len(self.baselines)}.")


class Explainer:
    def __init__(self, model: Model, schema: Schema, output: Output, baselines: Rows):
        self.model, self.schema, self.output, self.baselines = model, schema, output, baselines
        self._player_of_column = schema.player_of[model.owner]
        self._methods: dict[str, Method] = {}
        features = schema.features
        self._given_encoded = [(j, f) for j, f in enumerate(features) if f.encoded_baselines]
        self._refuses_missing = np.array([not feature.takes_missing for feature in features])
        self._last_code = np.array(
            [
                np.inf if f.takes_unseen or not f.categorical else len(f.categories) - 1
                for f in features
            ]
        )

    @property
    def device(self) -> str:
        return self.model.network.framework.device.name if self.model.network else "CPU"

    @cached_property
    def tile_scorer(self) -> TileScorer:
        return TileScorer(self.model)

    def acceptable(self, rows: Rows) -> tuple[Rows, Array]:
        """The rows with the baseline's value wherever the model cannot take theirs; and where."""
        refused = (np.isnan(rows.values) & self._refuses_missing) | (rows.values > self._last_code)
        if np.count_nonzero(refused):
            rows = rows.with_values(np.where(refused, self.baselines.values[0], rows.values))
        return rows, refused

    def scores(self, rows: Rows) -> Array:
        return self.model.scores(self.acceptable(rows)[0])

    def explain(
        self, rows: Rows, question: ExplainConfig, seeds: Array | None = None
    ) -> Explanations:
        """Raises ModelRefusal if the model cannot take one of the rows."""
        method, count = self.method(question.method), len(rows)
        if not count:
            raise SkewlightError("There are no rows to explain.")
        baselines = self.baselines if question.baselines is None else question.baselines
        own_baselines = baselines is self.baselines
        both, substituted = self.acceptable(concatenate([rows, baselines]))
        try:
            encoded = self._encode(both, count, own_baselines)
            scores = encoded.score(encoded.matrix)
        except Exception as error:
            if backend.is_out_of_memory(error):
                raise
            raise ModelRefusal(f"The model cannot take a row: {error}") from error
        _require_finite(scores, count, question.first_row)
        classes = self._classes(scores[:count], question)
        watched = [np.full(count, index) for index in question.watched]
        contrast = np.stack(
            [self.output.contrast(classes, question.against), *map(self.output.contrast, watched)],
            2,
        )
        batch = ScoredRows(
            encoded,
            scores,
            contrast,
            content_seeds(self._seed_values(both[:count])) if seeds is None else seeds,
            self._fixed(question.fixed),
        )
        estimate, baseline_output = spread(
            batch, self.model, method, Effort(question.max_error, question.budget)
        )
        _require_finite(estimate.attributions[:, :, 0], count, question.first_row)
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
            attributions=_rounded(attributions),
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
            watched=_rounded(estimate.attributions[:, :, 1:]),
            fixed=tuple(self.schema.names[j] for j in self._fixed_columns(question.fixed)),
            against=question.against,
            encoded_baselines=own_baselines,
        )

    def method(self, name: str) -> Method:
        if name not in self._methods:
            self._methods[name] = self._build(name)
        return self._methods[name]

    def _build(self, name: str) -> Method:
        players = self._player_of_column, len(self.schema.players)
        if name in IMAGE_METHODS:
            raise SkewlightError(f"The method {name} is for images, and this model takes none.")
        if name == "integrated-gradients":
            return IntegratedGradients(self._differentiable(name), *players, self.method("shapley"))
        return self._shapley(name, *players)

    def _differentiable(self, method: str) -> Network:
        if not (self.model.network and self.model.network.differentiable):
            title = "Integrated Gradients" if method == "integrated-gradients" else method
            raise SkewlightError(
                f"{title} needs gradients, which this model does not give. Use the method shapley."
            )
        return self.model.network

    def _shapley(self, name: str, player_of_column: Array, count: int) -> Method:
        players = player_of_column, count
        if self.model.forests and name in ("shapley", "exact-shapley"):
            from skewlight.explainers.shapley.tree_shap import TreeShapley

            return TreeShapley(self.model, *players)
        return RefinedShapley(_DESIGNS.get(name, LEVERAGE), self.tile_scorer, *players)

    def _encode(self, both: Rows, count: int, own_baselines: bool) -> Encoded:
        """The rows and then the baselines."""
        encoded, held = self.model.encode(both), self.model.held
        for j, feature in self._given_encoded if own_baselines else ():
            own = self.model.owner == j if held is None else (self.model.owner == j) & ~held
            for at, start in enumerate(encoded.matrix[count:]):
                start[own] = feature.encoded_baselines[at % len(feature.encoded_baselines)]
        if held is not None:
            # Each row puts its own masks here. Until then, one that hides nothing gives a number.
            encoded.matrix[count:, held] = 1
        return encoded

    def _fixed(self, names: Sequence[str]) -> Array | None:
        return np.isin(self.model.owner, self._fixed_columns(names)) if names else None

    def _seed_values(self, rows: Rows) -> Array:
        return np.minimum(rows.values, self._seed_caps)

    @cached_property
    def _seed_caps(self) -> Array:
        """Unseen categories are numbered by their batch, so they all seed alike."""
        return np.array(
            [len(f.categories) if f.categorical else np.inf for f in self.schema.features]
        )

    def _classes(self, scores: Array, question: ExplainConfig) -> Array:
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


def _rounded(attributions: Array) -> Array:
    """To 30 bits of each row's largest, which drops what the order of additions may change.

    So a replay gives the same bits, and an ignored feature gets zero. Sums of 32-bit numbers
    often lie exactly halfway between two steps, so the steps are cut a little off the middle.
    """
    if not attributions.size:
        return attributions
    _, exponent = np.frexp(np.abs(attributions).max(axis=1, keepdims=True) * 1.0871)
    return np.ldexp(np.floor(np.ldexp(attributions, 30 - exponent) + 0.4871), exponent - 30)


def _require_finite(values: Array, rows: int, first_row: int) -> None:
    if not np.isfinite(values).all():
        first = int(np.isfinite(values).all(axis=1).argmin())
        where = f"row {first_row + first + 1}" if first < rows else f"baseline {first - rows + 1}"
        raise ModelRefusal(f"The model's output is not a finite number for {where}.")
