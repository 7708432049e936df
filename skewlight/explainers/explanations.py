"""What an explainer returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skewlight.schema.base import Array, Value
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows


@dataclass(frozen=True)
class Explanations:
    """Explanations of a batch of rows. Iterating gives one dict a row, as `explain --json` does."""

    names: tuple[str, ...]
    #: Shape (rows, names).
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

    def __len__(self) -> int:
        return len(self.output)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        shared = self.baselines.to_dicts()
        return (self._describe(row, shared) for row in range(len(self)))

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self._describe(range(len(self))[row], self.baselines.to_dicts())

    @property
    def converged(self) -> Array:
        """False for a row that used up its budget before it met the bound."""
        return np.asarray(self.error <= self.max_error)

    def _describe(self, row: int, baselines: list[dict[str, Value]]) -> dict[str, Any]:
        if self.fixed:
            own = self.rows[row : row + 1].to_dicts()[0]
            baselines = [shared | {name: own[name] for name in self.fixed} for shared in baselines]
        described = {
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
        if self.against is not None:
            described["against"] = self.model_output.class_value(self.against)
            described["scale"] = self.model_output.scale.removeprefix("centered-")
        return described

    def substituted_names(self, row: int) -> list[str]:
        return [self.rows.features[j].name for j in self.substituted[row].nonzero()[0]]


def shown_baseline(baselines: list[dict[str, Value]]) -> Any:
    """One baseline is shown as an object, several as a list of them."""
    return baselines[0] if len(baselines) == 1 else baselines
