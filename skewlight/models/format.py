"""The description of a model format, which built-in formats and other packages both fill in."""

import shutil
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

from skewlight.models.base import Adapter
from skewlight.models.black_box import BlackBoxAdapter
from skewlight.models.files import ModelFile
from skewlight.models.untouched.base import UntouchedModel


class ModelFormat(ABC):
    """All that Skewlight knows about one way of storing a model.

    A subclass needs a `name`, a way to recognise its files, and `load_untouched`. The model is
    then explained as a black box. Override `load_adapter` to give explainers trees or gradients.

    Every format is imported when a model is registered, so import libraries inside the methods.
    """

    #: The name that a bundle's manifest stores. It must never change.
    name: str
    #: The endings of its files' names, in lower case and with the dot.
    suffixes: tuple[str, ...] = ()
    #: How an error message names the format, if it has no suffixes.
    description = ""
    #: The module that the format needs, and the extra of Skewlight that installs the module.
    library = ""
    extra = ""
    #: Whether the model takes tensors, whose names and shapes only the adapter reads.
    declares_tensors = False
    #: Whether a feature may be an image or a text.
    takes_media = True
    #: Whether a model that the adapter refuses is explained as a black box instead.
    falls_back_to_black_box = False

    def recognises(self, path: Path) -> bool:
        """Whether a file or folder is of this format, judging by what it holds."""
        return False

    def recognises_name(self, name: str) -> bool:
        """Whether a name that is not the path of any file stands for a model of this format."""
        return False

    def recognises_object(self, model: Any) -> bool:
        """Whether `save` can write this model, which is in memory."""
        return False

    def save(self, model: Any, folder: Path) -> Path:
        """Write a model that `recognises_object` accepted into `folder`, and return its path."""
        raise NotImplementedError(f"The model format {self.name!r} cannot save a model.")

    def complete(self, file: ModelFile) -> ModelFile:
        """Add to a newly recognised file whatever else the manifest must keep about it."""
        return file

    def default_model_name(self, file: ModelFile) -> str:
        """The name that the model gets if the user gives none."""
        return Path(file.location).stem

    def copy_into(self, file: ModelFile, bundle: Path, name: str) -> ModelFile:
        """Copy the model into a bundle's folder under `name`, and return the copy."""
        source = Path(file.location)
        if source.is_dir():
            shutil.copytree(source, bundle / name, copy_function=shutil.copyfile)
            return replace(file, location=name)
        file_name = name + source.suffix.lower()
        shutil.copyfile(source, bundle / file_name)
        return replace(file, location=file_name)

    @abstractmethod
    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel | None:
        """The model at `folder / file.location`, called as its own library documents.

        Registration checks the adapter against this model, so the two must share no code.
        Return None only where the library has no call that gives the explained output.
        """

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        """The model at `folder / file.location`, in the form that explainers work on."""
        untouched = self.load_untouched(file, folder)
        if untouched is None:
            raise NotImplementedError("a format needs an untouched model or an adapter")
        return BlackBoxAdapter.of(untouched)
