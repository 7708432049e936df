"""Lets a model read lines of a file that other models have read, without doubling anything.

The other models' events are passed over. A line that was set aside is not set aside a second time,
and its reject is withdrawn once the model that it names has taken it. If that reject
has been fed again, the line is passed over.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from skewlight.consumer.refusals import Refused
from skewlight.consumer.routing import Router
from skewlight.consumer.sources.base import Readers
from skewlight.store.catalog import ModelVersion

#: How the reason begins with which the router refuses the event of a model that is not in the run.
OTHER_MODEL_REASON = "The event is for model "


class NotReading(Refused):
    """The event's model has its own position in the file, and that position is elsewhere."""


class CatchUpRouter(Router):
    """A router that passes over the events of the models that are not reading these lines."""

    _readers: Readers | None = None

    @contextmanager
    def limited_to(self, readers: Readers | None) -> Iterator[None]:
        self._readers = readers
        try:
            yield
        finally:
            self._readers = None

    def has_read(self, name: str | None) -> bool:
        """Whether an earlier run has read the current lines for the model with this name."""
        return self._readers is not None and name in self._readers.finished_names

    def is_set_aside(self, position: int) -> bool:
        """Whether an earlier run has set the line at this position aside."""
        readers = self._readers
        return readers is not None and (
            position in readers.earlier_rejects or position in readers.fed_again
        )

    def ignores(self, refusal: Refused) -> bool:
        return isinstance(refusal, NotReading) or super().ignores(refusal)

    def find_version(self, name: str | None, version: str | float | None) -> ModelVersion:
        if self.has_read(name):
            raise NotReading
        model = super().find_version(name, version)
        if self._readers and model.name not in self._readers.streams_by_name:
            raise NotReading
        return model
