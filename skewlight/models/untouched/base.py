"""What every untouched model provides. An untouched model is called as its library documents."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError

#: What a model's documented prediction is. A margin is a classifier's score before any link.
AnswerKind = Literal["probability", "margin", "value", "unknown"]
#: After early stopping: the trees up to the best round, or all that the file holds.
TreeChoice = Literal["best", "all"]
#: The distinct values that the user's table holds in a column, given the column's name.
DistinctValues = Callable[[str], list[Any]]


@dataclass(frozen=True)
class FittedColumn:
    """What a model remembers of a categorical column that it was fitted on."""

    #: In the model's order, without the missing value.
    categories: tuple[Any, ...]
    #: Whether the model needs the column as a pandas category.
    native: bool = False
    missing_is_none: bool = False
    #: The type that the categories must have, where the model insists on one.
    dtype: str = ""


@dataclass(frozen=True)
class EarlyStopping:
    """An XGBoost model that holds trees past its best round, and so can predict in two ways."""

    best_rounds: int
    all_rounds: int
    #: The trees that are used.
    trees: TreeChoice

    @property
    def other_trees(self) -> TreeChoice:
        return "best" if self.trees == "all" else "all"

    def describe(self, trees: TreeChoice) -> str:
        if trees == "best":
            return f"the best {self.best_rounds} rounds, as XGBClassifier and XGBRegressor do"
        return f"all {self.all_rounds} rounds, as Booster.predict does"


class UntouchedModel(ABC):
    """A model behind its library's own call. A subclass needs only `predict`.

    The attributes say what the model knows about itself. Registration reads them.
    """

    kind: AnswerKind = "unknown"
    #: The columns that it takes by name, if it names them.
    columns: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    #: The decision thresholds that the model's settings suggest.
    thresholds: tuple[float, ...] = ()
    #: The class that the thresholds are for. None means the second class.
    positive: str | None = None
    #: Whether its prediction is a score that is below zero for an anomaly.
    detects_outliers: bool = False
    #: Whether it stores column names with underscores in place of spaces, as LightGBM does.
    respells_columns: bool = False
    #: Whether it takes an image as an array of pixels, and not flattened into a row of numbers.
    takes_whole_images: bool = False
    #: Whether it reads some number, such as -999, as a missing value. No adapter does that.
    has_missing_marker: bool = False
    early_stopping: EarlyStopping | None = None
    #: The relative rounding error of arithmetic in fewer than 32 bits.
    rounding: float = 0.0

    @abstractmethod
    def predict(self, data: Any) -> Array:
        """The library's own prediction for a frame of the features, shape (rows, outputs)."""

    def decide(self, data: Any) -> Array | None:
        """The class that the model itself chooses for each row, if it chooses one."""
        return None

    def fitted_columns(
        self, names: Sequence[str], distinct: DistinctValues
    ) -> dict[str, FittedColumn]:
        """What the model remembers of its categorical columns, by name.

        `names` lists all the columns that the model takes, in order.
        """
        return {}


def several_outputs(count: int) -> SkewlightError:
    """The error for a model that has more than one target."""
    return SkewlightError(
        f"The model has {count} separate outputs (it is multi-label or multi-output), and a bundle "
        "explains one. Register a function that returns one of them, as module:function."
    )
