"""The way from rows to explanations, which is the same for every method and kind of feature.

`Explainer.explain` encodes and scores the rows and their baselines, chooses the output to explain,
runs the method (see `batching.py`), and sums its results by feature.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from xxhash import xxh32_intdigest

from skewlight.explainers.attribution_layout import AttributionLayout
from skewlight.explainers.base import Effort, Method
from skewlight.explainers.batching import ScoredRows, estimate_in_slices
from skewlight.explainers.explanations import Explanations, concatenate_explanations
from skewlight.explainers.methods import METHODS, MethodParts, MethodSpec, require_suitable
from skewlight.explainers.shapley.coalitions import TileScorer
from skewlight.models import backend
from skewlight.models.base import Encoded, Model
from skewlight.schema import defaults
from skewlight.schema.arrays import Array
from skewlight.schema.errors import ModelRefusal, SkewlightError, quoted
from skewlight.schema.features import Feature, Schema
from skewlight.schema.kinds import media_kinds
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows, concatenate
from skewlight.schema.seeds import content_seeds

MAX_BASELINES = 1_000
#: Images and texts make rows large. Rows are then taken in parts of about this many numbers.
_NUMBERS_AT_ONCE = 1 << 22

#: Attributions are rounded to this many bits of each row's largest.
_KEPT_BITS = 30
# Sums of 32-bit numbers often lie exactly on a power of two, or halfway between two rounding steps.
# There the least change would round them the other way, so both boundaries are moved a little.
_EXPONENT_MARGIN = 1.0871
_ROUNDING_OFFSET = 0.4871


@dataclass(frozen=True)
class ExplainConfig:
    """How to explain. The defaults are those of the audit log."""

    #: A key of `METHODS`.
    method: str = "shapley"
    #: The bound on each row's estimated error, as a share of its summed absolute attributions.
    max_error: float = defaults.MAX_ERROR
    #: The model evaluations allowed for one row and one baseline.
    budget: int = defaults.BUDGET
    #: None means the explainer's baselines.
    baselines: Rows | None = None
    #: Features in which the baseline takes the row's value, so that they get no attribution.
    fixed: tuple[str, ...] = ()
    #: The class to explain: one for each row, or one for all rows. None means the predicted class,
    #: or the positive class of a binary model.
    classes: Array | int | None = None
    #: Among three or more classes, a class to contrast the explained class with.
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
        self.model = model
        self.schema = schema
        self.output = output
        self.baselines = baselines
        features = schema.features
        self._built_methods: dict[Callable[[MethodParts], Method], Method] = {}
        self._media_kinds = media_kinds(features)
        self._features_with_encoded_baselines = {
            column: feature for column, feature in enumerate(features) if feature.encoded_baselines
        }
        self._refuses_missing = np.array([not feature.takes_missing for feature in features])
        self._largest_accepted = np.array([_largest_accepted(feature) for feature in features])

    @property
    def device(self) -> str:
        """The name of the processor that the model runs on."""
        return self.model.network.framework.device.name if self.model.network else "CPU"

    @cached_property
    def tile_scorer(self) -> TileScorer:
        return TileScorer(self.model)

    @cached_property
    def rows_at_once(self) -> int:
        """How many rows fit in memory together. It is 0, for no limit, if all rows are small."""
        if not self._media_kinds:
            return 0
        encoded_numbers = len(self.model.owner)
        decoded_numbers = sum(kind.size for kind in self._media_kinds.values())
        return max(1, _NUMBERS_AT_ONCE // max(encoded_numbers, decoded_numbers))

    def substitute_refused(self, rows: Rows) -> tuple[Rows, Array]:
        """Replace each value that the model cannot take by the first baseline's value.

        Returns the new rows, and a mask of the replaced values with shape (rows, features).
        """
        refused = np.isnan(rows.values) & self._refuses_missing
        refused |= rows.values > self._largest_accepted
        if np.count_nonzero(refused):
            rows = rows.with_values(np.where(refused, self.baselines.values[0], rows.values))
        return rows, refused

    def scores(self, rows: Rows) -> Array:
        """The model's scores, shape (rows, scores), for the rows as `acceptable` makes them."""
        size = self.rows_at_once or len(rows)
        if len(rows) > size:
            parts = (rows[start : start + size] for start in range(0, len(rows), size))
            return np.concatenate([self.scores(part) for part in parts])
        accepted_rows, _ = self.substitute_refused(rows)
        return self.model.scores(accepted_rows)

    def explain(
        self, rows: Rows, config: ExplainConfig, seeds: Array | None = None
    ) -> Explanations:
        """Explain each row. Raises ModelRefusal if the model cannot take one of the rows.

        `seeds` has shape (rows,). Without it, each row's seed comes from the row's values.
        """
        method = self._method(config.method)
        if not len(rows):
            raise SkewlightError("There are no rows to explain.")
        baselines = self.baselines if config.baselines is None else config.baselines
        size = self._rows_per_part(baselines)
        if size is None:
            return self._explain_part(method, rows, baselines, config, seeds, first_row=0)
        parts = []
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            part_config = config
            if isinstance(config.classes, np.ndarray):
                part_config = replace(config, classes=config.classes[part])
            part_baselines = self._baselines_for(rows[part], baselines)
            part_seeds = None if seeds is None else seeds[part]
            parts.append(
                self._explain_part(
                    method, rows[part], part_baselines, part_config, part_seeds, first_row=start
                )
            )
        accepted_baselines, _ = self.substitute_refused(baselines)
        return replace(concatenate_explanations(parts), rows=rows, baselines=accepted_baselines)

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
        """Make any baseline that depends on the row, such as a blur, from the first of `rows`."""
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
        config: ExplainConfig,
        seeds: Array | None,
        first_row: int,
    ) -> Explanations:
        """Explain rows that fit in memory together. `first_row` numbers them in messages."""
        count = len(rows)
        default_baselines = baselines is self.baselines
        rows_and_baselines, substituted = self.substitute_refused(concatenate([rows, baselines]))
        encoded, scores = self._encode_and_score(rows_and_baselines, count, default_baselines)
        _require_finite(scores, count, first_row)
        classes = self._explained_classes(scores[:count], config)
        contrast = self._contrast(classes, config)
        if seeds is None:
            seeds = content_seeds(self._seed_values(rows_and_baselines[:count]))
        batch = ScoredRows(encoded, scores, contrast, seeds, self._fixed_mask(config.fixed))
        effort = Effort(config.max_error, config.budget)
        estimate, baseline_output = estimate_in_slices(batch, self.model, method, effort)
        by_unit = estimate.attributions[:, :, 0]
        _require_finite(by_unit, count, first_row)
        output = np.einsum("rs,rs->r", scores[:count], contrast[:, :, 0])
        if self.output.task == "binary" and classes[0] == 0:
            by_unit = -by_unit
            output = self._negative_class_output(output)
            baseline_output = self._negative_class_output(baseline_output)
        by_unit = _rounded(by_unit)
        spec = METHODS[config.method]
        layout = self._layout(spec)
        attributions = layout.player_totals(by_unit)
        if self._attributes_watched_classes:
            watched = layout.player_totals(_rounded(estimate.attributions[:, :, 1:]))
        else:
            watched = np.repeat(attributions[:, :, None], len(config.watched), axis=2)
        return Explanations(
            names=self.schema.players,
            attributions=attributions,
            output=output,
            baseline_output=baseline_output,
            classes=classes,
            error=estimate.error,
            approximation_error=estimate.approximation_error,
            evaluations=estimate.evaluations,
            method=config.method,
            max_error=config.max_error,
            rows=rows,
            baselines=rows_and_baselines[count:],
            model_output=self.output,
            scores=scores[:count],
            substituted=substituted[:count],
            watched=watched,
            fixed=tuple(self.schema.names[index] for index in self._feature_indexes(config.fixed)),
            against=config.against,
            encoded_baselines=default_baselines,
            details=layout.details(by_unit, rows, spec.redraw_map),
        )

    def _negative_class_output(self, positive_output: Array) -> Array:
        """A binary model's two probabilities sum to 1, and its two logits sum to 0."""
        total = 1.0 if self.output.link == "identity" else 0.0
        return total - positive_output

    def _method(self, name: str) -> Method:
        """The method of this name, which is built on first use."""
        require_suitable(name, self.model, self.schema)
        spec = METHODS[name]
        if spec.build not in self._built_methods:
            parts = MethodParts(self.model, self.schema, self._layout(spec), self.tile_scorer)
            self._built_methods[spec.build] = spec.build(parts)
        return self._built_methods[spec.build]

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
        """False if all features are images or texts, which the monitor does not follow by class."""
        return len(self._media_kinds) < len(self.schema.features)

    def _explained_classes(self, scores: Array, config: ExplainConfig) -> Array:
        """The class index to explain for each row. It is 0 for a regression."""
        if config.classes is not None:
            return np.broadcast_to(config.classes, len(scores))
        if self.output.task == "multiclass":
            return self.output.decisions(self.output.predictions(scores))
        return np.full(len(scores), 1 if self.output.task == "binary" else 0)

    def _contrast(self, classes: Array, config: ExplainConfig) -> Array:
        """Shape (rows, scores, outputs): the explained output, and then the watched ones."""
        watched = config.watched if self._attributes_watched_classes else ()
        contrasts = [self.output.contrast(classes, config.against)]
        contrasts += [self.output.contrast(np.full(len(classes), index)) for index in watched]
        return np.stack(contrasts, axis=2)

    def _encode_and_score(
        self, rows_and_baselines: Rows, row_count: int, default_baselines: bool
    ) -> tuple[Encoded, Array]:
        try:
            encoded = self.model.encode(rows_and_baselines)
            encoded_baselines = encoded.matrix[row_count:]
            if default_baselines:
                self._write_encoded_baselines(encoded_baselines)
            if self.model.held is not None:
                # Held columns are padding masks, which each game later takes from its row. Until
                # then the baselines need a mask that hides nothing, or their scores may be NaN.
                encoded_baselines[:, self.model.held] = 1
            return encoded, encoded.score(encoded.matrix)
        except Exception as error:
            if backend.is_out_of_memory(error):
                raise
            raise ModelRefusal(f"The model cannot take a row: {error}") from error

    def _write_encoded_baselines(self, encoded_baselines: Array) -> None:
        """Overwrite the columns of each feature whose baselines were registered already encoded."""
        for feature_index, feature in self._features_with_encoded_baselines.items():
            columns = self.model.owner == feature_index
            if self.model.held is not None:
                columns &= ~self.model.held
            vectors = feature.encoded_baselines
            for index, baseline in enumerate(encoded_baselines):
                baseline[columns] = vectors[index % len(vectors)]

    def _fixed_mask(self, names: Sequence[str]) -> Array | None:
        """A mask of the encoded columns in which a baseline takes the row's value, if any do."""
        held = self.model.held
        if not names:
            return held
        fixed = np.isin(self.model.owner, self._feature_indexes(names))
        return fixed if held is None else fixed | held

    def _feature_indexes(self, fixed_names: Sequence[str]) -> list[int]:
        """The indexes of the named features. A group's name stands for all its members."""
        groups = dict(self.schema.groups)
        members = [member for name in fixed_names for member in groups.get(name, (name,))]
        if unknown := [name for name in members if name not in self.schema.names]:
            raise SkewlightError(f"The model has no feature {quoted(unknown)} to hold fixed.")
        return [self.schema.names.index(name) for name in members]

    def _seed_values(self, rows: Rows) -> Array:
        """The rows' values, without the indexes that depend on the rest of the batch."""
        values: Array = np.minimum(rows.values, self._seed_caps)
        for column, kind in self._media_kinds.items():
            fingerprints = map(kind.fingerprint, rows.items(column))
            # Seeds are made from 32-bit floats, which hold only 24 bits of a hash exactly.
            values[:, column] = [xxh32_intdigest(text.encode()) >> 8 for text in fingerprints]
        return values

    @cached_property
    def _seed_caps(self) -> Array:
        """The code of an unseen category depends on the batch, so all get the first such code."""
        return np.array(
            [
                len(feature.categories) if feature.categorical else np.inf
                for feature in self.schema.features
            ]
        )


def _largest_accepted(feature: Feature) -> float:
    """The last training category's code, if the model takes no other category; else infinity."""
    if feature.categorical and not feature.takes_unseen:
        return len(feature.categories) - 1
    return np.inf


def _rounded(attributions: Array) -> Array:
    """Drop the last bits, which depend on the order in which numbers were added.

    A replay then gives the same bits, and a feature that the model ignores gets exactly zero.
    """
    if not attributions.size:
        return attributions
    _, exponent = np.frexp(np.abs(attributions).max(axis=1, keepdims=True) * _EXPONENT_MARGIN)
    steps = np.floor(np.ldexp(attributions, _KEPT_BITS - exponent) + _ROUNDING_OFFSET)
    return np.ldexp(steps, exponent - _KEPT_BITS)


def _require_finite(values: Array, row_count: int, first_row: int) -> None:
    """Raise ModelRefusal for NaN or infinity. `values` has the rows first, then any baselines."""
    if np.isfinite(values).all():
        return
    index = int(np.isfinite(values).all(axis=1).argmin())
    if index < row_count:
        where = f"row {first_row + index + 1}"
    else:
        where = f"baseline {index - row_count + 1}"
    raise ModelRefusal(f"The model's output is not a finite number for {where}.")
