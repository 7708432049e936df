"""The server's routes, for tests that try every one of them."""

import re

from skewlight.web.app import WEB_ROUTERS

#: The method and the path of each route of the API and the pages. Every path parameter is 1.
ROUTES = sorted(
    (method, re.sub(r"{\w+}", "1", route.path))
    for router in WEB_ROUTERS
    for route in router.routes
    for method in route.methods
)
#: Requests that none of those routers serves. They must be protected too.
UNLISTED_ROUTES = [("GET", "/static/app.js"), ("GET", "/api/openapi.json"), ("GET", "/nowhere")]
ADMIN_PATHS = {"/api/fairness", "/fairness", "/api/erasures", "/api/holds", "/api/holds/1/release"}
#: With these headers, the server answers an error with a page instead of JSON.
AS_BROWSER = {"Accept": "text/html"}
