"""The web role on a thread, as `skewlight serve` runs it."""

import threading
from contextlib import contextmanager, suppress

import requests

from harness.running import free_port, wait_for
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.web.token_file import TokenFile

#: The links that sign the owner in to the servers that are running.
_LINKS = {}


class Client(requests.Session):
    def __init__(self, url, token=None):
        super().__init__()
        self.url = url
        self.trust_env = False
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, path, **settings):
        return super().request(method, self.url + path, timeout=60, **settings)

    def json(self, method, path, **settings):
        answer = self.request(method, path, **settings)
        assert answer.ok, answer.text
        return answer.json()


@contextmanager
def serving(database, bundles=(), host="127.0.0.1", **plan):
    """Yields a client that has the owner's token, where there is one."""
    port = free_port()
    plan = {"roles": ["web"], "self_reliant": True, "listen": f"{host}:{port}"} | plan
    service = Service(database, bundles, Plan(**plan))
    client = Client(f"http://127.0.0.1:{port}")
    thread = threading.Thread(target=service.run)
    thread.start()

    def is_ready():
        assert thread.is_alive()
        with suppress(requests.ConnectionError):
            return client.get("/readyz").ok

    try:
        wait_for(is_ready)
        if token := TokenFile(database).read():
            client.headers["Authorization"] = f"Bearer {token}"
            _LINKS[port] = f"{client.url}/?token={token}"
        yield client
    finally:
        _LINKS.pop(port, None)
        client.close()
        service.stop.set()
        thread.join()


@contextmanager
def tab(browser, signed_in=True, **settings):
    """A page on which any script error or refusal by the browser fails the test."""
    with browser.new_context(viewport={"width": 1320, "height": 900}, **settings) as context:
        for link in _LINKS.values() if signed_in else ():
            context.request.get(link, max_redirects=0)
        page = context.new_page()
        faults = []
        page.set_default_timeout(20_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        yield page
        assert not faults
