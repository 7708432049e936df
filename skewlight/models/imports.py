"""Importing the user's own modules, which define a model or its custom layers."""

import os
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any

from skewlight.schema.errors import SkewlightError


def import_named(path: str) -> Any:
    """Import `module` or `module:attribute`, also from the working folder, as `python -m` does."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return pkgutil.resolve_name(path)


def import_modules(names: Iterable[str]) -> None:
    """Import the modules that a model's file needs before it can be loaded."""
    for name in names:
        try:
            import_named(name)
        except (ImportError, ValueError) as error:
            raise SkewlightError(f"Cannot import {name}, which the model needs: {error}") from error
