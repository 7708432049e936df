"""A time limit for calls into a user's model."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import wait

from skewlight.schema.failures import Unavailable
from skewlight.workers.model_tasks import Result, start_thread

#: A call that hangs outside Python cannot be stopped. A model may leave this many behind.
_MOST_HUNG_CALLS = 32


class ModelTimeout(Unavailable):
    """The model did not answer in time."""


class _Abandoned(BaseException):
    """Ends a call that nobody waits for any more. A model's `except Exception` lets it pass."""


class TimedCalls:
    """Calls one model on threads that can be given up."""

    def __init__(self) -> None:
        self._hung: list[threading.Thread] = []

    def call(self, function: Callable[[], Result], seconds: float) -> Result:
        self._hung = [thread for thread in self._hung if thread.is_alive()]
        if len(self._hung) >= _MOST_HUNG_CALLS:
            raise ModelTimeout(f"{len(self._hung)} calls of the model hang. Restart the worker.")
        future, thread = start_thread(function)
        if not wait([future], seconds).done:
            # A loop in Python would otherwise take the other models' processor time for good.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Abandoned)
            )
            self._hung.append(thread)
            raise ModelTimeout(f"The model did not answer within {seconds:.0f} seconds.")
        error = future.exception()
        if error and not isinstance(error, Exception):
            raise Unavailable(f"The model tried to end the process with {type(error).__name__}.")
        return future.result()
