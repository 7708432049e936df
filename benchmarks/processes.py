"""Running Skewlight's commands as processes of their own."""

import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import requests

from harness.running import command, environment, free_port, wait_for
from harness.web import Client
from skewlight.store.database import Database
from skewlight.web.token_file import TokenFile


@contextmanager
def background_command(*arguments, **settings):
    """Start `skewlight` with these arguments, and kill it at the end of the block."""
    with subprocess.Popen(
        command(*arguments),
        env=environment(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **settings,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def web_server(database_url, *arguments, **settings):
    """Start `skewlight serve`, and yield a signed-in client once the model is loaded."""
    address = f"127.0.0.1:{free_port()}"
    with closing(Database(database_url)) as database:
        token_file = TokenFile(database)
    with (
        background_command(
            "serve", "--listen", address, "--db", database_url, *arguments, **settings
        ),
        Client(f"http://{address}") as client,
    ):

        def can_explain():
            with suppress(requests.ConnectionError, requests.Timeout):
                client.headers["Authorization"] = f"Bearer {token_file.read()}"
                return client.post("/api/explain", json={"record": 1}).ok

        wait_for(can_explain, 300)
        yield client


def megabytes(status_text, field):
    """Read one of the memory fields in the text of /proc/PID/status."""
    return int(status_text.split(f"{field}:")[1].split()[0]) // 1024


def resident_megabytes(process):
    return megabytes(Path(f"/proc/{process.pid}/status").read_text(), "VmRSS")
