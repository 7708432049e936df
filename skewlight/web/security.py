"""The middleware around every request: access control, a body size limit and security headers."""

import base64
import hashlib

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skewlight.consumer.sources.base import MAX_MESSAGE_BYTES
from skewlight.drawing.environment import STYLESHEET
from skewlight.metrics.definitions import REQUEST_SECONDS
from skewlight.schema.clock import Clock
from skewlight.web.access import PROBE_PATHS, SIGN_IN_PATH, is_link_with_token
from skewlight.web.errors import error_response
from skewlight.web.sign_in import sign_in_by_link
from skewlight.web.site import Site

#: Every page has the stylesheet inline, and the content security policy allows it by this hash.
_STYLESHEET_HASH = base64.b64encode(hashlib.sha256(STYLESHEET.encode()).digest()).decode()
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_STYLESHEET_HASH}'; "
        "img-src 'self' data: blob:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # An erased record must not remain in a browser's cache.
    "Cache-Control": "no-store",
}
#: Anyone may post to the sign-in, so its limit is small.
_MAX_SIGN_IN_BYTES = 16_384


class SecurityMiddleware:
    """Admits or refuses each request, and turns any exception into a response."""

    def __init__(self, app: ASGIApp, site: Site):
        self._app = app
        self._site = site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        is_timed = scope["path"] not in PROBE_PATHS
        sender = _ResponseSender(send, self._site.database.clock, is_timed)
        max_bytes = _MAX_SIGN_IN_BYTES if scope["path"] == SIGN_IN_PATH else MAX_MESSAGE_BYTES
        try:
            await self._authenticate(request)
            if is_link_with_token(request):
                response = await run_in_threadpool(sign_in_by_link, self._site, request)
                await response(scope, receive, sender.send)
            else:
                await self._app(scope, _with_size_limit(receive, max_bytes), sender.send)
        except Exception as error:
            response = error_response(request, error)
            # A download that fails halfway is left unfinished, so that the client notices.
            if not sender.has_started:
                await response(scope, receive, sender.send)

    async def _authenticate(self, request: Request) -> None:
        """Set `request.state.user`, or raise `HTTPException`."""
        access_control = self._site.access_control
        # A probe must not need a thread, because pages that wait for the database may hold all.
        if access_control.is_open_probe(request):
            request.state.user = None
        else:
            request.state.user = await run_in_threadpool(access_control.admit, request)


class _ResponseSender:
    """Sends one response. It adds the security headers, and measures the time until they go out."""

    def __init__(self, send: Send, clock: Clock, is_timed: bool):
        self._send = send
        self._clock = clock
        self._is_timed = is_timed
        self._requested_at = clock.monotonic()
        self.has_started = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.has_started = True
            MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            if self._is_timed:
                status_class = f"{message['status'] // 100}xx"
                seconds = self._clock.monotonic() - self._requested_at
                REQUEST_SECONDS.labels(status_class).observe(seconds)
        await self._send(message)


def _with_size_limit(receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` so that it raises `HTTPException` as soon as the body is too large."""
    received_bytes = 0

    async def receive_within_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise HTTPException(413, f"A body may have at most {max_bytes:,} bytes.")
        return message

    return receive_within_limit
