"""Signing in, which exchanges a token for a session cookie, and signing out."""

import re
from urllib.parse import parse_qs, quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from skewlight.audit import accounts
from skewlight.web.access import SIGN_IN_PATH
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)

#: A path on this server. A browser would read `//host` or `/\host` as another site.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get(SIGN_IN_PATH)
def sign_in_form(site: CurrentSite, request: Request) -> Response:
    return site.render(request, "sign_in.html", 401, action=SIGN_IN_PATH, failed=False)


@router.post(SIGN_IN_PATH)
async def sign_in(site: CurrentSite, request: Request, next: str = "/") -> Response:
    fields = parse_qs((await request.body()).decode("latin-1"))
    token = fields.get("token", [""])[0].strip()
    session = await run_in_threadpool(site.access_control.sign_in, token)
    return _finish_sign_in(site, request, session, next)


def sign_in_by_link(site: Site, request: Request) -> Response:
    """Sign in with the link that is printed at start-up, and redirect to it without its token.

    Only the owner's token is accepted. An account's token must never be part of an address,
    because proxies log addresses.
    """
    session = site.access_control.sign_in_owner(request.query_params["token"])
    parameters = request.query_params.multi_items()
    other_parameters = [(name, value) for name, value in parameters if name != "token"]
    address = quote(request.scope["path"])
    if other_parameters:
        address += f"?{urlencode(other_parameters)}"
    return _finish_sign_in(site, request, session, address)


def _finish_sign_in(site: Site, request: Request, session: str | None, address: str) -> Response:
    """Set the cookie and redirect to `address`. Without a session, show the form again."""
    if session is None:
        action = f"{SIGN_IN_PATH}?{urlencode({'next': address})}"
        return site.render(request, "sign_in.html", 401, action=action, failed=True)
    response = RedirectResponse(address if _LOCAL_PATH.fullmatch(address) else "/", 303)
    # Behind a proxy the request arrives as plain HTTP, but its origin shows the browser's scheme.
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        site.access_control.cookie_name,
        session,
        accounts.SESSION_SECONDS,
        httponly=True,
        secure=secure,
    )
    return response


@router.post("/sign-out")
def sign_out(site: CurrentSite, request: Request) -> Response:
    site.access_control.sign_out(request.cookies.get(site.access_control.cookie_name, ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(site.access_control.cookie_name)
    return response
