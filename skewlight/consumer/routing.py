"""Finds the model version that an event belongs to, from the name and version that it gives."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from skewlight.consumer.refusals import Refused
from skewlight.schema.errors import quoted
from skewlight.schema.failures import Unavailable
from skewlight.schema.features import category_key
from skewlight.store.catalog import Catalog, Deployed, MissingBundle, ModelVersion


class OtherModel(Refused):
    """The event names a model that is not served here."""


class BundleUnavailable(Unavailable):
    """The message's model is known, but its bundle cannot be loaded now."""

    def __init__(self, model: MissingBundle):
        super().__init__(model.failure.cause)
        self.model = model


class _Address(msgspec.Struct):
    """What may still be readable of an event that is otherwise malformed."""

    model: str | None = None
    version: str | int | float | None = None


_decode_address = msgspec.json.Decoder(_Address).decode


class Router:
    """Finds the model of a message among the versions that this process serves now."""

    def __init__(self, catalog: Catalog, ignore_other_models: bool = False):
        self.catalog = catalog
        self._ignore_other_models = ignore_other_models

    def ignores(self, refusal: Refused) -> bool:
        """Whether the refused message is passed over, rather than set aside."""
        return self._ignore_other_models and isinstance(refusal, OtherModel)

    def only_model(self) -> int | None:
        """The id of the model that gets a message that names none, or None if that is unclear."""
        try:
            return self._route(None, None).id
        except Refused:
            return None

    def blame(self, name: str | None, version: str | float | None = None) -> int | None:
        """The id of the model whose count a reject goes to: the named version, or the live one."""
        for candidate in (version, None):
            with suppress(Refused):
                return self._route(name, candidate).id
        return self.only_model()

    def find(self, name: str | None, version: str | float | None) -> Deployed:
        """The loaded model. Raises Refused, or BundleUnavailable if the message must wait."""
        model = self.find_version(name, version)
        if isinstance(model, MissingBundle):
            raise BundleUnavailable(model)
        return model

    def find_version(self, name: str | None, version: str | float | None) -> ModelVersion:
        """The model version, even if its bundle is missing. Raises Refused if there is none."""
        try:
            return self._route(name, version)
        except Refused:
            # The version may have been added a moment ago.
            self.catalog.deployed(max_age=0.1)
            return self._route(name, version)

    def _route(self, name: str | None, version: str | float | None) -> ModelVersion:
        return route(self.catalog.versions(), name, version)

    def blame_unreadable(self, message: bytes) -> int | None:
        """Like `blame`, for a malformed message whose model may still be readable."""
        try:
            address = _decode_address(message)
        except (msgspec.MsgspecError, RecursionError, UnicodeDecodeError):
            return self.only_model()
        return self.blame(address.model, address.version)


def route(
    served: Sequence[ModelVersion], name: str | None, version: str | float | None
) -> ModelVersion:
    """Choose exactly one of the served versions, or raise Refused. The default is the live one."""
    named = [model for model in served if name in (None, model.name)]
    if not named:
        names = quoted(dict.fromkeys(model.name for model in served))
        raise OtherModel(f"The event is for model {name!r}, but the bundles here are {names}.")
    if version is None:
        matches = [model for model in named if model.stage == "live"] or named
    else:
        matches = [model for model in named if model.version == str(version)]
        if not matches:
            # A number may be spelled in another way, such as 2.0 for the version "2".
            version_key = category_key(version)
            matches = [model for model in named if category_key(model.version) == version_key]
    if len(matches) != 1:
        known = quoted(f"{model.name} {model.version}" for model in matches or named)
        problem = "could be for any of" if matches else f"is for version {version!r}, not one of"
        raise Refused(f"The event {problem} {known}. Give its model and version.")
    return matches[0]
