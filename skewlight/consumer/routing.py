"""Which model an event belongs to."""

from collections.abc import Sequence

from skewlight.audit.catalog import Deployed
from skewlight.consumer.events import Refused
from skewlight.schema.base import quoted
from skewlight.schema.features import category_key


class OtherModel(Refused):
    """The event names a model that is not served here."""


def route(deployed: Sequence[Deployed], name: str | None, version: str | float | None) -> Deployed:
    """An event that names no version goes to the live one."""
    named = [own for own in deployed if name in (None, own.bundle.name)]
    if not named:
        served = quoted(dict.fromkeys(own.bundle.name for own in deployed))
        raise OtherModel(f"The event is for model {name!r}, but the bundles here are {served}.")
    if version is None:
        found = [own for own in named if own.stage == "live"] or named
    else:
        found = [own for own in named if own.bundle.version == str(version)]
        found = found or [
            o for o in named if category_key(o.bundle.version) == category_key(version)
        ]
    if len(found) != 1:
        known = quoted(f"{own.bundle.name} {own.bundle.version}" for own in found or named)
        problem = "could be for any of" if found else f"is for version {version!r}, not one of"
        raise Refused(f"The event {problem} {known}. Give its model and version.")
    return found[0]
