"""An erasure reaches every copy of an id, also in the files, and leaves the log intact."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest
import sqlalchemy as sa

from harness.running import event, event_lines
from skewlight import SkewlightError
from skewlight.alerts.targets import Webhook
from skewlight.audit import erasure, reviews
from skewlight.audit.erasure import NotFlushed, erase
from skewlight.audit.reconciliation import reconcile
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sampler import Sampling
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store import queue, tables
from skewlight.store.status import read_rejects, read_status
from tests.audit.personal_data import (
    PAYMENT_ID,
    PERSONAL_EVENT,
    PERSONS_ID,
    SECRETS,
    personal_messages,
    problems_with_journal,
    secrets_left,
)
from tests.support.logs import Log
from tests.support.models import payments


def test_erasure_reaches_every_copy_and_outlasts_a_replay(log):
    others = [event(f"other-{number}") for number in range(300)]
    log.add(
        *others[:150],
        *personal_messages(),
        b'{"id": "broken", "merchant_id": "customer"',
        *others[150:],
    )
    half = {"id": PERSONS_ID, "request": {"instances": [{"shop": "SecretShop"}]}}
    log.feed_bytes(json.dumps(half).encode(), LogFormat(exchanges=True))
    reviews.give_verdict(
        log.database, log.number(PERSONS_ID), "incorrect", "reviewer", "Secret note"
    )
    assert secrets_left(log.seal()) == SECRETS

    counts = erase(log.database, PERSONS_ID, "admin", f"Request of {PERSONS_ID}.")
    # The label is not one of the classes, so it is among the rejects.
    assert counts == {"records": 1, "predictions": 1, "rejects": 3, "labels": 0, "halves": 1}
    assert secrets_left(log) == []
    assert log.verify().intact
    result = log.seal().verify()
    assert result.problems == []
    assert result.records == 300
    assert result.erased == 1
    assert len(list(read_rejects(log.database))) == 1

    log.add(*personal_messages(), "new")
    assert secrets_left(log) == []
    assert "new" in log.event_ids()
    assert not any(erase(log.database, PERSONS_ID, "admin").values())
    with pytest.raises(SkewlightError, match="Nothing stored has the id 'typo'"):
        erase(log.database, "typo", "admin")


def test_a_short_id_erases_no_other_message(log):
    log.add(event(7), b'{"id": 7, "x"', b'{"id": 8, "shop_id": 7, "age": 7', b'{"id": 77')
    assert erase(log.database, "7", "admin")["rejects"] == 1
    assert len(list(read_rejects(log.database))) == 2


def test_records_are_erased_at_every_stage(log, tmp_path):
    log.add("sealed").feed_bytes(event("explained"))
    (tmp_path / "events").write_bytes(event("claimed") + b"\n" + event("pending"))
    Service(log.database, [log.bundle], Plan([str(tmp_path / "events")], ["consumer"])).run()
    with log.database.write() as transaction:
        claimed = queue.claim(transaction, 1, 1, 60)
    for event_id in "sealed", "explained", "claimed", "pending":
        erase(log.database, event_id, "admin")
    # A worker that had claimed a record finishes it only after the erasure.
    log.worker._explain(log.catalog.deployed()[0], log.worker._loaded[1], claimed)
    result = log.seal().verify()
    assert result.problems == []
    assert result.records == 0
    assert result.erased == 4
    assert log.event_ids() == []
    assert read_status(log.database)[0]["pending"] == 0


def test_alerts_and_their_deliveries_forget_an_erased_example(database, bundle, tmp_path):
    log = Log(database, bundle, tmp_path, rate=0.2, targets=[Webhook("http://127.0.0.1:9/unsent")])
    log.feed(payments(1_000, 1)).feed(payments(1_000, 2).assign(age=-300.0), prefix="person-")
    example = log.pages()[0]["details"]["examples"][-1]
    quoted = f'"{example}"'.encode(), f"'{example}'".encode()
    assert example in str(log.execute(sa.select(tables.deliveries)))
    erase(database, example, "admin")
    assert not any(spelling in log.everything() for spelling in quoted)
    log.feed(payments(250, 3).assign(age=-300.0))
    assert not any(spelling in log.everything() for spelling in quoted)
    assert log.seal().verify().intact


def test_an_erasure_fails_while_a_reader_keeps_the_values_in_the_file(sqlite_log, monkeypatch):
    log = sqlite_log.add(PERSONAL_EVENT, "other")
    monkeypatch.setattr(erasure, "FLUSH_SECONDS", 0)
    with closing(sqlite3.connect(log.database.url.database)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM records").fetchall()
        with pytest.raises(NotFlushed, match="not complete"):
            erase(log.database, PAYMENT_ID, "admin")
        assert b"Secret Street" in log.everything()
    erase(log.database, PAYMENT_ID, "admin")
    assert b"Secret Street" not in log.everything()
    assert problems_with_journal(log.seal()) == ""


def test_erasing_while_everything_runs(log, tmp_path):
    """Erasures race with the consumer, the worker and the sealer, and verdicts with all."""
    lines = event_lines(log.bundle, payments(12_000, 1))
    (tmp_path / "events").write_bytes(b"\n".join(lines))
    plan = Plan([str(tmp_path / "events")], sampling=Sampling(1), keys=tmp_path / "keys")
    erased_ids = set()
    random = np.random.default_rng(0)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(Service(log.database, [log.bundle], plan).run)
        while len(erased_ids) < 40:
            assert not running.done() or running.result()
            number = int(random.integers(len(lines)))
            with suppress(SkewlightError):
                reviews.give_verdict(log.database, number, "unsure", "reviewer", "A note")
            with suppress(SkewlightError):
                erase(log.database, f"e{number}", "admin")
                erased_ids.add(f"e{number}")
            time.sleep(0.01)
        assert running.result()
    assert log.seal().problems() == ""
    assert set(log.event_ids()) == {f"e{number}" for number in range(len(lines))} - erased_ids
    assert reconcile(log.database, None, None)["balanced"]
