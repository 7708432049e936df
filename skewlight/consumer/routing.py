"""Which model an event belongs to."""

from collections.abc import Sequence

from skewlight.consumer.events import Refused
from skewlight.schema.base import quoted
from skewlight.schema.features import category_key
from skewlight.store.catalog import ModelVersion


class OtherModel(Refused):
    """The event names a model that is not served here."""


def route(
    served: Sequence[ModelVersion], name: str | None, version: str | float | None
) -> ModelVersion:
    """An event that names no version goes to the live one."""
    named = [model for model in served if name in (None, model.name)]
    if not named:
        names = quoted(dict.fromkeys(model.name for model in served))
        raise OtherModel(f"The event is for model {name!r}, but the bundles here are {names}.")
    if version is None:
        matches = [model for model in named if model.stage == "live"] or named
    else:
        matches = [model for model in named if model.version == str(version)] or [
            model for model in named if category_key(model.version) == category_key(version)
        ]
    if len(matches) != 1:
        known = quoted(f"{model.name} {model.version}" for model in matches or named)
        problem = "could be for any of" if matches else f"is for version {version!r}, not one of"
        raise Refused(f"The event {problem} {known}. Give its model and version.")
    return matches[0]
