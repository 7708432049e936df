"""XGBoost's own `.json` and `.ubj` files."""

from pathlib import Path

from skewlight.models.base import Adapter
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.untouched.base import UntouchedModel
from skewlight.models.xgboost.untouched import XGBoostBooster


class XGBoostFormat(ModelFormat):
    name = "xgboost"
    suffixes = (".json", ".ubj")
    library = "xgboost"
    extra = "xgboost"
    takes_media = False
    falls_back_to_black_box = True

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel:
        import xgboost

        return XGBoostBooster(xgboost.Booster(model_file=folder / file.location), file.trees)

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        # The adapter imports Numba, which is slow to start.
        from skewlight.models.xgboost.adapter import XGBoostAdapter

        return XGBoostAdapter(folder / file.location, all_trees=file.trees == "all")
