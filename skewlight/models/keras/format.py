"""Keras models, in `.keras` and `.h5` files."""

from pathlib import Path
from typing import Any

from skewlight.models.base import Adapter
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.keras.adapter import KerasAdapter
from skewlight.models.keras.untouched import UntouchedKerasModel
from skewlight.models.untouched.base import UntouchedModel


class KerasFormat(ModelFormat):
    name = "keras"
    suffixes = (".keras", ".h5", ".hdf5")
    declares_tensors = True

    def recognises_object(self, model: Any) -> bool:
        return any(base.__module__.startswith("keras") for base in type(model).__mro__)

    def save(self, model: Any, folder: Path) -> Path:
        path = folder / "model.keras"
        model.save(path)
        return path

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel:
        return UntouchedKerasModel(folder / file.location, file.output)

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        return KerasAdapter(folder / file.location, file.output)
