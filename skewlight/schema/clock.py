"""The only place that reads the time. Other code is handed a clock, which tests replace."""

import time


class Clock:
    """The system's clock."""

    def now(self) -> float:
        """Seconds since 1970, for times that are stored or compared between machines."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds since some fixed moment, for durations. It never runs backwards."""
        return time.perf_counter()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


SYSTEM_CLOCK = Clock()
