"""`/healthz`, `/readyz` and `/metrics`. They answer within a second, whatever the database does."""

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

#: Each returns what is wrong, by role; nothing if all is well. It must not block.
Probe = Callable[[], dict[str, str]]

_DATABASE_SECONDS = 0.7
#: While a slow database is still being read, figures of at most this age stand in.
_OLDEST_FIGURES = 90.0


class _BackgroundRead(Generic[Result]):
    """One read at a time, on its own thread, so that a frozen database ties up only that."""

    def __init__(self, read: Callable[[], Result], clock: Clock):
        self._read = read
        self._clock = clock
        self._running: Future[Result] | None = None
        self._latest: tuple[float, Result] | None = None

    async def result(self, stand_in_age: float = 0) -> Result | None:
        """None if the read fails, or is late and no earlier result is recent enough."""
        if self._running is None or self._running.done():
            self._running, _ = start_thread(self._read_and_keep)
        running = self._running
        deadline = self._clock.monotonic() + _DATABASE_SECONDS
        while not running.done() and self._clock.monotonic() < deadline:
            await asyncio.sleep(0.005)
        if running.done():
            return None if running.exception() else running.result()
        if self._latest and self._clock.monotonic() - self._latest[0] < stand_in_age:
            return self._latest[1]
        return None

    def _read_and_keep(self) -> Result:
        result = self._read()
        self._latest = self._clock.monotonic(), result
        return result


def probe_routes(
    database: Database, roles: Collection[str], live: Probe, ready: Probe
) -> APIRouter:
    router = APIRouter(tags=["probes"])
    stored = CollectorRegistry()
    # Consumers and workers may be many, and each would repeat every series.
    if "monitor" in roles or "web" in roles:
        stored.register(StoredMetrics(database))
    for role in roles:
        ROLE.labels(role).set(1)

    def ping() -> bool:
        database.ping()
        return True

    pings = _BackgroundRead(ping, database.clock)
    figures = _BackgroundRead(lambda: generate_latest(stored), database.clock)

    def verdict(problems: dict[str, str]) -> Response:
        return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)

    @router.get("/healthz")
    async def liveness() -> Response:
        """Fails only if a restart would help: a role has died or is stuck."""
        return verdict(live())

    @router.get("/readyz")
    async def readiness() -> Response:
        """Fails while a role is starting, its last step failed, or the database does not answer."""
        return verdict(ready() | ({} if await pings.result() else {"database": "unreachable"}))

    @router.get("/metrics")
    async def metrics() -> Response:
        """In Prometheus's text format. The database's gauges are left out while it is away."""
        is_up, stored_text = await asyncio.gather(pings.result(), figures.result(_OLDEST_FIGURES))
        DATABASE_UP.set(bool(is_up))
        READY.set(bool(is_up) and not ready())
        text = generate_latest(REGISTRY) + ((is_up and stored_text) or b"")
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
