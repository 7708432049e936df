"""A time limit for calls into a user's model."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import wait

from skewlight.schema.failures import Unavailable
from skewlight.workers.model_tasks import Result, start_thread

#: A call that hangs in native code cannot be stopped, and keeps its thread. A model that has this
#: many hung calls is not called again.
_MOST_HUNG_CALLS = 32


class ModelTimeout(Unavailable):
    """The model did not answer in time."""


class _Abandoned(BaseException):
    """Raised inside a call that timed out. A model's `except Exception` does not catch it."""


class TimedCalls:
    """Makes the calls into one model, each on a thread that can be abandoned."""

    def __init__(self) -> None:
        self._hung: list[threading.Thread] = []

    def call(self, function: Callable[[], Result], seconds: float) -> Result:
        """Return the function's result, or raise ModelTimeout after this many seconds."""
        self._hung = [thread for thread in self._hung if thread.is_alive()]
        if len(self._hung) >= _MOST_HUNG_CALLS:
            raise ModelTimeout(f"{len(self._hung)} calls of the model hang. Restart the worker.")
        future, thread = start_thread(function)
        if not wait([future], seconds).done:
            # Raise an exception inside the thread. An endless loop in Python would otherwise take
            # processor time from the other models for as long as the worker runs.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Abandoned)
            )
            self._hung.append(thread)
            raise ModelTimeout(f"The model did not answer within {seconds:.0f} seconds.")
        error = future.exception()
        if error and not isinstance(error, Exception):
            raise Unavailable(f"The model tried to end the process with {type(error).__name__}.")
        return future.result()
