"""Which files make up a model, and which adapter opens them."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from skewlight.models.base import Adapter, Signature, require
from skewlight.models.black_box import BlackBoxAdapter
from skewlight.models.blend import Average, BlendAdapter
from skewlight.models.function import FunctionAdapter, import_named
from skewlight.models.untouched.base import Trees, UntouchedModel
from skewlight.models.untouched.loading import load_untouched
from skewlight.schema.base import SkewlightError
from skewlight.tables.reading import read_text

Format = Literal[
    "keras", "saved-model", "pickle", "xgboost", "lightgbm", "onnx", "function", "blend"
]

_BY_SUFFIX: dict[str, Format] = {
    ".keras": "keras",
    ".h5": "keras",
    ".hdf5": "keras",
    ".pkl": "pickle",
    ".pickle": "pickle",
    ".joblib": "pickle",
    ".json": "xgboost",
    ".ubj": "xgboost",
    ".onnx": "onnx",
    ".toml": "blend",
}
_DECLARE_TENSORS = ("keras", "saved-model", "onnx")
_ADAPTERS = {
    "keras": "keras.adapter:KerasAdapter",
    "saved-model": "tensorflow.saved_model:SavedModelAdapter",
    "pickle": "sklearn.adapter:load_pickle",
    "xgboost": "boosting.adapter:XGBoostAdapter",
    "lightgbm": "boosting.adapter:LightGBMAdapter",
    "onnx": "onnx.adapter:OnnxAdapter",
}


@dataclass(frozen=True)
class ModelFile:
    format: Format
    #: A path, relative to the bundle once inside one; or a callable's import path.
    location: str
    weight: float = 1.0
    members: tuple["ModelFile", ...] = ()
    average: Average = "prediction"
    #: The tensors that the metadata names, where a file has a choice of them.
    inputs: tuple[str, ...] = ()
    output: str = ""
    #: Which trees of an early-stopped XGBoost model are read. Bundles of format 1 read the best.
    trees: Trees | None = None
    #: Whether the untouched model is explained as a black box, because its adapter differs from it.
    black_box: bool = False

    @property
    def stem(self) -> str:
        return (
            Path(self.location).stem if self.format != "function" else self.location.split(":")[0]
        )

    def open(self, folder: Path = Path()) -> Adapter:
        if self.black_box and (untouched := self.open_untouched(folder)):
            declares_tensors = self.format in _DECLARE_TENSORS
            adapter = self._open_adapter(folder) if declares_tensors else None
            return BlackBoxAdapter(untouched, adapter.signature if adapter else Signature())
        return self._open_adapter(folder)

    def _open_adapter(self, folder: Path) -> Adapter:
        if self.format == "blend":
            members = [member.open(folder) for member in self.members]
            return BlendAdapter(members, [member.weight for member in self.members], self.average)
        with self._loading():
            if self.format == "function":
                return FunctionAdapter(self.location)
            settings: tuple[Any, ...] = ()
            if self.format in _DECLARE_TENSORS:
                settings = self.inputs, self.output
            elif self.format in ("pickle", "xgboost"):
                settings = (self.trees == "all",)
            adapter: Adapter = import_named(f"skewlight.models.{_ADAPTERS[self.format]}")(
                folder / self.location, *settings
            )
        return adapter

    def open_untouched(self, folder: Path = Path()) -> UntouchedModel | None:
        """The model as its own library calls it, or None where the library has no such call."""
        with self._loading():
            return load_untouched(self, folder)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except SkewlightError:
            raise
        except Exception as error:
            # Every framework has errors of its own, and the cause is their first lines.
            cause = str(error).strip().split("\n\n")[0][:600]
            raise SkewlightError(
                f"Cannot load {self.location} as {self.format}: {type(error).__name__}: {cause}"
            ) from error

    def copy_into(self, folder: Path, name: str = "model") -> "ModelFile":
        if self.format == "blend":
            members = (m.copy_into(folder, f"{name}-{i}") for i, m in enumerate(self.members, 1))
            return replace(self, location=name, members=tuple(members))
        if self.format == "function":
            return self
        source = Path(self.location)
        if source.is_dir():
            shutil.copytree(source, folder / name, copy_function=shutil.copyfile)
            return replace(self, location=name)
        shutil.copyfile(source, folder / (name + source.suffix.lower()))
        return replace(self, location=name + source.suffix.lower())


class _Member(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    weight: float = 1.0


class _Blend(msgspec.Struct, forbid_unknown_fields=True):
    models: list[_Member]
    average: Average = "prediction"


def identify(location: str | Path) -> ModelFile:
    path = Path(location)
    if not path.exists():
        if re.fullmatch(r"[\w.]+:[\w.]+", str(location)):
            return ModelFile("function", str(location))
        raise SkewlightError(f"There is no model at {location}.")
    if path.is_dir():
        if not (path / "saved_model.pb").exists():
            raise SkewlightError(f"{path} is a folder, but has no saved_model.pb.")
        return ModelFile("saved-model", str(path))
    with path.open("rb") as file:
        head = file.read(5)
    kind = "lightgbm" if head in (b"tree\n", b"tree\r") else _BY_SUFFIX.get(path.suffix.lower())
    if kind is None:
        raise SkewlightError(
            f"Cannot tell what kind of model {path} is. Skewlight reads {', '.join(_BY_SUFFIX)}, "
            "LightGBM's text format, a SavedModel folder, or module:function."
        )
    return _read_blend(path) if kind == "blend" else ModelFile(kind, str(path))


def _read_blend(path: Path) -> ModelFile:
    try:
        blend = msgspec.toml.decode(read_text(path), type=_Blend)
    except msgspec.DecodeError as error:
        raise SkewlightError(f"Cannot read the blend {path}: {error}") from error
    if not blend.models or not all(0 < member.weight < float("inf") for member in blend.models):
        raise SkewlightError(f"The blend {path} needs models, each with a weight above zero.")
    members = []
    for member in blend.models:
        if member.path.lower().endswith(".toml"):
            raise SkewlightError(f"The blend {path} names another blend; list its models instead.")
        beside = path.parent / member.path
        found = identify(beside if beside.exists() else member.path)
        members.append(replace(found, weight=member.weight))
    return ModelFile("blend", str(path), members=tuple(members), average=blend.average)


def save_object(model: Any, folder: Path) -> Path:
    """Write a model that is in memory in its own format."""
    if any(base.__module__.startswith("keras") for base in type(model).__mro__):
        model.save(folder / "model.keras")
        return folder / "model.keras"
    if not hasattr(model, "predict"):
        raise SkewlightError("Give a function by its import path, as 'module:function'.")
    require("joblib", "sklearn").dump(model, folder / "model.joblib")
    return folder / "model.joblib"
