"""Middleware that makes sure that every parameter of a request is either applied or refused.

FastAPI silently ignores unknown parameters, all but the last of repeated parameters, and a body
that a route does not declare. An ignored filter is dangerous: an export that was meant for one
person would then hold everybody's data.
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

from skewlight.schema.errors import SkewlightError
from skewlight.web.access import SIGN_IN_PATH
from skewlight.web.api import inputs

#: The names and values of parameters. A name may occur more than once.
Pairs = list[tuple[str, Any]]

_FILTER_NAMES = {*inputs.Filters.model_fields, "where", "compare"}
#: Parameters that a route accepts without declaring them. A record's page only copies the queue's
#: filters into its links, so that the reviewer can return to the same queue.
_UNDECLARED_PARAMETERS = {"/records/{number}": [*inputs.Order.model_fields, "reviewing"]}


class StrictParameters:
    """Checks the parameters of requests to the routes of `routers`.

    If a route takes no body, parameters that come in a body are moved to the query.
    """

    def __init__(self, app: ASGIApp, routers: Sequence[APIRouter]):
        self._app = app
        self._routes = [
            route
            for router in routers
            for route in router.routes
            # The sign-in route parses its body itself, and its token must stay out of the query.
            if isinstance(route, APIRoute) and route.path != SIGN_IN_PATH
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
        # The body has been read here, so the route must be given it again.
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
    """Return the type of each query parameter, whether declared alone or as a model's field."""
    types: dict[str, Any] = dict.fromkeys(_UNDECLARED_PARAMETERS.get(route.path, ()), str)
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
    distinct_pairs = dict.fromkeys(query)
    single_valued = [
        (name, value) for name, value in distinct_pairs if get_origin(types[name]) is not list
    ]
    _refuse_repeats(single_valued)
    _refuse_blank_filters(route, query)


def _check_json_body(route: APIRoute, body: bytes) -> None:
    try:
        document = json.loads(body, object_pairs_hook=_refuse_repeats)
    except (ValueError, RecursionError):
        return  # FastAPI will report the invalid JSON itself.
    if isinstance(document, dict):
        _refuse_blank_filters(route, list(document.items()))


def _body_as_query(body: bytes, content_type: str) -> Pairs:
    """Read the parameters in a JSON object or a URL-encoded form.

    The text decides which of the two it is, because `curl -d` labels both as a form.
    """
    if content_type.lower().startswith("multipart/"):
        raise HTTPException(415, "Send parameters in the query, as JSON or as a URL-encoded form.")
    try:
        text = body.decode("utf-8-sig").strip()
        if not text.startswith("{"):
            return list(parse_qsl(text, keep_blank_values=True, errors="strict"))
        document = json.loads(text, object_pairs_hook=_refuse_repeats)
        pairs = [
            (name, query_value)
            for name, value in document.items()
            for query_value in _as_query_values(name, value)
        ]
        # This raises for half of a surrogate pair, which JSON can express but a URL cannot.
        urlencode(pairs)
    except (ValueError, RecursionError):
        raise SkewlightError("The body is neither a JSON object nor a form in UTF-8.") from None
    return pairs


def _as_query_values(name: str, value: Any) -> list[str]:
    """Convert a JSON value. A list becomes a repeated parameter, and an empty list a blank one."""
    if not isinstance(value, list):
        return [_as_query_value(name, value)]
    return [_as_query_value(name, element) for element in value] or [""]


def _as_query_value(name: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise SkewlightError(f"{name[:100]!r} is nested. Give each parameter at the top level.")
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _refuse_repeats(pairs: Pairs) -> dict[str, Any]:
    """Raise if a name is repeated. It returns a dictionary, to serve as a hook of `json.loads`."""
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise SkewlightError(f"{name[:100]!r} is given {count} times, but takes one value.")
    return dict(pairs)


def _refuse_blank_filters(route: APIRoute, pairs: Pairs) -> None:
    """Refuse a blank filter in the API, where `id=` usually means that a variable was not set.

    The pages accept blank filters, because their forms send a blank for the choice "Any".
    """
    if not (route.path.startswith("/api/") or route.path == "/report/file"):
        return
    for name, value in pairs:
        if name in _FILTER_NAMES and isinstance(value, str) and not value.strip():
            raise SkewlightError(f"The filter {name!r} is blank. Give it a value, or leave it out.")
