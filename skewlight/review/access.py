"""Who is asking, and whether they may. Every path needs rights unless it is listed here."""

import base64
import binascii
import hmac
import ipaddress
import logging
from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request

from skewlight.audit import accounts
from skewlight.audit.accounts import User
from skewlight.audit.database import Database
from skewlight.schema.base import SkewlightError

log = logging.getLogger(__name__)

COOKIE = "skewlight_session"
PROBES = ("/healthz", "/readyz", "/metrics")
SIGN_IN, INGEST = "/sign-in", "/events"
_SHORTEST_TOKEN = 16
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


class Gate:
    def __init__(
        self,
        database: Database,
        on_loopback: bool,
        ingest_tokens: Sequence[str] = (),
        trusted_proxies: Sequence[str] = (),
        user_header: str = "X-Forwarded-User",
        proxy_role: str = "viewer",
    ):
        self._database, self._on_loopback = database, on_loopback
        self._ingest_tokens = [token.encode() for token in ingest_tokens]
        self._user_header, self._proxy_role = user_header, proxy_role
        try:
            self._proxies = [ipaddress.ip_network(own, strict=False) for own in trusted_proxies]
        except ValueError as error:
            raise SkewlightError(f"--trusted-proxy: {error}.") from None
        #: Until there are accounts, whoever is at this machine needs no sign-in.
        self._local_user = on_loopback and not self._proxies

    def check_setup(self, has_pages: bool, takes_events: bool) -> None:
        with self._database.read() as connection:
            roles = {own["role"] for own in accounts.read(connection)}
        shortest = min(map(len, self._ingest_tokens), default=_SHORTEST_TOKEN * ("ingest" in roles))
        if takes_events and shortest < _SHORTEST_TOKEN:
            raise SkewlightError(
                f"--source http needs an --ingest-token of {_SHORTEST_TOKEN} or more characters, "
                "or an account with the role ingest."
            )
        if has_pages and not (self._on_loopback or self._proxies or roles - {"ingest"}):
            log.warning("Nobody can sign in yet. Run `skewlight accounts add NAME admin`.")

    def admit(self, request: Request) -> User | None:
        """Raises HTTPException. None is for the paths that anyone may ask for."""
        path = request.scope["path"]
        # These must answer while the database is away.
        if path in PROBES and (not self._local_user or _is_local(request)):
            return None
        _refuse_other_sites(request)
        user = self._identify(request)
        if path in (*PROBES, SIGN_IN):
            return None
        needed = "ingest" if path == INGEST else "viewer"
        if user is None or (needed == "ingest" and not _token(request)):
            raise HTTPException(401, "Sign in, or give a token.", {"WWW-Authenticate": "Bearer"})
        _require(user, needed)
        return user

    def _identify(self, request: Request) -> User | None:
        token = _token(request)
        if any(hmac.compare_digest(token, own) for own in self._ingest_tokens):
            return User("ingest token", "ingest")
        with self._database.read() as connection:
            # A proxy may pass on a token of its own, which means nothing here.
            if token and (user := accounts.by_token(connection, token.decode(errors="replace"))):
                return user
            if name := self._named_by_proxy(request):
                return accounts.by_name(connection, name) or User(name, self._proxy_role)
            if token:
                return None
            session = request.cookies.get(COOKIE)
            if session and (user := accounts.by_session(connection, session)):
                return user
            if not self._local_user or accounts.has_people(connection):
                return None
        if not _is_local(request):
            raise HTTPException(
                403,
                "Without accounts these pages answer only at localhost, and not through a proxy. "
                "Run `skewlight accounts add NAME admin`, or give --trusted-proxy.",
            )
        return User(accounts.system_user(), "admin")

    def _named_by_proxy(self, request: Request) -> str | None:
        names = request.headers.getlist(self._user_header)
        if len(names) != 1 or not (self._proxies and request.client):
            return None
        peer = ipaddress.ip_address(request.client.host)
        if not any(peer in network for network in self._proxies):
            return None
        return names[0].encode("latin-1").decode(errors="replace").strip()


def _token(request: Request) -> bytes:
    """A bearer token; or the password of a URL, which is all that KServe's logger can send."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode()
    try:
        return base64.b64decode(credentials.encode()).partition(b":")[2]
    except binascii.Error:
        return b""


def _is_local(request: Request) -> bool:
    """Another site can point its own name at 127.0.0.1, but the Host header then gives it away."""
    try:
        host = urlsplit("//" + request.headers.get("host", "")).hostname or ""
        local = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
    return local and not any(name in request.headers for name in _PROXY_HEADERS)


def _refuse_other_sites(request: Request) -> None:
    """They may link to a page, which changes nothing, and that is all."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        allowed = site in ("same-origin", "none") or is_link
    else:
        origin, own = headers.get("origin"), (headers.get("host"), headers.get("x-forwarded-host"))
        allowed = origin is None or origin.partition("://")[2] in own
    if not allowed:
        raise HTTPException(403, "This request came from another site.")


def _require(user: User, role: str) -> User:
    if not user.may(role):
        raise HTTPException(403, f"This needs the role {role}, and {user.name} is {user.role}.")
    return user


def _as(role: str) -> Any:
    async def user(request: Request) -> User:
        return _require(request.state.user, role)

    return Depends(user)


Reviewer = Annotated[User, _as("reviewer")]
Admin = Annotated[User, _as("admin")]
