"""Running the command line, and waiting for what it does."""

import io
import json
import os
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from skewlight.audit.export import read_records
from skewlight.demo.flights import write_events
from skewlight.store.listings import Selection

ROOT = Path(__file__).parents[1]
FEATURES = {"amount": 30.0, "age": 40, "shop": "west", "speed": 0.1, "noise": 0.0}


def command(*arguments):
    return [sys.executable, "-m", "skewlight", *map(str, arguments)]


def environment(**more):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("SKEWLIGHT_")
    }
    return inherited | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])} | more


def cli(*arguments, cwd, fails=False, env=None, **settings):
    """Run a command in its own process. Returns its output, or its error if it should fail."""
    done = subprocess.run(
        command(*arguments),
        cwd=cwd,
        capture_output=True,
        env=environment(**env or {}),
        timeout=300,
        **settings,
    )
    assert (done.returncode != 0) == fails, done.stderr.decode()
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return (done.stderr if fails else done.stdout).decode()


def cli_json(*arguments, **settings):
    return [json.loads(line) for line in cli(*arguments, "--json", **settings).splitlines()]


def start(*arguments, log):
    with open(log, "ab") as file:
        return subprocess.Popen(
            command(*arguments),
            cwd=log.parent,
            stdout=file,
            stderr=file,
            env=environment(),
            start_new_session=True,
        )


def wait_for(condition, seconds=60):
    """Call `condition` until its result is true, and return that result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def free_port():
    """A port below those that the system gives to clients, so that a server can restart on it."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def event(id="a", prediction=0.9, features=(), **more):
    """An event of the payment model. By default it is a rare one."""
    fields = {"id": id, "time": "2026-01-01T00:00:00Z", "features": FEATURES | dict(features)}
    return json.dumps(fields | {"prediction": prediction} | more).encode()


def event_lines(bundle, rows, prefix="e"):
    file = io.BytesIO()
    times = np.datetime64("2026-01-01T00:00:00") + np.arange(len(rows)) * np.timedelta64(10, "s")
    write_events(file, rows, bundle.predict(rows), times, prefix)
    return file.getvalue().splitlines()


def audit_log(database):
    """The records by identity."""
    records = list(read_records(database, Selection()))
    by_identity = {(record["id"], record["index"]): record for record in records}
    assert len(by_identity) == len(records)
    return by_identity
