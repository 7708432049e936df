"""Python functions as models."""

# This goes as soon as every caller imports it from skewlight.models.imports.
from skewlight.models.imports import import_modules as import_modules
