"""Separate roles under SIGKILL, freezes and restarts end where an undisturbed run does.

All the while, the ledger is folded and ids are erased by a process that keeps dying.
SKEWLIGHT_TEST_FAULTS sets the number of faults.
"""

import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import sqlalchemy as sa

from harness.running import audit_log, environment, event_lines, start, wait_for
from skewlight.audit.erasure import erase
from skewlight.audit.labels import LabelMatcher
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.audit.sealing.keys import Keys, read_public_keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store import blobs, tables
from skewlight.store.catalog import Catalog
from skewlight.store.ledger.reading import Ledger
from skewlight.store.status import read_status
from tests.support.logs import raw_ledger
from tests.support.models import payments

FAULTS = int(os.environ.get("SKEWLIGHT_TEST_FAULTS", "7"))
ROLES = ["consumer", "consumer", "worker", "worker", "monitor", "monitor"]
_EVENTS_PER_FAULT = 1_000
_PARTITIONS = 6


def all_counts(database, bundle):
    """What the monitor has taken in, and what still waits for it."""
    shape = bundle.reference.distributions.counts.shape
    with database.read() as connection:
        newest = connection.scalar(
            sa.select(tables.totals.c.counts).order_by(tables.totals.c.block.desc()).limit(1)
        )
        waiting = connection.scalars(
            sa.select(tables.cells.c.counts).where(tables.cells.c.block.is_(None))
        ).all()
    return sum(
        (blobs.unpack_counts(blob, blobs.CELL_COUNTS, shape) for blob in waiting),
        blobs.unpack_counts(newest, blobs.TOTAL_COUNTS, shape),
    )


def ledger_rows(database):
    """Every prediction with its label, by id. Serials depend on the order of arrival."""
    tables = Ledger(database).scan(1, with_labels=True)
    rows = [row for table in tables for row in table.drop_columns("serial").to_pylist()]
    return sorted(rows, key=lambda row: row["id"])


def fold_and_erase(url, event_ids, stop):
    """Start the churning process again and again, until it has erased all the ids."""
    seed = 0
    while event_ids and not stop.is_set():
        seed += 1
        arguments = [sys.executable, "-m", "tests.support.ledger_churn", url, str(seed), *event_ids]
        with subprocess.Popen(arguments, env=environment(), stdout=subprocess.PIPE) as process:
            while process.poll() is None and not stop.wait(0.1):
                pass
            process.kill()
            event_ids = event_ids[len(process.stdout.readlines()) :]


def test_nothing_is_lost_or_doubled(database, url, bundle, broker, run, tmp_path, request):
    lines = event_lines(bundle, payments(FAULTS * _EVENTS_PER_FAULT, 1))
    topic = broker.topic(_PARTITIONS)
    lines[5::500] = [b"not an event"] * len(lines[5::500])
    draw = random.Random(0)
    recorded = audit_log(run.feed_bytes(b"\n".join(lines)).database)
    # Whether a record's erasure lowers the count of explanations depends on its timing.
    unsampled = [n for n in range(0, len(lines), 10) if (f"e{n}", 0) not in recorded]
    labels = {n: b'{"id": "e%d", "label": 1, "time": "2026-06-01"}' % n for n in unsampled}
    erased_ids = [f"e{number}" for number in unsampled[::40]]
    stop = threading.Event()
    Catalog(database, [bundle])

    def launch(role):
        options = [
            "--db",
            url,
            "--listen",
            "127.0.0.1:0",
            "--lease",
            "2s",
            "--source",
            broker.url(topic),
        ]
        return start("run", "--role", role, *options, *broker.flags, log=tmp_path / "log")

    def kill(index):
        processes[index].kill()
        processes[index].wait()
        processes[index] = launch(ROLES[index])

    def freeze():
        """Until its group has dropped it; it wakes with a batch that is no longer its own."""
        frozen = processes[draw.randrange(2)]
        frozen.send_signal(signal.SIGSTOP)
        time.sleep(5 if broker.is_mock else 9)
        frozen.send_signal(signal.SIGCONT)

    def restart_broker():
        broker.tell("down")
        time.sleep(1)
        broker.tell("up")

    def restart_database():
        server = request.getfixturevalue("postgres")
        server.crash()
        server.start()

    def progress():
        with suppress(sa.exc.OperationalError):
            status = read_status(database)[0]
            return status["events"] + status["rejected"], status["pending"]
        return 0, 0

    kinds = [lambda first=first: kill(first + draw.randrange(2)) for first in (0, 0, 2, 4)] + [
        freeze
    ]
    kinds += [restart_broker] * broker.is_mock + [restart_database] * (not database.is_sqlite)
    faults = [kind for _ in range(FAULTS) for kind in draw.sample(kinds, len(kinds))][:FAULTS]
    processes = [launch(role) for role in ROLES]
    pool = ThreadPoolExecutor(1)
    churning = pool.submit(fold_and_erase, url, erased_ids, stop)
    try:
        for number, fault in enumerate(faults):
            sent = range(number * _EVENTS_PER_FAULT, (number + 1) * _EVENTS_PER_FAULT)
            # The labels go first, so the last event's arrival shows that they have come too.
            broker.send(topic, [labels[n] for n in sent if n in labels] + [lines[n] for n in sent])
            # Strike while these events are on their way, but only a system that is working.
            wait_for(
                lambda number=number: (
                    progress()[0] > (number - 1) * _EVENTS_PER_FAULT * (number > 0)
                ),
                120,
            )
            time.sleep(draw.random() * 0.1)
            fault()
        wait_for(lambda: progress() == (len(lines), 0), 180)
        churning.result(180)
        assert [process.poll() for process in processes] == [None] * len(ROLES)
    finally:
        stop.set()
        pool.shutdown()
        for process in processes:
            process.kill()
    run.feed_bytes(b"\n".join(labels.values()))
    for event_id in erased_ids:
        erase(run.database, event_id, "admin")
    for either in database, run.database:
        while LabelMatcher(either).step() or LedgerFolder(either).step(final=True):
            pass
    assert ledger_rows(database) == ledger_rows(run.database)
    labelled = sum(row["label"] is not None for row in ledger_rows(database))
    assert labelled == len(labels) - len(erased_ids)
    stored_ids = {id for table in raw_ledger(database) for id in table["id"].to_pylist()}
    assert stored_ids.isdisjoint(erased_ids)
    names = ["events", "rejected", "sampled", "explained"]
    assert [read_status(database)[0][name] for name in names] == [
        read_status(run.database)[0][name] for name in names
    ]
    assert audit_log(database) == audit_log(run.database)
    keys = Keys(database)
    Sealer(database, keys).catch_up()
    sealed = verify(database, read_public_keys(keys.public_file), keys.checkpoint())
    assert (sealed.problems, sealed.records) == ([], len(audit_log(database)))
    assert (all_counts(database, bundle) == all_counts(run.database, bundle)).all()
