"""What happens around every request: the gate, a size limit, browser policies, and errors."""

import base64
import hashlib
import logging
from urllib.parse import urlencode

from fastapi import HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException as RoutingError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skewlight.audit.erasure import Held
from skewlight.audit.reviews import NoSuchRecord
from skewlight.consumer.sources.base import MAX_MESSAGE_BYTES
from skewlight.drawing.environment import STYLESHEET
from skewlight.metrics.definitions import REQUEST_SECONDS
from skewlight.schema.base import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.store.database import DatabaseUnavailable
from skewlight.web.access import PROBES, SIGN_IN, is_link_with_token
from skewlight.web.sign_in import follow_link
from skewlight.web.site import Site

log = logging.getLogger(__name__)

_STYLESHEET_HASH = base64.b64encode(hashlib.sha256(STYLESHEET.encode()).digest()).decode()
_POLICIES = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_STYLESHEET_HASH}'; "
        "img-src 'self' data: blob:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # An erased record must not live on in a browser's cache.
    "Cache-Control": "no-store",
}
_STATUSES = {NoSuchRecord: 404, Held: 409, Unavailable: 503, SkewlightError: 422}
_SIGN_IN_BYTES = 16_384


class Guard:
    def __init__(self, app: ASGIApp, site: Site):
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started, received = Request(scope), False, 0
        clock = self._site.database.clock
        began = clock.monotonic()
        limit = _SIGN_IN_BYTES if scope["path"] == SIGN_IN else MAX_MESSAGE_BYTES

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(413, f"A body may have at most {limit:,} bytes.")
            return message

        async def with_policies(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(_POLICIES)
                if scope["path"] not in PROBES:
                    status = f"{message['status'] // 100}xx"
                    REQUEST_SECONDS.labels(status).observe(clock.monotonic() - began)
            await send(message)

        try:
            gate = self._site.gate
            # A probe takes no thread, since pages that wait for the database may hold them all.
            is_probe = gate.is_open_probe(request)
            request.state.user = None if is_probe else await run_in_threadpool(gate.admit, request)
            if is_link_with_token(request):
                response = await run_in_threadpool(follow_link, self._site, request)
                await response(scope, receive, with_policies)
            else:
                await self._app(scope, limited, with_policies)
        except Exception as error:
            response = explain_error(request, error)
            # A download that broke off is left unfinished, so that the client can tell.
            if not started:
                await response(scope, receive, with_policies)


def explain_error(request: Request, error: Exception) -> Response:
    """A page for a browser that navigates, and JSON for everything else."""
    status, detail = _cause(error)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, getattr(error, "headers", None))
    site: Site = request.app.state.site
    if status == 401:
        wanted = request.scope["path"] + "?" * bool(request.url.query) + request.url.query
        target = f"{SIGN_IN}?{urlencode({'next': wanted if request.method == 'GET' else '/'})}"
        return site.page(request, "sign_in.html", status, target=target, failed=False)
    return site.page(request, "error.html", status, code=status, detail=detail)


def _cause(error: Exception) -> tuple[int, str]:
    if isinstance(error, RoutingError):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        faults = [f"{own['loc'][-1]}: {own['msg']}" for own in error.errors()[:5]]
        return 422, "; ".join(faults).encode(errors="replace").decode()
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    if isinstance(error, DatabaseUnavailable):
        return 503, "The database does not answer."
    # Its message may quote a row.
    log.error("A request failed with %s.", type(error).__name__)
    return 500, f"Skewlight failed with {type(error).__name__}."
