"""Trading a token for a session cookie, and back."""

import re
from urllib.parse import parse_qs, quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from skewlight.audit import accounts
from skewlight.web.access import SIGN_IN
from skewlight.web.site import Site, TheSite

router = APIRouter(include_in_schema=False)
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get(SIGN_IN)
def form(site: TheSite, request: Request) -> Response:
    return site.page(request, "sign_in.html", 401, target=SIGN_IN, failed=False)


@router.post(SIGN_IN)
async def sign_in(site: TheSite, request: Request, next: str = "/") -> Response:
    token = parse_qs((await request.body()).decode("latin-1")).get("token", [""])[0].strip()
    session = await run_in_threadpool(site.gate.sign_in, token)
    return _enter(site, request, session, next)


def follow_link(site: Site, request: Request) -> Response:
    """Sign in with the link that was printed at the start, and take the token off the address.

    An account's token is not taken this way, because proxies log addresses.
    """
    session = site.gate.sign_in_owner(request.query_params["token"])
    others = [pair for pair in request.query_params.multi_items() if pair[0] != "token"]
    address = quote(request.scope["path"]) + (f"?{urlencode(others)}" if others else "")
    return _enter(site, request, session, address)


def _enter(site: Site, request: Request, session: str | None, address: str) -> Response:
    if session is None:
        target = f"{SIGN_IN}?{urlencode({'next': address})}"
        return site.page(request, "sign_in.html", 401, target=target, failed=True)
    response = RedirectResponse(address if _OWN_PATH.fullmatch(address) else "/", 303)
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        site.gate.cookie, session, accounts.SESSION_SECONDS, httponly=True, secure=secure
    )
    return response


@router.post("/sign-out")
def sign_out(site: TheSite, request: Request) -> Response:
    site.gate.sign_out(request.cookies.get(site.gate.cookie, ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(site.gate.cookie)
    return response
