"""A TOML file that lists other models, and the weight that each has in their blend."""

from dataclasses import replace
from pathlib import Path

import msgspec

from skewlight.models.base import Adapter
from skewlight.models.blend.adapter import BlendAdapter
from skewlight.models.blend.untouched import UntouchedBlend
from skewlight.models.files import Average, ModelFile
from skewlight.models.format import ModelFormat
from skewlight.models.loading import copy_model, open_adapter, open_untouched
from skewlight.models.recognition import identify_location
from skewlight.models.untouched.base import UntouchedModel
from skewlight.schema.errors import SkewlightError
from skewlight.tables.reading import read_text


class _MemberToml(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    weight: float = 1.0


class _BlendToml(msgspec.Struct, forbid_unknown_fields=True):
    models: list[_MemberToml]
    average: Average = "prediction"


class BlendFormat(ModelFormat):
    name = "blend"
    suffixes = (".toml",)
    takes_media = False

    def complete(self, file: ModelFile) -> ModelFile:
        """Read the TOML file, and find the format of each model that it lists."""
        path = Path(file.location)
        blend = _read_blend(path)
        members = []
        for member in blend.models:
            if member.path.lower().endswith(self.suffixes):
                raise SkewlightError(
                    f"The blend {path} names another blend; list its models instead."
                )
            path_beside_blend = path.parent / member.path
            member_file = identify_location(
                path_beside_blend if path_beside_blend.exists() else member.path
            )
            members.append(replace(member_file, weight=member.weight))
        return replace(file, members=tuple(members), average=blend.average)

    def copy_into(self, file: ModelFile, bundle: Path, name: str) -> ModelFile:
        """The manifest keeps all that the TOML file says, so only the members are copied."""
        members = tuple(
            copy_model(member, bundle, f"{name}-{number}")
            for number, member in enumerate(file.members, 1)
        )
        return replace(file, location=name, members=members)

    def load_untouched(self, file: ModelFile, folder: Path) -> UntouchedModel | None:
        members = []
        for member in file.members:
            untouched = open_untouched(replace(member, trees=file.trees or member.trees), folder)
            if untouched is None:
                return None
            members.append(untouched)
        return UntouchedBlend(members, [member.weight for member in file.members], file.average)

    def load_adapter(self, file: ModelFile, folder: Path) -> Adapter:
        members = [open_adapter(member, folder) for member in file.members]
        return BlendAdapter(members, [member.weight for member in file.members], file.average)


def _read_blend(path: Path) -> _BlendToml:
    try:
        blend = msgspec.toml.decode(read_text(path), type=_BlendToml)
    except msgspec.DecodeError as error:
        raise SkewlightError(f"Cannot read the blend {path}: {error}") from error
    if not blend.models or not all(0 < member.weight < float("inf") for member in blend.models):
        raise SkewlightError(f"The blend {path} needs models, each with a weight above zero.")
    return blend
