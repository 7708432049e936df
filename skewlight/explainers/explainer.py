"""From rows to explanations: choose the output and the method, and spread the work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from xxhash import xxh32_intdigest

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Effort, Method
from skewlight.explainers.batching import ScoredRows, spread
from skewlight.explainers.explanations import Explanations, joined
from skewlight.explainers.methods import METHODS, MethodParts, MethodSpec, require_suitable
from skewlight.explainers.shapley.coalitions import TileScorer
from skewlight.models import backend
from skewlight.models.base import Encoded, Model
from skewlight.schema import defaults
from skewlight.schema.base import Array, ModelRefusal, SkewlightError, quoted
from skewlight.schema.features import Schema
from skewlight.schema.kinds import media_kinds
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows, concatenate
from skewlight.schema.seeds import content_seeds

MAX_BASELINES = 1_000
#: Encoded numbers of the rows that are worked on at once, where images or texts make rows large.
_NUMBERS_AT_ONCE = 1 << 22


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
    """Explains one model's rows by any method, whatever the kinds of its features."""

    def __init__(self, model: Model, schema: Schema, output: Output, baselines: Rows):
        self.model, self.schema, self.output, self.baselines = model, schema, output, baselines
        self._methods: dict[Callable[[MethodParts], Method], Method] = {}
        features = schema.features
        self._media_kinds = media_kinds(features)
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

    @cached_property
    def rows_at_once(self) -> int:
        """How many rows fit in memory together. It is 0, for no limit, if all rows are small."""
        if not self._media_kinds:
            return 0
        decoded = sum(kind.size for kind in self._media_kinds.values())
        return max(1, _NUMBERS_AT_ONCE // max(len(self.model.owner), decoded))

    def acceptable(self, rows: Rows) -> tuple[Rows, Array]:
        """The rows with the baseline's value wherever the model cannot take theirs; and where."""
        refused = (np.isnan(rows.values) & self._refuses_missing) | (rows.values > self._last_code)
        if np.count_nonzero(refused):
            rows = rows.with_values(np.where(refused, self.baselines.values[0], rows.values))
        return rows, refused

    def scores(self, rows: Rows) -> Array:
        size = self.rows_at_once or len(rows)
        if len(rows) > size:
            parts = (rows[start : start + size] for start in range(0, len(rows), size))
            return np.concatenate([self.scores(part) for part in parts])
        return self.model.scores(self.acceptable(rows)[0])

    def explain(
        self, rows: Rows, question: ExplainConfig, seeds: Array | None = None
    ) -> Explanations:
        """Raises ModelRefusal if the model cannot take one of the rows."""
        method = self._method(question.method)
        if not len(rows):
            raise SkewlightError("There are no rows to explain.")
        baselines = self.baselines if question.baselines is None else question.baselines
        size = self._rows_per_part(baselines)
        if size is None:
            return self._explain_part(method, rows, baselines, question, seeds, first_row=0)
        parts = []
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            classes = question.classes
            parts.append(
                self._explain_part(
                    method,
                    rows[part],
                    self._baselines_for(rows[part], baselines),
                    replace(
                        question,
                        classes=classes[part] if isinstance(classes, np.ndarray) else classes,
                    ),
                    None if seeds is None else seeds[part],
                    first_row=start,
                )
            )
        return replace(joined(parts), rows=rows, baselines=self.acceptable(baselines)[0])

    def _rows_per_part(self, baselines: Rows) -> int | None:
        """How many rows can be explained together from these baselines; None for any number."""
        if self._columns_that_depend_on_row(baselines):
            return 1
        return max(1, self.rows_at_once // len(baselines)) if self.rows_at_once else None

    def _columns_that_depend_on_row(self, baselines: Rows) -> list[int]:
        return [
            column
            for column, kind in self._media_kinds.items()
            if any(map(kind.depends_on_row, baselines.items(column)))
        ]

    def _baselines_for(self, rows: Rows, baselines: Rows) -> Rows:
        """The baselines, with any that depend on the row, such as a blur, made from the first."""
        for column in self._columns_that_depend_on_row(baselines):
            kind = self._media_kinds[column]
            item = rows.items(column)[0]
            items = tuple(kind.baseline_for(baseline, item) for baseline in baselines.media[column])
            baselines = replace(baselines, media=baselines.media | {column: items})
        return baselines

    def _explain_part(
        self,
        method: Method,
        rows: Rows,
        baselines: Rows,
        question: ExplainConfig,
        seeds: Array | None,
        first_row: int,
    ) -> Explanations:
        """Explain rows that fit in memory together. `first_row` numbers them in messages."""
        count = len(rows)
        own_baselines = baselines is self.baselines
        both, substituted = self.acceptable(concatenate([rows, baselines]))
        encoded, scores = self._encode_and_score(both, count, own_baselines)
        _require_finite(scores, count, first_row)
        classes = self._classes(scores[:count], question)
        contrast = self._contrast(classes, question)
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
        by_unit = estimate.attributions[:, :, 0]
        _require_finite(by_unit, count, first_row)
        output = np.einsum("rs,rs->r", scores[:count], contrast[:, :, 0])
        if self.output.task == "binary" and classes[:1].tolist() == [0]:
            whole = float(self.output.link == "identity")
            by_unit = -by_unit
            output = whole - output
            baseline_output = whole - baseline_output
        by_unit = _rounded(by_unit)
        spec = METHODS[question.method]
        layout = self._layout(spec)
        attributions = layout.totals(by_unit)
        if self._attributes_watched_classes:
            watched = layout.totals(_rounded(estimate.attributions[:, :, 1:]))
        else:
            watched = np.repeat(attributions[:, :, None], len(question.watched), axis=2)
        return Explanations(
            names=self.schema.players,
            attributions=attributions,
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
            watched=watched,
            fixed=tuple(self.schema.names[j] for j in self._fixed_columns(question.fixed)),
            against=question.against,
            encoded_baselines=own_baselines,
            details=layout.details(by_unit, rows, spec.redraw_map),
        )

    def _method(self, name: str) -> Method:
        require_suitable(name, self.model, self.schema)
        spec = METHODS[name]
        if spec.build not in self._methods:
            parts = MethodParts(self.model, self.schema, self._layout(spec), self.tile_scorer)
            self._methods[spec.build] = spec.build(parts)
        return self._methods[spec.build]

    def _layout(self, spec: MethodSpec) -> AttributionLayout:
        return self._layout_by_pixel if spec.needs_gradients else self._layout_by_patch

    @cached_property
    def _layout_by_pixel(self) -> AttributionLayout:
        return AttributionLayout(self.model, self.schema, patches=False)

    @cached_property
    def _layout_by_patch(self) -> AttributionLayout:
        return AttributionLayout(self.model, self.schema, patches=True)

    @property
    def _attributes_watched_classes(self) -> bool:
        """The monitor follows only numbers and categories by class, so only they need it."""
        return len(self._media_kinds) < len(self.schema.features)

    def _contrast(self, classes: Array, question: ExplainConfig) -> Array:
        """Shape (rows, scores, outputs): the explained output, and then the watched ones."""
        watched = question.watched if self._attributes_watched_classes else ()
        contrasts = [self.output.contrast(classes, question.against)]
        contrasts += [self.output.contrast(np.full(len(classes), index)) for index in watched]
        return np.stack(contrasts, 2)

    def _encode_and_score(
        self, both: Rows, count: int, own_baselines: bool
    ) -> tuple[Encoded, Array]:
        try:
            encoded = self._encode(both, count, own_baselines)
            return encoded, encoded.score(encoded.matrix)
        except Exception as error:
            if backend.is_out_of_memory(error):
                raise
            raise ModelRefusal(f"The model cannot take a row: {error}") from error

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
        """A mask of the encoded columns in which a baseline keeps the row's value, if any do."""
        held = self.model.held
        if not names:
            return held
        fixed = np.isin(self.model.owner, self._fixed_columns(names))
        return fixed if held is None else fixed | held

    def _seed_values(self, rows: Rows) -> Array:
        values: Array = np.minimum(rows.values, self._seed_caps)
        for column, kind in self._media_kinds.items():
            fingerprints = map(kind.fingerprint, rows.items(column))
            # 24 bits, since seeds are made from 32-bit floats.
            values[:, column] = [xxh32_intdigest(text.encode()) >> 8 for text in fingerprints]
        return values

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
