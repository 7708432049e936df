"""Running each model's work on its own thread, so that a failing or hung model delays no other."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TypeVar

from skewlight.metrics import definitions as metrics
from skewlight.schema.clock import SYSTEM_CLOCK, Clock
from skewlight.store.errors import is_database_outage, safe_cause

log = logging.getLogger(__name__)

Result = TypeVar("Result")

#: After this long, a task goes on in the background and the next model takes its turn.
_TURN_SECONDS = 1.0
#: Later rounds wait only briefly for a task that ran past its turn.
_RECHECK_SECONDS = 0.005
#: After a failure a model rests. The pause doubles with each failure in a row, up to the longest.
_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 15.0
#: This keeps the power of two from overflowing for a model that fails for days.
_MOST_DOUBLINGS = 10


def start_thread(function: Callable[[], Result]) -> tuple[Future[Result], threading.Thread]:
    """Run the function on a new thread, and return its future and the thread.

    It is a daemon thread. Unlike a thread of a pool, it lets the process end even if it hangs.
    """
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, name=threading.current_thread().name, daemon=True)
    thread.start()
    return future, thread


@dataclass(frozen=True)
class TaskFailure:
    """Why a model's latest task failed, and when to try again."""

    cause: str
    #: How many of this model's tasks have failed in a row.
    count: int
    #: A time on the monotonic clock.
    retry_at: float


class ModelTasks:
    """Runs at most one task for each model at a time. Quick tasks run one after another."""

    def __init__(self, role: str, clock: Clock = SYSTEM_CLOCK):
        self._role = role
        self._clock = clock
        self._running: dict[int, Future[bool]] = {}
        #: By model, why its latest task failed.
        self.failures: dict[int, TaskFailure] = {}

    def is_running(self, model_id: int) -> bool:
        return model_id in self._running

    def run(self, model_id: int, title: str, task: Callable[[], bool]) -> bool:
        """Start the task, unless the model's last one still runs or has only just failed.

        Returns whether there may be more work: the task said so, or it ran past its turn.
        Raises only the database's failures, since those are no model's fault.
        """
        ran_past_turn = model_id in self._running
        if not ran_past_turn:
            failure = self.failures.get(model_id)
            if failure and self._clock.monotonic() < failure.retry_at:
                return False
            self._running[model_id], _ = start_thread(task)
        future = self._running[model_id]
        wait_seconds = _RECHECK_SECONDS if ran_past_turn else _TURN_SECONDS
        if not wait([future], wait_seconds).done:
            return True
        del self._running[model_id]
        error = future.exception()
        if error and is_database_outage(error):
            raise error
        if error:
            self._note_failure(model_id, title, error)
            return False
        self.failures.pop(model_id, None)
        return future.result() or ran_past_turn

    def finish(self, seconds: float) -> None:
        """Give the running tasks this long to end."""
        wait(list(self._running.values()), seconds)

    def _note_failure(self, model_id: int, title: str, error: BaseException) -> None:
        count = self.failures[model_id].count + 1 if model_id in self.failures else 1
        backoff = min(
            _FIRST_BACKOFF_SECONDS * 2 ** min(count - 1, _MOST_DOUBLINGS), _LONGEST_BACKOFF_SECONDS
        )
        cause = safe_cause(error)
        self.failures[model_id] = TaskFailure(cause, count, self._clock.monotonic() + backoff)
        metrics.FAILURES.labels(self._role).inc()
        log.error(
            "The %s failed on %s and tries again in %.1f s: %s", self._role, title, backoff, cause
        )
