"""Runs the HTTP application with uvicorn, on a thread beside the process's other roles."""

import ipaddress
import socket
import threading

import uvicorn
from fastapi import FastAPI

from skewlight.schema.errors import SkewlightError


class Server:
    """An HTTP server at `HOST:PORT`.

    The constructor binds the port, so that a port in use is reported before any role starts.
    """

    def __init__(self, address: str):
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, int(port)), family=family, backlog=2048)
        except (OSError, ValueError, OverflowError) as error:
            raise SkewlightError(
                f"Cannot listen on {address} ({error}). Choose another --listen HOST:PORT."
            ) from error
        # Accepted connections inherit this option. Without it a response waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._listener = listener
        bound_host, bound_port = listener.getsockname()[:2]
        url_host = f"[{host}]" if family == socket.AF_INET6 else host
        self.url = f"http://{url_host}:{bound_port}"
        self.is_loopback = ipaddress.ip_address(bound_host).is_loopback

    def start(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=5,
            # Access control must see the real peer's address, whatever the headers claim.
            proxy_headers=False,
            ws="none",
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._listener],), name="http", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(timeout=10)
