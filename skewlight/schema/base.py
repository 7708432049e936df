"""Types that every layer uses."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy.typing as npt

    Array = npt.NDArray[Any]
else:
    # `Publisher` imports this module, and must not load numpy into a model server.
    Array = Any

#: A feature's value as it appears in JSON.
Value = str | float | int | bool | None


class SkewlightError(Exception):
    """A problem that the user can mend. The message names the cause."""


def quoted(names: Any, most: int = 8) -> str:
    """List names for a message, without flooding it."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


class ModelRefusal(SkewlightError):
    """The model raised, or gave no finite output, for some of the rows."""
