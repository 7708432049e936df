"""A clock that a test can put forward."""

from skewlight.schema.clock import Clock


class ShiftedClock(Clock):
    """It runs as the system's does, so that threads and timeouts still work."""

    def __init__(self):
        self._shift = 0.0

    def advance(self, seconds):
        self._shift += seconds

    def now(self):
        return super().now() + self._shift

    def monotonic(self):
        return super().monotonic() + self._shift
