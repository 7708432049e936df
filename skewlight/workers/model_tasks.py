"""Running each model's work apart, so that one that fails or hangs delays no other."""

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

#: A task that takes longer than this many seconds goes on while the other models take their turn.
_TURN_SECONDS = 1.0
_GLANCE_SECONDS = 0.005
_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 15.0


def start_thread(function: Callable[[], Result]) -> tuple[Future[Result], threading.Thread]:
    """Unlike a pool's thread, this one does not keep the process from ending if it hangs."""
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
    cause: str
    #: How many of this model's tasks have failed in a row.
    count: int
    retry_at: float


class ModelTasks:
    """At most one task for each model at a time. Quick tasks run one after another."""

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
        if not wait([future], _GLANCE_SECONDS if ran_past_turn else _TURN_SECONDS).done:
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
        backoff = min(_FIRST_BACKOFF * 2 ** min(count - 1, 10), _LONGEST_BACKOFF)
        cause = safe_cause(error)
        self.failures[model_id] = TaskFailure(cause, count, self._clock.monotonic() + backoff)
        metrics.FAILURES.labels(self._role).inc()
        log.error(
            "The %s failed on %s and tries again in %.1f s: %s", self._role, title, backoff, cause
        )
