"""Real servers on loopback. Where one is not installed its tests skip, unless CI is set."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import psycopg
import pytest

from harness.running import free_port, wait_for


def program(*names):
    """The path of the first of these programs that is installed."""
    paths = [shutil.which(name) or shutil.which(name, path="/usr/sbin") for name in names]
    paths += sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{names[0]}"))
    if not any(paths):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return Path(next(filter(None, paths)))


class Postgres:
    def __init__(self):
        self._bin = program("pg_ctl").parent
        self._port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="skewlight-postgres-"))
        # It refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-A", "trust", "-U", "test", "-E", "UTF8", "--no-locale", "--no-sync")
        self.start()

    def _run(self, name, *arguments):
        command = [self._bin / name, "-D", self._folder / "data", *arguments]
        subprocess.run(
            command, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._folder}"
        self._run("pg_ctl", "start", "-w", "-o", options, "-l", self._folder / "log")

    def crash(self):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self):
        server = f"postgresql://test@127.0.0.1:{self._port}"
        name = f"test_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)


@contextmanager
def pgbouncer(url):
    """PgBouncer in transaction mode in front of a database. Yields the URL to use instead.

    It takes its server connections in turn, so that whatever relies on a session soon fails.
    """
    server = urlsplit(url)
    port = free_port()
    settings = f"""
[databases]
* = host=127.0.0.1 port={server.port} user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
"""

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file:
        print(settings, file=file, flush=True)
        # It refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(file.name, user)
        with subprocess.Popen([program("pgbouncer"), "-q", file.name], user=user) as process:
            try:
                wait_for(listens)
                yield f"postgresql://test@127.0.0.1:{port}{server.path}"
            finally:
                process.kill()


class Minio:
    """An S3 server. While it is open, the environment points every S3 client at it."""

    def __init__(self):
        self._port = free_port()
        self._command = [program("minio"), "server", "--quiet"]
        self._folder = Path(tempfile.mkdtemp(prefix="skewlight-minio-"))
        self._environment = pytest.MonkeyPatch()
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test-user",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MINIO_ROOT_USER": "test-user",
            "MINIO_ROOT_PASSWORD": "test-secret",
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        for name, value in settings.items():
            self._environment.setenv(name, value)
        self.start()

    def start(self):
        command = [*self._command, "--address", f"127.0.0.1:{self._port}", self._folder]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)

        def is_ready():
            with suppress(OSError):
                return urlopen(f"http://127.0.0.1:{self._port}/minio/health/cluster").status == 200

        wait_for(is_ready)

    def crash(self):
        self._process.kill()
        self._process.wait()

    def new_bucket(self):
        """The URL of an empty bucket."""
        from pyarrow.fs import S3FileSystem

        name = f"test-{uuid.uuid4().hex[:8]}"
        endpoint = os.environ["AWS_ENDPOINT_URL"]
        store = S3FileSystem(
            endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
        )
        store.create_dir(name)
        return f"s3://{name}"

    def close(self):
        self.crash()
        self._environment.undo()
        shutil.rmtree(self._folder)


@contextmanager
def http_server(answer):
    """`answer` takes a path and a body, and returns a status and a body. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(
                self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
            )
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
