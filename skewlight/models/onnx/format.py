"""ONNX files."""

from pathlib import Path

from skewlight.models.base import Adapter
from skewlight.models.files import ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.onnx.adapter import OnnxAdapter
from skewlight.models.onnx.untouched import OnnxSession
from skewlight.models.untouched.base import UntouchedModel


class OnnxFormat(ModelFormat):
    name = "onnx"
    suffixes = (".onnx",)
    library = "onnxruntime"
    extra = "onnx"
    declares_tensors = True

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel:
        return OnnxSession(folder / file.location, file.output)

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        return OnnxAdapter(folder / file.location, file.output)
