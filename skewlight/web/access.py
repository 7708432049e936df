"""Authentication and authorisation: who sent a request, and whether that user may do this.

Every path needs at least the role `viewer`, except for the probes and the sign-in. A route that
needs a higher role declares a parameter of the type `Reviewer` or `Admin`.

A new installation has no accounts. While it listens only on a loopback address, the "owner" can
use it as an admin. The owner is whoever can read the token in the private `TokenFile`.
"""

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
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database, Transaction
from skewlight.web.token_file import TokenFile

log = logging.getLogger(__name__)

PROBE_PATHS = ("/healthz", "/readyz", "/metrics")
SIGN_IN_PATH = "/sign-in"
_INGEST_PATH = "/events"
#: A shorter ingest token would be too easy to guess.
_MIN_TOKEN_CHARACTERS = 16
_NEEDS_TOKEN = (
    "Sign in, or give a token as `Authorization: Bearer TOKEN`. Until a person has an account, "
    "the token is in the file that `skewlight serve` and `skewlight run` name when they start."
)
#: A request with one of these headers came through a proxy, so its sender may be anywhere.
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


class AccessControl:
    """Identifies users by a token, a session cookie, or a header that a trusted proxy sets."""

    def __init__(
        self,
        database: Database,
        on_loopback: bool,
        ingest_tokens: Sequence[str] = (),
        trusted_proxies: Sequence[str] = (),
        user_header: str = defaults.USER_HEADER,
        proxy_role: str = defaults.PROXY_ROLE,
    ):
        self._database = database
        self._on_loopback = on_loopback
        self._ingest_tokens = [token.encode() for token in ingest_tokens]
        self._user_header = user_header
        self._proxy_role = proxy_role
        try:
            self._proxies = [
                ipaddress.ip_network(network, strict=False) for network in trusted_proxies
            ]
        except ValueError as error:
            raise SkewlightError(f"--trusted-proxy: {error}.") from None
        #: Whether the owner's token is accepted for as long as no person has an account.
        self._admits_owner = on_loopback and not self._proxies
        self._token_file = TokenFile(database)
        #: A browser sends a host's cookies to every port of that host. The name includes the
        #: database's identity, so that two installations on one host keep separate sessions.
        self.cookie_name = f"skewlight_session_{database.identity()}"

    def check_setup(self, has_pages: bool, takes_events: bool) -> None:
        """Check at start-up that clients will be able to get in, and create the owner's token."""
        with self._database.read() as transaction:
            roles = {account["role"] for account in accounts.read(transaction)}
        if self._ingest_tokens:
            can_ingest = all(len(token) >= _MIN_TOKEN_CHARACTERS for token in self._ingest_tokens)
        else:
            can_ingest = "ingest" in roles
        if takes_events and not can_ingest:
            raise SkewlightError(
                f"--source http needs an --ingest-token of {_MIN_TOKEN_CHARACTERS} or more "
                "characters, or an account with the role ingest."
            )
        if has_pages and not (self._on_loopback or self._proxies or roles - {"ingest"}):
            log.warning("Nobody can sign in yet. Run `skewlight accounts add NAME admin`.")
        if has_pages and self._admits_owner:
            try:
                self._token_file.create_if_missing()
            except OSError as error:
                # This is no reason to stop: monitoring and accounts work without the file.
                cause = error.strerror or error
                log.warning("Cannot keep a token in %s: %s.", self._token_file.path, cause)

    def welcome(self, url: str, show_token: bool) -> str:
        """Return the start-up message that says where the pages are and how to sign in.

        `show_token` must be false if the message goes to a log that is kept.
        """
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
        """Start a session with a person's or the owner's token. Return its secret, or None."""
        return accounts.sign_in(self._database, token) or self.sign_in_owner(token)

    def sign_in_owner(self, token: str) -> str | None:
        """Start a session with the owner's token only. Return its secret, or None."""
        with self._database.read() as transaction:
            owner_token = self._owner_token(transaction)
        if owner_token and _tokens_match(token.encode(errors="replace"), owner_token):
            return owner.start_session(self._database, owner_token)
        return None

    def sign_out(self, session: str) -> None:
        accounts.sign_out(self._database, session)
        if owner_token := self._token_file.read():
            owner.end_session(self._database, owner_token, session)

    def _owner_token(self, transaction: Transaction) -> str | None:
        """Return the owner's token, or None if it is not accepted at present."""
        if self._admits_owner and not accounts.has_people(transaction):
            return self._token_file.read()
        return None

    def is_open_probe(self, request: Request) -> bool:
        """Whether this is a health check or a scrape, which is admitted without the database."""
        return request.scope["path"] in PROBE_PATHS and (
            not self._admits_owner or _is_local(request)
        )

    def admit(self, request: Request) -> User | None:
        """Return the request's user, or None for a path that is open to everyone.

        Raises `HTTPException` with the status 401 or 403 if the request is refused.
        """
        path = request.scope["path"]
        _refuse_other_sites(request)
        user = self._identify(request)
        if path in (*PROBE_PATHS, SIGN_IN_PATH) or is_link_with_token(request):
            return None
        required_role = "ingest" if path == _INGEST_PATH else "viewer"
        # Events must come with a token. A session cookie or a proxy's header is not enough.
        if user is None or (required_role == "ingest" and not _request_token(request)):
            raise HTTPException(401, _NEEDS_TOKEN, {"WWW-Authenticate": "Bearer"})
        _require_role(user, required_role)
        return user

    def _identify(self, request: Request) -> User | None:
        """Try an ingest token, an account's token, a proxy, a session and lastly the owner."""
        token = _request_token(request)
        if any(hmac.compare_digest(token, ingest_token) for ingest_token in self._ingest_tokens):
            return User("ingest token", "ingest")
        with self._database.read() as transaction:
            # An unknown token is not refused yet, because a proxy may pass on a token of its own.
            if token and (user := accounts.by_token(transaction, token.decode(errors="replace"))):
                return user
            if name := self._named_by_proxy(request):
                return accounts.by_name(transaction, name) or User(name, self._proxy_role)
            session = None if token else request.cookies.get(self.cookie_name)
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
        """Whether the request has the owner's token or session. Public data need neither."""
        owner_token = self._token_file.read()
        if token:
            return owner_token is not None and _tokens_match(token, owner_token)
        if session and owner_token and owner.has_session(transaction, owner_token, session):
            return True
        return owner.is_public(transaction)

    def _named_by_proxy(self, request: Request) -> str | None:
        """Return the user name in the request's header, if a trusted proxy sent the request."""
        names = request.headers.getlist(self._user_header)
        if len(names) != 1 or not (self._proxies and request.client):
            return None
        peer = ipaddress.ip_address(request.client.host)
        if not any(peer in network for network in self._proxies):
            return None
        # Starlette decodes headers as Latin-1, but proxies send names in UTF-8.
        return names[0].encode("latin-1").decode(errors="replace").strip()


