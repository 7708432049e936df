"""Builds a process's FastAPI application from the middleware and the routes of its roles."""

from collections.abc import Collection
from importlib import metadata

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from skewlight.consumer.sources.http import PostSource
from skewlight.web import media, sign_in
from skewlight.web.api import (
    analysis,
    challenger,
    decisions,
    fairness,
    impact,
    log,
    monitoring,
    quality,
    reasons,
    records,
    validation,
)
from skewlight.web.errors import error_response
from skewlight.web.ingest import ingest_routes
from skewlight.web.pages import administration as administration_pages
from skewlight.web.pages import analysis as analysis_pages
from skewlight.web.pages import challenger as challenger_pages
from skewlight.web.pages import decisions as decision_pages
from skewlight.web.pages import fairness as fairness_pages
from skewlight.web.pages import monitoring as monitoring_pages
from skewlight.web.pages import quality as quality_pages
from skewlight.web.pages import reasons as reason_pages
from skewlight.web.pages import review as review_pages
from skewlight.web.parameters import StrictParameters
from skewlight.web.probes import Probe, probe_routes
from skewlight.web.security import SecurityMiddleware
from skewlight.web.site import Site

#: The API and the pages. Only a process with the web role serves them.
WEB_ROUTERS = (
    monitoring.router,
    quality.router,
    impact.router,
    challenger.router,
    challenger_pages.router,
    records.router,
    decisions.router,
    reasons.router,
    media.router,
    log.router,
    validation.router,
    analysis.router,
    monitoring_pages.router,
    quality_pages.router,
    review_pages.router,
    decision_pages.router,
    reason_pages.router,
    administration_pages.router,
    analysis_pages.router,
    fairness.router,
    fairness_pages.router,
    sign_in.router,
)


def create_app(
    site: Site, roles: Collection[str], live: Probe, ready: Probe, posts: PostSource | None
) -> FastAPI:
    """Return the application. Every role serves the probes, which call `live` and `ready`.

    If `posts` is given, the application also accepts events at `/events` and hands them to it.
    """
    app = FastAPI(
        title="Skewlight",
        version=metadata.version("skewlight"),
        description="Give your token as `Authorization: Bearer TOKEN`.",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.add_exception_handler(HTTPException, error_response)
    app.add_exception_handler(RequestValidationError, error_response)
    app.state.site = site
    routers = WEB_ROUTERS if "web" in roles else ()
    # The middleware that is added last runs first, so access is checked before the parameters.
    app.add_middleware(StrictParameters, routers=routers)
    app.add_middleware(SecurityMiddleware, site=site)
    for router in routers:
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("skewlight.web", "static")]))
    if posts:
        app.include_router(ingest_routes(posts))
    app.include_router(probe_routes(site.database, roles, live, ready))
    return app
