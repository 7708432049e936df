"""Trading an account's token for a session cookie, and back."""

import re
from urllib.parse import parse_qs

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from skewlight.audit import accounts
from skewlight.review.access import COOKIE, SIGN_IN
from skewlight.review.site import TheSite

router = APIRouter(include_in_schema=False)
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


@router.get(SIGN_IN)
def form(site: TheSite, request: Request) -> Response:
    return site.page(request, "sign_in.html", 401, target=SIGN_IN, failed=False)


@router.post(SIGN_IN)
async def sign_in(site: TheSite, request: Request, next: str = "/") -> Response:
    token = parse_qs((await request.body()).decode("latin-1")).get("token", [""])[0].strip()
    session = await run_in_threadpool(accounts.sign_in, site.database, token)
    if session is None:
        return site.page(request, "sign_in.html", 401, target=f"?{request.url.query}", failed=True)
    response = RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303)
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, session, accounts.SESSION_SECONDS, httponly=True, secure=secure)
    return response


@router.post("/sign-out")
def sign_out(site: TheSite, request: Request) -> Response:
    accounts.sign_out(site.database, request.cookies.get(COOKIE, ""))
    response = RedirectResponse("/", 303)
    response.delete_cookie(COOKIE)
    return response
