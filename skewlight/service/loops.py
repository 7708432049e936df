"""A role is a step, repeated on a thread, with back-off after failures."""

import logging
import threading
from collections.abc import Callable

from skewlight.metrics import definitions as metrics
from skewlight.schema.clock import SYSTEM_CLOCK, Clock
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import DatabaseUnavailable
from skewlight.store.errors import safe_cause
from skewlight.store.ledger.reading import LedgerUnavailable

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 15
_STARTING_SECONDS = 60
#: A step that takes this long makes `/healthz` fail, so that the process is restarted.
_STUCK_SECONDS = 900
#: A run that should end gives up after this many failures in a row. A service never does.
_FINITE_FAILURES = 5


def while_database_starts(start: Callable[[], object], clock: Clock = SYSTEM_CLOCK) -> None:
    """A service may be started along with its database, so it waits a while before giving up."""
    deadline = clock.monotonic() + _STARTING_SECONDS
    while True:
        try:
            start()
            return
        except (DatabaseUnavailable, SkewlightError) as error:
            cause = error.__cause__ if isinstance(error, SkewlightError) else error
            if not isinstance(cause, DatabaseUnavailable) or clock.monotonic() > deadline:
                raise
            log.error("Cannot start yet: %s", safe_cause(cause))
            clock.sleep(1)


class Loop(threading.Thread):
    """Calls `step` again and again. `step` returns whether it found work.

    Steps start at least `pace` seconds apart, so that work gathers into batches. After a step that
    found no work, they start `rest` seconds apart. A `finite` loop belongs to a run on files.
    """

    def __init__(
        self,
        role: str,
        step: Callable[[], bool],
        stop: threading.Event,
        finite: bool,
        pace: float,
        rest: float,
        clock: Clock,
    ):
        super().__init__(name=role, daemon=True)
        self._step = step
        self._stopping = stop
        self._finite = finite
        self._pace = pace
        self._rest = rest
        self._clock = clock
        self._step_began = self._clock.monotonic()
        #: Why the role is not ready.
        self.problem: str | None = "starting"
        #: The error that ended a finite run.
        self.fatal: BaseException | None = None
        self._failed = metrics.FAILURES.labels(role)

    @property
    def stuck(self) -> bool:
        return self._clock.monotonic() - self._step_began > _STUCK_SECONDS

    def run(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            self._step_began = self._clock.monotonic()
            try:
                interval = self._pace if self._step() else self._rest
                wait = interval - (self._clock.monotonic() - self._step_began)
                failures = 0
                self.problem = None
            except Exception as error:
                failures += 1
                # While the ledger's store is away, the process must still be sent events.
                is_store_away = isinstance(error, LedgerUnavailable)
                self.problem = None if is_store_away else "its last step failed"
                self._failed.inc()
                if self._finite and (
                    failures >= _FINITE_FAILURES or isinstance(error, SkewlightError)
                ):
                    self.fatal = error
                    return
                wait = min(0.1 * 2 ** min(failures, 10), _LONGEST_BACKOFF)
                log.error(
                    "The %s failed and tries again in %.1f s: %s",
                    self.name,
                    wait,
                    safe_cause(error),
                )
            self._stopping.wait(max(wait, 0))
