"""What an explainer returns: arrays for a batch of rows, and a dict for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from skewlight.explainers import notebook_views
from skewlight.explainers.details import Detail, described, pack, summarise
from skewlight.schema.arrays import Array, Value
from skewlight.schema.features import Feature, Schema
from skewlight.schema.outputs import Output
from skewlight.schema.rows import Rows

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Explanations:
    """Explanations of a batch of rows. Iterating gives one dict a row, as `explain --json` does.

    An array has shape (rows,) unless its comment says otherwise.
    """

    #: The players: the groups, and the features outside any group.
    names: tuple[str, ...]
    #: Shape (rows, names). An image or a text has the sum over its pixels or tokens.
    attributions: Array
    #: The explained output at the row, and its mean over the row's baselines.
    output: Array
    baseline_output: Array
    #: The index of the class that each output belongs to.
    classes: Array
    #: The estimated L1 distance from the true attributions, divided by their L1 norm.
    error: Array
    #: The figure that other libraries report for the method. It is not a bound on the error.
    approximation_error: Array
    #: The model evaluations that each row took.
    evaluations: Array
    method: str
    max_error: float
    rows: Rows
    baselines: Rows
    model_output: Output
    #: The model's scores for the rows, shape (rows, scores).
    scores: Array
    #: Shape (rows, features). True where the model cannot take the row's value, so that the
    #: baseline's value was used in its place.
    substituted: Array
    #: Shape (rows, names, watched classes): the attributions for `ExplainConfig.watched`.
    watched: Array
    #: The features in which each baseline took the row's value.
    fixed: tuple[str, ...] = ()
    #: The index of the class that the explained class was contrasted with, if there was one.
    against: int | None = None
    #: Whether each feature's `Feature.encoded_baselines` were used, where it has any.
    encoded_baselines: bool = False
    #: By the name of an image or a text: each row's map of shape (height, width), or its tokens.
    details: dict[str, list[Detail]] = field(default_factory=dict)
    #: The rows' labels: their data frame's index, or their numbers before they were selected.
    index: Any = None

    def __len__(self) -> int:
        return len(self.output)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        baselines = self._baseline_dicts()
        return (self._describe(row, baselines) for row in range(len(self)))

    @overload
    def __getitem__(self, selection: int | np.integer[Any]) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, selection: slice | Sequence[int] | Array) -> "Explanations": ...

    def __getitem__(self, selection: Any) -> "dict[str, Any] | Explanations":
        """A number gives one row's dict. A slice, a mask or a list of numbers gives those rows."""
        if isinstance(selection, int | np.integer):
            # Indexing a range resolves a negative index, and raises IndexError as a list would.
            return self._describe(range(len(self))[selection], self._baseline_dicts())
        if isinstance(selection, str | tuple):
            raise TypeError("Explanations are indexed by row. For a feature, use to_frame()[NAME].")
        chosen = np.arange(len(self))[selection]
        details = {name: [by_row[row] for row in chosen] for name, by_row in self.details.items()}
        return replace(
            self,
            **{name: array[chosen] for name, array in _arrays(self).items()},
            rows=self.rows[chosen],
            details=details,
            index=chosen.tolist() if self.index is None else _take(self.index, chosen),
        )

    def __repr__(self) -> str:
        shape = f"{len(self):,} rows by {len(self.names):,} features"
        return f"<Explanations: {shape}, {self.method}, {self.model_output.scale}>"

    def _repr_html_(self) -> str:
        first = self[: notebook_views.SHOWN_ROWS]
        return notebook_views.to_html(first, first.index, first.rows, len(self) - len(first))

    def to_frame(self) -> "pd.DataFrame":
        """The attributions, with a column for each name and the index of the explained rows."""
        import pandas as pd

        return pd.DataFrame(self.attributions, self.index, list(self.names), copy=True)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's plots. The package shap must be installed."""
        return notebook_views.to_shap(
            self.names, self.attributions, self.baseline_output, self.rows, self.details
        )

    @property
    def converged(self) -> Array:
        """False for a row that used up its budget before it met the error bound."""
        return np.asarray(self.error <= self.max_error)

    def summaries(self, schema: Schema, row: int) -> Array:
        """The numbers by which the monitor follows the attributions in a row's images and texts."""
        totals = self.attributions[row, schema.player_of]
        return summarise(schema.features, self._row_details(row), totals)

    def packed_details(self, schema: Schema) -> list[bytes]:
        """For each row, its details as the bytes that a record stores."""
        return [
            pack(self.summaries(schema, row), self._row_details(row)) for row in range(len(self))
        ]

    def substituted_names(self, row: int) -> list[str]:
        """The features of one row whose values were replaced by the baseline's."""
        return [self.rows.features[column].name for column in self.substituted[row].nonzero()[0]]

    def _baseline_dicts(self) -> list[dict[str, Value]]:
        baselines = self.baselines.to_dicts()
        if self.encoded_baselines:
            return with_encoded_baselines(self.baselines.features, baselines)
        return baselines

    def _describe(self, row: int, baselines: list[dict[str, Value]]) -> dict[str, Any]:
        if self.fixed:
            row_values = self.rows[row : row + 1].to_dicts()[0]
            fixed_values = {name: row_values[name] for name in self.fixed}
            baselines = [baseline | fixed_values for baseline in baselines]
        description: dict[str, Any] = {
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
            description |= described(description["attributions"], self._row_details(row))
            if path := self._first_file(row):
                description["file"] = path
        if self.against is not None:
            description["against"] = self.model_output.class_value(self.against)
            # The centring cancels in the difference between two classes.
            description["scale"] = self.model_output.scale.removeprefix("centered-")
        return description

    def _row_details(self, row: int) -> dict[str, Detail]:
        return {name: by_row[row] for name, by_row in self.details.items()}

    def _first_file(self, row: int) -> str | None:
        """The path of the row's first image that was read from a file."""
        for column in self.rows.media:
            item = self.rows[row : row + 1].items(column)[0]
            if path := getattr(item, "path", None):
                return str(path)
        return None


def _arrays(explanations: Explanations) -> dict[str, Any]:
    """The fields that are arrays. Each has one entry for each row."""
    fields = vars(explanations)
    return {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}


def _take(index: Any, chosen: Array) -> Any:
    return [index[row] for row in chosen] if isinstance(index, list) else index[chosen]


def concatenate_explanations(parts: Sequence[Explanations]) -> Explanations:
    """Join the arrays and details of several batches. All other fields are the first batch's."""
    first = parts[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in _arrays(first)
    }
    details = {
        name: [detail for part in parts for detail in part.details[name]] for name in first.details
    }
    return replace(first, **arrays, details=details)


def with_encoded_baselines(
    features: Sequence[Feature], baselines: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """A bundle's baselines as JSON shows them, with each `Feature.encoded_baselines` put in.

    A feature with fewer encoded baselines than the bundle has baselines repeats them in turn.
    """
    encoded = {
        feature.name: feature.encoded_baselines for feature in features if feature.encoded_baselines
    }
    return [
        baseline
        | {name: {"encoded": vectors[index % len(vectors)]} for name, vectors in encoded.items()}
        for index, baseline in enumerate(baselines)
    ]


def shown_baseline(baselines: list[dict[str, Value]]) -> Any:
    """One baseline is shown as an object, and several as a list of objects."""
    return baselines[0] if len(baselines) == 1 else baselines
