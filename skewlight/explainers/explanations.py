"""What an explainer returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from skewlight.explainers import details as detailing
from skewlight.explainers.details import Detail
from skewlight.schema.base import Array, Value
from skewlight.schema.features import Feature, Schema
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class Explanations:
    """Explanations of a batch of rows. Iterating gives one dict a row, as `explain --json` does."""

    names: tuple[str, ...]
    #: Shape (rows, names). An image or a text has the sum over its pixels or tokens.
    attributions: Array
    output: Array
    baseline_output: Array
    #: The index of the class that each output belongs to.
    classes: Array
    #: The estimated L1 distance from the true attributions, relative to their summed size.
    error: Array
    approximation_error: Array
    evaluations: Array
    method: str
    max_error: float
    rows: Rows
    baselines: Rows
    model_output: Output
    #: The model's own scores for the rows, shape (rows, scores).
    scores: Array
    #: Shape (rows, features): where the baseline's value stood in for one the model cannot take.
    substituted: Array
    #: Shape (rows, names, watched): attributions of the other classes that were asked for.
    watched: Array
    fixed: tuple[str, ...] = ()
    against: int | None = None
    #: Whether the features' baselines for their encoded tensors were used.
    encoded_baselines: bool = False
    #: By feature, each row's map of shape (height, width), or its tokens.
    details: dict[str, list[Detail]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.output)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        shared = self._baselines()
        return (self._describe(row, shared) for row in range(len(self)))

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self._describe(range(len(self))[row], self._baselines())

    @property
    def converged(self) -> Array:
        """False for a row that used up its budget before it met the bound."""
        return np.asarray(self.error <= self.max_error)

    def _baselines(self) -> list[dict[str, Value]]:
        shown = self.baselines.to_dicts()
        return with_encoded(self.baselines.features, shown) if self.encoded_baselines else shown

    def _describe(self, row: int, baselines: list[dict[str, Value]]) -> dict[str, Any]:
        if self.fixed:
            own = self.rows[row : row + 1].to_dicts()[0]
            baselines = [shared | {name: own[name] for name in self.fixed} for shared in baselines]
        described: dict[str, Any] = {
            "attributions": dict(zip(self.names, self.attributions[row].tolist(), strict=True)),
            "output": float(self.output[row]),
            "baseline": shown_baseline(baselines),
            "baseline_output": float(self.baseline_output[row]),
            "class": self.model_output.class_value(self.classes[row]),
            "scale": self.model_output.scale,
            "method": self.method,
            "error": float(self.error[row]),
            "approximation_error": float(self.approximation_error[row]),
            "converged": bool(self.error[row] <= self.max_error),
            "substituted": self.substituted_names(row),
        }
        if self.details:
            described |= detailing.described(described["attributions"], self._details(row))
            items = (self.rows[row : row + 1].items(column)[0] for column in self.rows.media)
            paths = (getattr(item, "path", None) for item in items)
            described |= next(({"file": str(path)} for path in paths if path), {})
        if self.against is not None:
            described["against"] = self.model_output.class_value(self.against)
            described["scale"] = self.model_output.scale.removeprefix("centered-")
        return described

    def _details(self, row: int) -> dict[str, Detail]:
        return {name: own[row] for name, own in self.details.items()}

    def summaries(self, schema: Schema, row: int) -> Array:
        """What the monitor follows of a row's images and texts."""
        totals = self.attributions[row, schema.player_of]
        return detailing.summarise(schema.features, self._details(row), totals)

    def packed_details(self, schema: Schema) -> list[bytes]:
        rows = range(len(self))
        return [detailing.pack(self.summaries(schema, row), self._details(row)) for row in rows]

    def substituted_names(self, row: int) -> list[str]:
        return [self.rows.features[j].name for j in self.substituted[row].nonzero()[0]]


def joined(parts: Sequence[Explanations]) -> Explanations:
    """The arrays and details of several batches, with the first one's other fields."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, own in vars(parts[0]).items()
        if isinstance(own, np.ndarray)
    }
    details = {name: [d for part in parts for d in part.details[name]] for name in parts[0].details}
    return replace(parts[0], **arrays, details=details)


def with_encoded(
    features: Sequence[Feature], baselines: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A bundle's own baselines, with those that are given for an encoded tensor."""
    encoded = {f.name: f.encoded_baselines for f in features if f.encoded_baselines}
    return [
        own | {name: {"encoded": given[at % len(given)]} for name, given in encoded.items()}
        for at, own in enumerate(baselines)
    ]


def shown_baseline(baselines: list[dict[str, Value]]) -> Any:
    """One baseline is shown as an object, several as a list of them."""
    return baselines[0] if len(baselines) == 1 else baselines
