"""Recognising the database's errors, and saying what may be logged of any error."""

import traceback

import sqlalchemy as sa

from skewlight.schema.errors import ModelRefusal, SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.store.database import DatabaseUnavailable


def is_database_outage(error: BaseException) -> bool:
    """Whether the database is away, locked or full, or all of its connections are in use."""
    return isinstance(error, DatabaseUnavailable | sa.exc.TimeoutError)


def safe_cause(error: BaseException) -> str:
    """What may be logged of an error. Most messages can quote a row, so they are left out."""
    if isinstance(error, DatabaseUnavailable):
        return f"database error: {str(error.orig).splitlines()[0]}"
    if isinstance(error, ModelRefusal) and error.__cause__:
        return safe_cause(error.__cause__)
    if isinstance(error, Unavailable | SkewlightError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name} ({place.filename}:{place.lineno})"
