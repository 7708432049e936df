"""The questions that workers answer, by kind."""

from skewlight.workers.answers import Answer
from skewlight.workers.what_if import what_if

ANSWERS: dict[str, Answer] = {"what-if": what_if}
