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

from skewlight.audit import accounts, owner
from skewlight.audit.accounts import User
from skewlight.schema import defaults
from skewlight.schema.base import SkewlightError
from skewlight.store.database import Database, Transaction
from skewlight.web.token_file import TokenFile

log = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz", "/metrics")
SIGN_IN, INGEST = "/sign-in", "/events"
_SHORTEST_TOKEN = 16
_NEEDS_TOKEN = (
    "Sign in, or give a token as `Authorization: Bearer TOKEN`. Until a person has an account, "
    "the token is in the file that `skewlight serve` and `skewlight run` name when they start."
)
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


class Gate:
    def __init__(
        self,
        database: Database,
        on_loopback: bool,
        ingest_tokens: Sequence[str] = (),
        trusted_proxies: Sequence[str] = (),
        user_header: str = defaults.USER_HEADER,
        proxy_role: str = defaults.PROXY_ROLE,
    ):
        self._database, self._on_loopback = database, on_loopback
        self._ingest_tokens = [token.encode() for token in ingest_tokens]
        self._user_header, self._proxy_role = user_header, proxy_role
        try:
            self._proxies = [ipaddress.ip_network(own, strict=False) for own in trusted_proxies]
        except ValueError as error:
            raise SkewlightError(f"--trusted-proxy: {error}.") from None
        #: Until a person has an account, the holder of the owner's token is an admin.
        self._admits_owner = on_loopback and not self._proxies
        self._token_file = TokenFile(database)
        #: A browser sends a host's cookies to all its ports, so each database names its own.
        self.cookie = f"skewlight_session_{database.identity()}"

    def check_setup(self, has_pages: bool, takes_events: bool) -> None:
        with self._database.read() as transaction:
            roles = {own["role"] for own in accounts.read(transaction)}
        shortest = min(map(len, self._ingest_tokens), default=_SHORTEST_TOKEN * ("ingest" in roles))
        if takes_events and shortest < _SHORTEST_TOKEN:
            raise SkewlightError(
                f"--source http needs an --ingest-token of {_SHORTEST_TOKEN} or more characters, "
                "or an account with the role ingest."
            )
        if has_pages and not (self._on_loopback or self._proxies or roles - {"ingest"}):
            log.warning("Nobody can sign in yet. Run `skewlight accounts add NAME admin`.")
        if has_pages and self._admits_owner:
            try:
                self._token_file.create_if_missing()
            except OSError as error:
                # Monitoring must go on even so, and accounts still work.
                cause = error.strerror or error
                log.warning("Cannot keep a token in %s: %s.", self._token_file.path, cause)

    def welcome(self, url: str, show_token: bool) -> str:
        """Say where the pages are and how to get in. Logs that are kept must not show the token."""
        with self._database.read() as transaction:
            needs_owner = self._admits_owner and not accounts.has_people(transaction)
            if not needs_owner or owner.is_public(transaction):
                return f"The review pages are at {url}"
        token = self._token_file.read()
        path = self._token_file.path
        if token is None:
            return f"The review pages are at {url} after `skewlight accounts add NAME admin`."
        if show_token:
            return f"The review pages are at {url}/?token={token}\nThe token is kept in {path}"
        return f"The review pages are at {url} and their token is in {path}"

    def sign_in(self, token: str) -> str | None:
        """A new session's secret; None unless the token is a person's or the owner's."""
        return accounts.sign_in(self._database, token) or self.sign_in_owner(token)

    def sign_in_owner(self, token: str) -> str | None:
        with self._database.read() as transaction:
            owner_token = self._owner_token(transaction)
        if owner_token and _matches(token.encode(errors="replace"), owner_token):
            return owner.start_session(self._database, owner_token)
        return None

    def sign_out(self, session: str) -> None:
        accounts.sign_out(self._database, session)
        if owner_token := self._token_file.read():
            owner.end_session(self._database, owner_token, session)

    def _owner_token(self, transaction: Transaction) -> str | None:
        """The owner's token, as long as it counts."""
        if self._admits_owner and not accounts.has_people(transaction):
            return self._token_file.read()
        return None

    def is_open_probe(self, request: Request) -> bool:
        """Whether this is a health check or a scrape, which is admitted without the database."""
        return request.scope["path"] in PROBES and (not self._admits_owner or _is_local(request))

    def admit(self, request: Request) -> User | None:
        """Raises HTTPException. None is for the paths that anyone may ask for."""
        path = request.scope["path"]
        _refuse_other_sites(request)
        user = self._identify(request)
        if path in (*PROBES, SIGN_IN) or is_link_with_token(request):
            return None
        needed = "ingest" if path == INGEST else "viewer"
        if user is None or (needed == "ingest" and not _token(request)):
            raise HTTPException(401, _NEEDS_TOKEN, {"WWW-Authenticate": "Bearer"})
        _require(user, needed)
        return user

    def _identify(self, request: Request) -> User | None:
        token = _token(request)
        if any(hmac.compare_digest(token, own) for own in self._ingest_tokens):
            return User("ingest token", "ingest")
        with self._database.read() as transaction:
            # A proxy may pass on a token of its own, which means nothing here.
            if token and (user := accounts.by_token(transaction, token.decode(errors="replace"))):
                return user
            if name := self._named_by_proxy(request):
                return accounts.by_name(transaction, name) or User(name, self._proxy_role)
            session = None if token else request.cookies.get(self.cookie)
            if session and (user := accounts.by_session(transaction, session)):
                return user
            if not self._admits_owner or accounts.has_people(transaction):
                return None
            is_owner = self._is_owner(transaction, token, session)
        if not _is_local(request):
            raise HTTPException(
                403,
                "Without accounts these pages answer only at localhost, and not through a proxy. "
                "Run `skewlight accounts add NAME admin`, or give --trusted-proxy.",
            )
        return User(accounts.system_user(), "admin") if is_owner else None

    def _is_owner(self, transaction: Transaction, token: bytes, session: str | None) -> bool:
        owner_token = self._token_file.read()
        if token:
            return owner_token is not None and _matches(token, owner_token)
        if session and owner_token and owner.has_session(transaction, owner_token, session):
            return True
        return owner.is_public(transaction)

    def _named_by_proxy(self, request: Request) -> str | None:
        names = request.headers.getlist(self._user_header)
        if len(names) != 1 or not (self._proxies and request.client):
            return None
        peer = ipaddress.ip_address(request.client.host)
        if not any(peer in network for network in self._proxies):
            return None
        return names[0].encode("latin-1").decode(errors="replace").strip()


def is_link_with_token(request: Request) -> bool:
    """Such a request is answered with a sign-in, and reaches no route."""
    is_probe = request.scope["path"] in PROBES
    return request.method == "GET" and "token" in request.query_params and not is_probe


def _matches(given: bytes, expected: str) -> bool:
    return hmac.compare_digest(given, expected.encode())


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
