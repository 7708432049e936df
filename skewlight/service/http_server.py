"""A process's HTTP server: metrics, health checks, and the pages or intake of its roles."""

import logging

from skewlight.schema import defaults
from skewlight.service.roles import Roles
from skewlight.web.access import AccessControl
from skewlight.web.app import create_app
from skewlight.web.server import Server
from skewlight.web.site import Site, parse_display_names

log = logging.getLogger(__name__)


def start_server(roles: Roles) -> Server:
    plan = roles.plan
    server = Server(plan.listen or defaults.LISTEN_ADDRESS)
    gate = AccessControl(
        roles.database,
        server.is_loopback,
        plan.ingest_tokens,
        plan.trusted_proxies,
        plan.user_header,
        plan.proxy_role,
    )
    site = Site(roles.database, roles.keys, gate, parse_display_names(plan.display_names))
    has_pages = "web" in plan.roles
    gate.check_setup(has_pages, takes_events=roles.posts is not None)
    server.start(create_app(site, plan.roles, roles.dead, roles.unready, roles.posts))
    if has_pages:
        log.info("%s", gate.welcome(server.url, plan.show_token))
    else:
        log.info("Serving %s/metrics", server.url)
    return server
