"""Opening and copying a model's file, through the format that the file names.

A file's location is taken relative to `folder`, which is the bundle's folder once there is one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from skewlight.models.base import Adapter, Signature, require
from skewlight.models.black_box import BlackBoxAdapter
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.registry import find_format
from skewlight.models.untouched.base import UntouchedModel
from skewlight.schema.errors import SkewlightError

#: A framework's error may run to many pages. Its cause is at the start.
_MAX_CAUSE_CHARACTERS = 600


def open_adapter(file: ModelFile, folder: Path = Path()) -> Adapter:
    """The model in the form that explainers work on."""
    untouched = open_untouched(file, folder) if file.black_box else None
    if untouched is None:
        return _load_adapter(file, folder)
    if find_format(file.format).declares_tensors:
        # Only the format's adapter can read the tensors' names and shapes.
        return BlackBoxAdapter(untouched, _load_adapter(file, folder).signature)
    return BlackBoxAdapter(untouched, Signature())


def open_untouched(file: ModelFile, folder: Path = Path()) -> UntouchedModel | None:
    """The model as its own library calls it, or None where the library has no such call."""
    with _format_for_loading(file) as model_format:
        return model_format.load_untouched(file, folder)


def copy_model(file: ModelFile, bundle: Path, name: str = "model") -> ModelFile:
    """Copy the model into a bundle's folder under `name`, and return the copy."""
    return find_format(file.format).copy_into(file, bundle, name)


def _load_adapter(file: ModelFile, folder: Path) -> Adapter:
    with _format_for_loading(file) as model_format:
        return model_format.load_adapter(file, folder)


@contextmanager
def _format_for_loading(file: ModelFile) -> Iterator[ModelFormat]:
    """The file's format, with its library imported. Any error becomes a `SkewlightError`."""
    model_format = find_format(file.format)
    try:
        if model_format.extra:
            require(model_format.library, model_format.extra)
        yield model_format
    except SkewlightError:
        raise
    except Exception as error:
        # Each framework has error classes of its own.
        first_paragraph = str(error).strip().split("\n\n")[0]
        cause = first_paragraph[:_MAX_CAUSE_CHARACTERS]
        raise SkewlightError(
            f"Cannot load {file.location} as {file.format}: {type(error).__name__}: {cause}"
        ) from error
