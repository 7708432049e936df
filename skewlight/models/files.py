"""A model's file, as a bundle's manifest describes it. `loading.py` opens such a file."""

from dataclasses import dataclass
from typing import Literal

from skewlight.models.untouched.base import TreeChoice

#: What a blend takes the mean of.
Average = Literal["prediction", "score"]


@dataclass(frozen=True)
class ModelFile:
    """Where a model is stored and how to read it. Manifests store these fields by name."""

    #: The name of a `ModelFormat`.
    format: str
    #: A path, or the import path of a function. In a bundle, a path is relative to the bundle.
    location: str
    #: The model's weight, if it is a member of a blend.
    weight: float = 1.0
    #: The members, if the model is a blend.
    members: tuple["ModelFile", ...] = ()
    average: Average = "prediction"
    #: The input and output tensors that the user's metadata names, if any.
    inputs: tuple[str, ...] = ()
    output: str = ""
    #: Which trees of an early-stopped XGBoost model are read. Bundles of format 1 read the best.
    trees: TreeChoice | None = None
    #: Whether the untouched model is explained as a black box, because its adapter differs from it.
    black_box: bool = False
