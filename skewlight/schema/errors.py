"""The errors that a user can mend, and a helper for their messages."""

from typing import Any


class SkewlightError(Exception):
    """A problem that the user can mend. The message names the cause."""


class ModelRefusal(SkewlightError):
    """The model raised, or gave no finite output, for some of the rows."""


def quoted(names: Any, most: int = 8) -> str:
    """List names for a message, without flooding it."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
