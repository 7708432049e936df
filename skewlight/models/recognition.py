"""Finding the format of a model that the user gives: by its content, its suffix or its type."""

import logging
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.registry import built_in_formats, plug_in_formats
from skewlight.schema.errors import SkewlightError

log = logging.getLogger(__name__)


def identify(model: Any, scratch: Path) -> ModelFile:
    """The file of a model. A model that is in memory is first saved in the folder `scratch`."""
    if isinstance(model, str | PathLike):
        return identify_location(model)
    # Other packages are asked first, because the pickle format takes anything that can predict.
    formats = plug_in_formats() + built_in_formats()
    model_format = _first_accepting(formats, lambda candidate: candidate.recognises_object(model))
    if model_format is None:
        raise SkewlightError("Give a function by its import path, as 'module:function'.")
    return _describe(model_format, model_format.save(model, scratch))


def identify_location(location: str | PathLike[str]) -> ModelFile:
    """The file of the model at a path or an import path.

    A file's content counts for more than its suffix. If two formats match, a built-in one wins.
    """
    formats = built_in_formats() + plug_in_formats()
    path = Path(location)
    if not path.exists():
        name = str(location)
        if model_format := _first_accepting(
            formats, lambda candidate: candidate.recognises_name(name)
        ):
            return _describe(model_format, name)
        raise SkewlightError(f"There is no model at {location}.")
    if model_format := _first_accepting(formats, lambda candidate: candidate.recognises(path)):
        return _describe(model_format, path)
    if path.is_dir():
        raise SkewlightError(f"{path} is a folder, but has no saved_model.pb.")
    suffix = path.suffix.lower()
    if model_format := _first_accepting(formats, lambda candidate: suffix in candidate.suffixes):
        return _describe(model_format, path)
    raise SkewlightError(
        f"Cannot tell what kind of model {path} is. Skewlight reads {_list_for_message(formats)}."
    )


def _first_accepting(
    formats: Iterable[ModelFormat], accepts: Callable[[ModelFormat], bool]
) -> ModelFormat | None:
    for model_format in formats:
        try:
            if accepts(model_format):
                return model_format
        except Exception as error:
            # A fault in one format must not keep a model from the formats after it.
            log.warning("The model format %r could not check a model: %r", model_format.name, error)
    return None


def _describe(model_format: ModelFormat, location: str | Path) -> ModelFile:
    return model_format.complete(ModelFile(model_format.name, str(location)))


def _list_for_message(formats: list[ModelFormat]) -> str:
    suffixes = [suffix for model_format in formats for suffix in model_format.suffixes]
    others = [other.description or other.name for other in formats if not other.suffixes]
    *leading, last = suffixes + others
    return f"{', '.join(leading)}, or {last}"
