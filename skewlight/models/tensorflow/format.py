"""TensorFlow's SavedModel folders."""

from pathlib import Path

from skewlight.models.base import Adapter
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.tensorflow.adapter import SavedModelAdapter
from skewlight.models.tensorflow.untouched import load_signature
from skewlight.models.untouched.base import UntouchedModel


class SavedModelFormat(ModelFormat):
    name = "saved-model"
    description = "a SavedModel folder"
    declares_tensors = True

    def recognises(self, path: Path) -> bool:
        return (path / "saved_model.pb").exists()

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel | None:
        if file.inputs or file.output:
            # TensorFlow has no call for a graph that is cut at inner tensors.
            return None
        return load_signature(folder / file.location)

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        return SavedModelAdapter(folder / file.location, file.inputs, file.output)
