"""The routes `/healthz`, `/readyz` and `/metrics`, for Kubernetes and Prometheus.

They answer within a second even if the database hangs, because they read it on other threads.
"""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Generic

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from skewlight.metrics.definitions import DATABASE_UP, READY, REGISTRY, ROLE
from skewlight.schema.clock import Clock
from skewlight.store.database import Database
from skewlight.web.stored_metrics import StoredMetrics
from skewlight.workers.model_tasks import Result, start_thread

#: A function that returns the problem of each role that has one. It must not block.
Probe = Callable[[], dict[str, str]]

#: Kubernetes by default waits one second for a probe.
_DATABASE_TIMEOUT_SECONDS = 0.7
#: A waiting probe checks this often whether the read has finished.
_POLL_SECONDS = 0.005
#: While a slow database is being read, the previous gauges are served if they are not older.
_MAX_GAUGE_AGE_SECONDS = 90.0


class _BackgroundRead(Generic[Result]):
    """Runs a read on a thread, one at a time, so that a hung database blocks only one thread."""

    def __init__(self, read: Callable[[], Result], clock: Clock):
        self._read = read
        self._clock = clock
        self._running: Future[Result] | None = None
        #: The time and the result of the last successful read.
        self._latest: tuple[float, Result] | None = None

    async def result(self, max_age_seconds: float = 0) -> Result | None:
        """Start a read unless one is running, and wait briefly for its result.

        If the read is late, an earlier result that is younger than `max_age_seconds` is returned.
        The result is None if there is no such result, or if the read fails.
        """
        if self._running is None or self._running.done():
            self._running, _ = start_thread(self._read_and_keep)
        running = self._running
        deadline = self._clock.monotonic() + _DATABASE_TIMEOUT_SECONDS
        while not running.done() and self._clock.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if running.done():
            return None if running.exception() else running.result()
        if self._latest is None:
            return None
        read_at, earlier_result = self._latest
        return earlier_result if self._clock.monotonic() - read_at < max_age_seconds else None

    def _read_and_keep(self) -> Result:
        result = self._read()
        self._latest = self._clock.monotonic(), result
        return result


def probe_routes(
    database: Database, roles: Collection[str], live: Probe, ready: Probe
) -> APIRouter:
    router = APIRouter(tags=["probes"])
    stored_registry = CollectorRegistry()
    # There may be many consumers and workers, and each of them would repeat all the stored gauges.
    if "monitor" in roles or "web" in roles:
        stored_registry.register(StoredMetrics(database))
    for role in roles:
        ROLE.labels(role).set(1)

    def ping() -> bool:
        database.ping()
        return True

    pings = _BackgroundRead(ping, database.clock)
    stored_gauges = _BackgroundRead(lambda: generate_latest(stored_registry), database.clock)

    def probe_response(problems: dict[str, str]) -> Response:
        return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)

    @router.get("/healthz")
    async def liveness() -> Response:
        """Check liveness. This fails only if a restart would help: a role has died or is stuck."""
        return probe_response(live())

    @router.get("/readyz")
    async def readiness() -> Response:
        """Check readiness. This fails while a role is starting, after a role's last step failed,
        and while the database does not answer."""
        problems = ready()
        if not await pings.result():
            problems = problems | {"database": "unreachable"}
        return probe_response(problems)

    @router.get("/metrics")
    async def metrics() -> Response:
        """Get Prometheus metrics. The database's gauges are left out while it does not answer."""
        is_up, stored_text = await asyncio.gather(
            pings.result(), stored_gauges.result(_MAX_GAUGE_AGE_SECONDS)
        )
        DATABASE_UP.set(bool(is_up))
        READY.set(bool(is_up) and not ready())
        text = generate_latest(REGISTRY)
        if is_up and stored_text:
            text += stored_text
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
