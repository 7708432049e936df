"""Turns an exception into an HTTP response: a page for a browser, and JSON for any other client."""

import logging
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from skewlight.audit.erasure import BlockedByHold
from skewlight.audit.ledger_erasure import ErasureUnfinished
from skewlight.audit.prediction_search import NoSuchPrediction
from skewlight.audit.reviews import NoSuchRecord
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.store.database import DatabaseUnavailable
from skewlight.web.access import SIGN_IN_PATH
from skewlight.web.site import Site

log = logging.getLogger(__name__)

#: The first match counts, so the base class comes last.
_STATUS_BY_ERROR = {
    NoSuchPrediction: 404,
    NoSuchRecord: 404,
    BlockedByHold: 409,
    ErasureUnfinished: 503,
    Unavailable: 503,
    SkewlightError: 422,
}
#: One request can have thousands of invalid values, and the message must stay readable.
_MAX_VALIDATION_ERRORS = 5


def error_response(request: Request, error: Exception) -> Response:
    status, detail = _status_and_detail(error)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail}, status, getattr(error, "headers", None))
    site: Site = request.app.state.site
    if status == 401:
        action = f"{SIGN_IN_PATH}?{urlencode({'next': _address_after_sign_in(request)})}"
        return site.render(request, "sign_in.html", status, action=action, failed=False)
    return site.render(request, "error.html", status, code=status, detail=detail)


def _address_after_sign_in(request: Request) -> str:
    # A redirect can repeat only a GET request.
    if request.method != "GET":
        return "/"
    path = request.scope["path"]
    return f"{path}?{request.url.query}" if request.url.query else path


def _status_and_detail(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        problems = error.errors()[:_MAX_VALIDATION_ERRORS]
        detail = "; ".join(f"{problem['loc'][-1]}: {problem['msg']}" for problem in problems)
        # A field's name comes from the client, and may hold characters that UTF-8 cannot encode.
        return 422, detail.encode(errors="replace").decode()
    for error_class, status in _STATUS_BY_ERROR.items():
        if isinstance(error, error_class):
            return status, str(error)
    if isinstance(error, DatabaseUnavailable):
        return 503, "The database does not answer."
    # Only the error's class is reported, because its message may quote personal data.
    log.error("A request failed with %s.", type(error).__name__)
    return 500, f"Skewlight failed with {type(error).__name__}."
