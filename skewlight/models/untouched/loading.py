"""Opening a model file with its own library and nothing else."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skewlight.models.backend import load_keras
from skewlight.models.base import require
from skewlight.models.function import import_named
from skewlight.models.untouched import networks
from skewlight.models.untouched.base import Trees, UntouchedModel
from skewlight.models.untouched.boosters import LightGBMBooster, XGBoostBooster
from skewlight.models.untouched.callables import Blend, Function
from skewlight.models.untouched.estimator import Estimator
from skewlight.schema.base import SkewlightError

if TYPE_CHECKING:
    from skewlight.models.files import ModelFile


def load_untouched(file: "ModelFile", folder: Path) -> UntouchedModel | None:
    """None for a graph that is cut at inner tensors, which its library has no call for."""
    path = folder / file.location
    if file.format == "blend":
        files = [replace(member, trees=file.trees or member.trees) for member in file.members]
        members = [load_untouched(member, folder) for member in files]
        loaded = [member for member in members if member]
        weights = [member.weight for member in file.members]
        return Blend(loaded, weights, file.average) if len(loaded) == len(members) else None
    if file.format == "function":
        return Function(import_named(file.location))
    if file.format == "xgboost":
        return XGBoostBooster(require("xgboost", "xgboost").Booster(model_file=path), file.trees)
    if file.format == "lightgbm":
        return LightGBMBooster(require("lightgbm", "lightgbm").Booster(model_file=path))
    if file.format == "keras":
        return networks.KerasModel(path, file.output)
    if file.format == "onnx":
        require("onnxruntime", "onnx")
        return networks.OnnxSession(path, file.output)
    if file.format == "saved-model":
        return _load_saved_model(path, file)
    return _from_pickle(require("joblib", "sklearn").load(path), path, file.trees)


def _from_pickle(model: Any, path: Path, trees: Trees | None) -> UntouchedModel:
    library = type(model).__module__.partition(".")[0]
    if type(model).__name__ == "Booster" and library == "xgboost":
        return XGBoostBooster(model, trees)
    if type(model).__name__ == "Booster" and library == "lightgbm":
        return LightGBMBooster(model)
    if not hasattr(model, "predict"):
        raise SkewlightError(f"{path} holds a {type(model).__name__}, which cannot predict.")
    return Estimator(model, trees)


def _load_saved_model(path: Path, file: "ModelFile") -> UntouchedModel | None:
    load_keras()
    loaded = require("tensorflow", "gpu").saved_model.load(str(path))
    if file.inputs or file.output or not loaded.signatures:
        return None
    preferred = ("serving_default", "xai_model", *loaded.signatures)
    signature = next(name for name in preferred if name in loaded.signatures)
    described = loaded.signatures[signature].structured_input_signature
    return networks.SavedModel(loaded, signature) if described else None
