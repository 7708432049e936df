"""LightGBM's own text files."""

from pathlib import Path

from skewlight.models.base import Adapter
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.lightgbm.untouched import LightGBMBooster
from skewlight.models.untouched.base import UntouchedModel


class LightGBMFormat(ModelFormat):
    name = "lightgbm"
    description = "LightGBM's text format"
    library = "lightgbm"
    extra = "lightgbm"
    takes_media = False

    def recognises(self, path: Path) -> bool:
        if path.is_dir():
            return False
        with path.open("rb") as stream:
            return stream.read(5) in (b"tree\n", b"tree\r")

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel:
        import lightgbm

        return LightGBMBooster(lightgbm.Booster(model_file=folder / file.location))

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        # The adapter imports Numba, which is slow to start.
        from skewlight.models.lightgbm.adapter import LightGBMAdapter

        return LightGBMAdapter(folder / file.location)
