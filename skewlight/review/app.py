"""The HTTP server of any role: liveness, readiness and metrics."""

import socket
import threading
from collections.abc import Callable, Sequence

import uvicorn
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from skewlight.audit.database import Database
from skewlight.metrics.definitions import REGISTRY
from skewlight.review.stored_metrics import StoredMetrics
from skewlight.schema.base import SkewlightError

#: Each returns what is wrong, by role; nothing if all is well.
Probe = Callable[[], dict[str, str]]


def create_app(
    database: Database, live: Probe, ready: Probe, routers: Sequence[APIRouter] = ()
) -> FastAPI:
    app = FastAPI(title="Skewlight", docs_url=None, redoc_url=None)
    stored = CollectorRegistry()
    stored.register(StoredMetrics(database))

    def verdict(problems: dict[str, str]) -> Response:
        return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)

    @app.get("/healthz")
    def liveness() -> Response:
        """Fails only if a restart would help: a role has died or is stuck."""
        return verdict(live())

    @app.get("/readyz")
    def readiness() -> Response:
        """Fails while a role is starting, or its last step failed."""
        return verdict(ready())

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(
            generate_latest(REGISTRY) + generate_latest(stored), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    for router in routers:
        app.include_router(router)
    return app


class Server:
    """Serves on a thread. The port is taken at once, so that a clash is reported at the start."""

    def __init__(self, app: FastAPI, address: str):
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, int(port)), family=family, backlog=2048)
        except (OSError, ValueError, OverflowError) as error:
            raise SkewlightError(
                f"Cannot listen on {address} ({error}). Choose another --listen HOST:PORT."
            ) from error
        # Accepted connections inherit it; without it each answer waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="http", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(10)
