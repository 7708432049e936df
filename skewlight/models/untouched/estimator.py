"""This goes as soon as its caller imports from skewlight.models.untouched.base."""

from skewlight.models.untouched.base import several_outputs as several_outputs
