"""The HTTP application of any role. Only the web role has the pages and the API."""

from collections.abc import Collection
from importlib import metadata

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from skewlight.consumer.sources.http import PostSource
from skewlight.web import analysis_pages, media, pages, sign_in
from skewlight.web.api import analysis, log, monitoring, records
from skewlight.web.guard import Guard, explain_error
from skewlight.web.ingest import ingest_routes
from skewlight.web.parameters import StrictParameters
from skewlight.web.probes import Probe, probe_routes
from skewlight.web.site import Site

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
    app.mount("/static", StaticFiles(packages=[("skewlight.web", "static")]))
    if posts:
        app.include_router(ingest_routes(posts))
    app.include_router(probe_routes(site.database, roles, live, ready))
    return app
