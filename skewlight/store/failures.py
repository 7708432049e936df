"""Why a role cannot do its work, in words that are safe to log and to store."""

import traceback
from dataclasses import dataclass

import sqlalchemy as sa

from skewlight.schema.base import ModelRefusal, SkewlightError

#: The kinds of failure that a role reports about a model. Each is also a kind of alert.
BUNDLE_MISSING = "bundle-missing"
BUNDLE_OUTDATED = "bundle-outdated"
MODEL_FAILING = "model-failing"
STALE = "stale"
UNSEALED = "unsealed"


class Unavailable(Exception):
    """Something that the work needs is away. The message is safe to log."""


@dataclass(frozen=True)
class Failure:
    kind: str
    #: Whole sentences for the on-call engineer. They never quote a row.
    cause: str


def safe_cause(error: BaseException) -> str:
    """What may be logged of an error. Most messages can quote a row, so they are left out."""
    if isinstance(error, sa.exc.OperationalError):
        return f"database error: {str(error.orig).splitlines()[0]}"
    if isinstance(error, ModelRefusal) and error.__cause__:
        return safe_cause(error.__cause__)
    if isinstance(error, Unavailable | SkewlightError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name} ({place.filename}:{place.lineno})"
