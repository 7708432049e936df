"""A model's file, as a bundle's manifest describes it, and opening it through its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from skewlight.models.base import Adapter, Signature, require
from skewlight.models.black_box import BlackBoxAdapter
from skewlight.models.format import ModelFormat
from skewlight.models.registry import find_format
from skewlight.models.untouched.base import Trees, UntouchedModel
from skewlight.schema.base import SkewlightError

#: What a blend takes the mean of.
Average = Literal["prediction", "score"]


@dataclass(frozen=True)
class ModelFile:
    #: The name of a `ModelFormat`.
    format: str
    #: A path, relative to the bundle once inside one; or a callable's import path.
    location: str
    weight: float = 1.0
    members: tuple["ModelFile", ...] = ()
    average: Average = "prediction"
    #: The tensors that the metadata names, where a file has a choice of them.
    inputs: tuple[str, ...] = ()
    output: str = ""
    #: Which trees of an early-stopped XGBoost model are read. Bundles of format 1 read the best.
    trees: Trees | None = None
    #: Whether the untouched model is explained as a black box, because its adapter differs from it.
    black_box: bool = False

    @property
    def model_format(self) -> ModelFormat:
        return find_format(self.format)

    @property
    def stem(self) -> str:
        return self.model_format.default_model_name(self)

    def open(self, folder: Path = Path()) -> Adapter:
        if self.black_box and (untouched := self.open_untouched(folder)):
            adapter = self._open_adapter(folder) if self.model_format.declares_tensors else None
            return BlackBoxAdapter(untouched, adapter.signature if adapter else Signature())
        return self._open_adapter(folder)

    def open_untouched(self, folder: Path = Path()) -> UntouchedModel | None:
        """The model as its own library calls it, or None where the library has no such call."""
        with self._loading() as model_format:
            return model_format.load_untouched(self, folder)

    def copy_into(self, folder: Path, name: str = "model") -> "ModelFile":
        return self.model_format.copy_into(self, folder, name)

    def _open_adapter(self, folder: Path) -> Adapter:
        with self._loading() as model_format:
            return model_format.load_adapter(self, folder)

    @contextmanager
    def _loading(self) -> Iterator[ModelFormat]:
        model_format = self.model_format
        try:
            if model_format.extra:
                require(model_format.library, model_format.extra)
            yield model_format
        except SkewlightError:
            raise
        except Exception as error:
            # Every framework has errors of its own, and the cause is their first lines.
            cause = str(error).strip().split("\n\n")[0][:600]
            raise SkewlightError(
                f"Cannot load {self.location} as {self.format}: {type(error).__name__}: {cause}"
            ) from error
