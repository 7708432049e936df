"""Pickle and joblib files, which hold a scikit-learn estimator, a pipeline or a booster."""

from pathlib import Path
from typing import Any

from skewlight.models.base import Adapter, require
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.sklearn.untouched import load_estimator
from skewlight.models.untouched.base import UntouchedModel


class PickleFormat(ModelFormat):
    name = "pickle"
    suffixes = (".pkl", ".pickle", ".joblib")
    library = "joblib"
    extra = "sklearn"
    falls_back_to_black_box = True

    def recognises_object(self, model: Any) -> bool:
        return hasattr(model, "predict")

    def save(self, model: Any, folder: Path) -> Path:
        path = folder / "model.joblib"
        require(self.library, self.extra).dump(model, path)
        return path

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel:
        return load_estimator(folder / file.location, file.trees)

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        # The adapter imports Numba, which is slow to start.
        from skewlight.models.sklearn.adapter import load_pickle

        return load_pickle(folder / file.location, all_trees=file.trees == "all")
