"""Every parameter of a request is either applied or refused.

A filter that is dropped widens an answer: an export for one person would hold everybody's data.
FastAPI by itself drops unknown parameters, all but the last of repeated ones, and a body that a
route does not declare.
"""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, get_origin
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, HTTPException, Request
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skewlight.schema.base import SkewlightError
from skewlight.web.access import SIGN_IN
from skewlight.web.api import shapes

Pairs = list[tuple[str, Any]]

_FILTERS = {*shapes.Filters.model_fields, "where", "compare"}
#: A record's page hands these on to its links, without declaring them.
_HANDED_ON = {"/records/{number}": [*shapes.Order.model_fields, "reviewing"]}


class StrictParameters:
    """Checks requests to the routers' routes, and moves parameters from a body to the query."""

    def __init__(self, app: ASGIApp, routers: Sequence[APIRouter]):
        self._app = app
        self._routes = [
            route
            for router in routers
            for route in router.routes
            # The sign-in reads its own form.
            if isinstance(route, APIRoute) and route.path != SIGN_IN
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._route_of(scope) if scope["type"] == "http" else None
        if route is None:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        body = await request.body()
        query: Pairs = list(request.query_params.multi_items())
        if route.body_field:
            _check_json_body(route, body)
        elif body.strip():
            query += _body_as_query(body, request.headers.get("content-type", ""))
            scope = {**scope, "query_string": urlencode(query).encode()}
        _check_query(route, query)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    def _route_of(self, scope: Scope) -> APIRoute | None:
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        for route in self._routes:
            if method in (route.methods or ()) and route.path_regex.match(scope["path"]):
                return route
        return None


def _query_types(route: APIRoute) -> dict[str, Any]:
    """The type of each query parameter, whether it is declared alone or as a model's field."""
    types: dict[str, Any] = dict.fromkeys(_HANDED_ON.get(route.path, ()), str)
    for parameter in route.dependant.query_params:
        annotation = parameter.field_info.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            types |= {name: field.annotation for name, field in annotation.model_fields.items()}
        else:
            types[parameter.alias] = annotation
    return types


def _check_query(route: APIRoute, query: Pairs) -> None:
    types = _query_types(route)
    for name, _ in query:
        if name in types:
            continue
        if route.body_field:
            advice = "It takes its parameters as a JSON body."
        else:
            advice = f"It takes {', '.join(types) or 'none'}."
        raise SkewlightError(f"{route.path} has no query parameter {name[:100]!r}. {advice}")
    # The same value twice, as in both the query and a form, is no conflict.
    distinct = dict.fromkeys(query)
    _refuse_repeats([pair for pair in distinct if get_origin(types[pair[0]]) is not list])
    _refuse_blank_filters(route, query)


def _check_json_body(route: APIRoute, body: bytes) -> None:
    try:
        document = json.loads(body, object_pairs_hook=_refuse_repeats)
    except (ValueError, RecursionError):
        return  # FastAPI says what is wrong with it.
    if isinstance(document, dict):
        _refuse_blank_filters(route, list(document.items()))


def _body_as_query(body: bytes, content_type: str) -> Pairs:
    """Read a JSON object or a form. The content tells which, as `curl -d` calls both a form."""
    if content_type.lower().startswith("multipart/"):
        raise HTTPException(415, "Send parameters in the query, as JSON or as a URL-encoded form.")
    try:
        text = body.decode("utf-8-sig").strip()
        if not text.startswith("{"):
            return list(parse_qsl(text, keep_blank_values=True, errors="strict"))
        document = json.loads(text, object_pairs_hook=_refuse_repeats)
        pairs = [
            (name, _as_query_value(name, element))
            for name, value in document.items()
            for element in (value or [None] if isinstance(value, list) else [value])
        ]
        # JSON can spell half of a surrogate pair, which no address can hold.
        urlencode(pairs)
    except (ValueError, RecursionError):
        raise SkewlightError("The body is neither a JSON object nor a form in UTF-8.") from None
    return pairs


def _as_query_value(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise SkewlightError(f"{name[:100]!r} is nested. Give each parameter at the top level.")
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _refuse_repeats(pairs: Pairs) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise SkewlightError(f"{name[:100]!r} is given {count} times, but takes one value.")
    return dict(pairs)


def _refuse_blank_filters(route: APIRoute, pairs: Pairs) -> None:
    """In a program, `id=` is a variable that was not set. On a page it is the choice "Any"."""
    if not (route.path.startswith("/api/") or route.path == "/report/file"):
        return
    for name, value in pairs:
        if name in _FILTERS and isinstance(value, str) and not value.strip():
            raise SkewlightError(f"The filter {name!r} is blank. Give it a value, or leave it out.")