def is_link_with_token(request: Request) -> bool:
    """Whether the address has `?token=`. Such a request signs in, and does not reach a route."""
    is_probe = request.scope["path"] in PROBE_PATHS
    return request.method == "GET" and "token" in request.query_params and not is_probe


def _tokens_match(presented: bytes, expected: str) -> bool:
    return hmac.compare_digest(presented, expected.encode())


def _request_token(request: Request) -> bytes:
    """Return the request's bearer token or basic-auth password, or empty bytes if it has none.

    Basic authentication is accepted because KServe's logger can send only a password in its URL.
    """
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.encode()
    try:
        return base64.b64decode(credentials.encode()).partition(b":")[2]
    except binascii.Error:
        return b""


def _is_local(request: Request) -> bool:
    """Whether the request is addressed to localhost and did not come through a proxy.

    The Host header is checked because of DNS rebinding: another site can make its own name resolve
    to 127.0.0.1, but the browser then still sends that name.
    """
    try:
        host = urlsplit("//" + request.headers.get("host", "")).hostname or ""
        is_loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
    return is_loopback and not any(name in request.headers for name in _PROXY_HEADERS)


def _refuse_other_sites(request: Request) -> None:
    """Prevent cross-site request forgery. Another site may only link to a page."""
    headers = request.headers
    if fetch_site := headers.get("sec-fetch-site"):
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        allowed = fetch_site in ("same-origin", "none") or is_link
    else:
        # Browsers send Sec-Fetch-Site only over HTTPS and to localhost.
        origin = headers.get("origin")
        server_hosts = (headers.get("host"), headers.get("x-forwarded-host"))
        allowed = origin is None or origin.partition("://")[2] in server_hosts
    if not allowed:
        raise HTTPException(403, "This request came from another site.")


def _require_role(user: User, role: str) -> User:
    if not user.may(role):
        raise HTTPException(403, f"This needs the role {role}, and {user.name} is {user.role}.")
    return user


def _user_with_role(role: str) -> Any:
    """Return a FastAPI dependency that gives the user, and refuses one who lacks the role."""

    async def user(request: Request) -> User:
        return _require_role(request.state.user, role)

    return Depends(user)


Viewer = Annotated[User, _user_with_role("viewer")]
Reviewer = Annotated[User, _user_with_role("reviewer")]
Admin = Annotated[User, _user_with_role("admin")]
