"""A bundle's description: all that is not an array or a model file."""

from dataclasses import dataclass, field
from typing import Any

from skewlight.models.base import Emits
from skewlight.models.files import ModelFile
from skewlight.models.untouched.base import EarlyStopping
from skewlight.schema.features import Schema
from skewlight.schema.outputs import Output, Rarity

#: A bundle of format 2 was checked against its untouched model, and keeps its columns' types.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class Slice:
    """The rows in which a feature has one value, or a number lies from `low` up to `high`."""

    name: str
    column: int
    low: float
    high: float


@dataclass(frozen=True)
class Manifest:
    name: str
    version: str
    model: ModelFile
    emits: Emits
    #: Modules that define the model's custom layers or steps.
    imports: tuple[str, ...]
    schema: Schema
    output: Output
    rarity: Rarity
    baselines: tuple[dict[str, Any], ...]
    #: Reference and live attributions must be the same quantity, so these three are pinned.
    method: str
    max_error: float
    budget: int
    #: The classes whose outputs the monitor follows; (0,) when there is one output.
    watched: tuple[int, ...]
    slices: tuple[Slice, ...]
    training_rows: int
    influence: dict[str, float]
    #: The training table's column of labels, and the features that cannot be acted on.
    label: str | None = None
    fixed: tuple[str, ...] = ()
    #: Set where the model file holds trees past its best round, and so has two readings.
    early_stopping: EarlyStopping | None = None
    #: What registration found that the model's owner should know.
    notes: tuple[str, ...] = ()
    #: SHA-256 of every other file, so that the manifest's own digest covers the bundle.
    files: dict[str, str] = field(default_factory=dict)
    format: int = FORMAT_VERSION
