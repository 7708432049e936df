"""Listening for HTTP."""

import ipaddress
import socket
import threading

import uvicorn
from fastapi import FastAPI

from skewlight.schema.base import SkewlightError


class Server:
    """Serves on a thread. The port is taken at once, so that a clash is reported at the start."""

    def __init__(self, address: str):
        host, _, port = address.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._listener = listener = socket.create_server(
                (host, int(port)), family=family, backlog=2048
            )
        except (OSError, ValueError, OverflowError) as error:
            raise SkewlightError(
                f"Cannot listen on {address} ({error}). Choose another --listen HOST:PORT."
            ) from error
        # Accepted connections inherit it; without it each answer waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        self.is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback

    def start(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=5,
            # The gate must see the real peer, whatever its headers claim.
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
        self._thread.join(10)
