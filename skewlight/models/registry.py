"""The model formats that this process knows: the built-in ones, and those of other packages.

A package adds a format by naming a subclass of `ModelFormat` in its pyproject.toml:

    [project.entry-points."skewlight.model_formats"]
    my-format = "my_package:MyFormat"

The entry point has the same name as the format.
"""

import logging
import pkgutil
from functools import cache
from importlib import metadata

from skewlight.models.format import ModelFormat
from skewlight.schema.errors import SkewlightError

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "skewlight.model_formats"

_BUILT_IN = {
    "keras": "skewlight.models.keras.format:KerasFormat",
    "pickle": "skewlight.models.sklearn.format:PickleFormat",
    "xgboost": "skewlight.models.xgboost.format:XGBoostFormat",
    "onnx": "skewlight.models.onnx.format:OnnxFormat",
    "blend": "skewlight.models.blend.format:BlendFormat",
    "lightgbm": "skewlight.models.lightgbm.format:LightGBMFormat",
    "saved-model": "skewlight.models.tensorflow.format:SavedModelFormat",
    "function": "skewlight.models.function.format:FunctionFormat",
}


def find_format(name: str) -> ModelFormat:
    """The format that a manifest names. No other format is imported."""
    import_path = _BUILT_IN.get(name) or _plug_in_paths().get(name)
    if import_path is None:
        raise SkewlightError(
            f"The model's format {name!r} is not installed. Install the package that adds it to "
            f"the entry point group {ENTRY_POINT_GROUP}."
        )
    return _load(name, import_path)


def built_in_formats() -> list[ModelFormat]:
    return [_load(name, import_path) for name, import_path in _BUILT_IN.items()]


def plug_in_formats() -> list[ModelFormat]:
    """The formats of other packages. One that cannot be loaded is left out, with a warning."""
    formats = []
    for name, import_path in _plug_in_paths().items():
        if name in _BUILT_IN:
            log.warning("Ignoring %s: the model format %r is built in.", import_path, name)
            continue
        try:
            formats.append(_load(name, import_path))
        except SkewlightError as error:
            log.warning("%s", error)
    return formats


def _plug_in_paths() -> dict[str, str]:
    entry_points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    return dict(sorted((entry_point.name, entry_point.value) for entry_point in entry_points))


@cache
def _load(name: str, import_path: str) -> ModelFormat:
    try:
        model_format = pkgutil.resolve_name(import_path)()
        if not isinstance(model_format, ModelFormat):
            raise TypeError("it is not a subclass of ModelFormat")
        if model_format.name != name:
            raise ValueError(f"its name is {model_format.name!r}, and not that of its entry point")
    except Exception as error:
        # Importing another package's code can raise any error.
        raise SkewlightError(
            f"Cannot load the model format {name!r} from {import_path}: "
            f"{type(error).__name__}: {error}"
        ) from error
    return model_format
