"""The HTTP application of any role. Only the web role has the pages and the API."""

from collections.abc import Callable, Collection
from importlib import metadata

from fastapi import APIRouter, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from starlette.exceptions import HTTPException

from skewlight.consumer.posts import PostSource
from skewlight.metrics.definitions import READY, REGISTRY, ROLE
from skewlight.review import analysis_pages, media, pages, sign_in
from skewlight.review.api import analysis, log, monitoring, records
from skewlight.review.guard import Guard, explain_error
from skewlight.review.ingest import ingest_routes
from skewlight.review.parameters import StrictParameters
from skewlight.review.site import Site
from skewlight.review.stored_metrics import StoredMetrics

#: Each returns what is wrong, by role; nothing if all is well.
Probe = Callable[[], dict[str, str]]
_WEB_ROUTERS = (
    monitoring.router,
    records.router,
    media.router,
    log.router,
    analysis.router,
    pages.router,
    analysis_pages.router,
    sign_in.router,
)


def create_app(
    site: Site, roles: Collection[str], live: Probe, ready: Probe, posts: PostSource | None
) -> FastAPI:
    app = FastAPI(
        title="Skewlight",
        version=metadata.version("skewlight"),
        description="Give your token as `Authorization: Bearer TOKEN`.",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    for kind in HTTPException, RequestValidationError:
        app.add_exception_handler(kind, explain_error)
    app.state.site = site
    # The middleware that is added last runs first.
    app.add_middleware(StrictParameters, routers=_WEB_ROUTERS if "web" in roles else ())
    app.add_middleware(Guard, site=site)
    if "web" in roles:
        for router in _WEB_ROUTERS:
            app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("skewlight.review", "static")]))
    if posts:
        app.include_router(ingest_routes(posts))
    app.include_router(_probes(site, roles, live, ready))
    return app


def _probes(site: Site, roles: Collection[str], live: Probe, ready: Probe) -> APIRouter:
    router, stored = APIRouter(tags=["probes"]), CollectorRegistry()
    # Consumers and workers may be many, and each would repeat every series.
    if "monitor" in roles or "web" in roles:
        stored.register(StoredMetrics(site.database))
    for role in roles:
        ROLE.labels(role).set(1)

    def verdict(problems: dict[str, str]) -> Response:
        return JSONResponse({"ok": not problems, "problems": problems}, 503 if problems else 200)

    @router.get("/healthz")
    def liveness() -> Response:
        """Fails only if a restart would help: a role has died or is stuck."""
        return verdict(live())

    @router.get("/readyz")
    def readiness() -> Response:
        """Fails while a role is starting, or its last step failed."""
        return verdict(ready())

    @router.get("/metrics")
    def metrics() -> Response:
        """In Prometheus's text format."""
        READY.set(not ready())
        return Response(
            generate_latest(REGISTRY) + generate_latest(stored), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    return router
