"""A Python callable, named by its import path: `package.module:function`."""

import re
from pathlib import Path

from skewlight.models.base import Adapter
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.function.adapter import FunctionAdapter
from skewlight.models.function.untouched import UntouchedFunction
from skewlight.models.imports import import_named
from skewlight.models.untouched.base import UntouchedModel


class FunctionFormat(ModelFormat):
    name = "function"
    description = "module:function"

    def recognises_name(self, name: str) -> bool:
        return bool(re.fullmatch(r"[\w.]+:[\w.]+", name))

    def default_model_name(self, file: ModelFile) -> str:
        return file.location.split(":")[0]

    def copy_into(self, file: ModelFile, bundle: Path, name: str) -> ModelFile:
        """The bundle keeps only the import path."""
        return file

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel:
        return UntouchedFunction(import_named(file.location))

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        return FunctionAdapter(import_named(file.location))
