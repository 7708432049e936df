import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import sqlalchemy as sa

from harness.running import audit_log, event, event_lines
from skewlight import SkewlightError
from skewlight.alerts.targets import Webhook
from skewlight.audit import holds, reviews
from skewlight.audit.erasure import Held, erase
from skewlight.audit.reconciliation import reconcile
from skewlight.audit.retention import Retention
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sampler import Sampling
from skewlight.schema.times import parse_time
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store import queue, tables
from skewlight.store.database import Database
from skewlight.store.status import read_rejects, read_status
from tests.support.clock import ShiftedClock
from tests.support.logs import Log
from tests.support.models import payments

ID = "customer-7-é/x"
SECRETS = [b"customer-7", b"SecretShop", b"Secret Street", b"secret-label", b"Secret note"]


def personal(id=ID):
    return [
        event(id, features={"shop": "SecretShop"}, context={"street": "Secret Street"}),
        event(id, features={"shop": "SecretShop", "age": 1}),
        event(id, features={"shop": "SecretShop"})[:-20],
        json.dumps({"id": id, "label": "secret-label"}, ensure_ascii=False).encode(),
    ]


def left(log):
    stored = log.everything()
    return [secret for secret in SECRETS if secret in stored]


def ids(log):
    return sorted(id for id, _ in audit_log(log.database))


def test_erasure_reaches_every_copy_and_outlasts_a_replay(log):
    others = [event(f"other-{n}") for n in range(300)]
    log.add(
        *others[:150], *personal(), b'{"id": "broken", "merchant_id": "customer"', *others[150:]
    )
    half = {"id": ID, "request": {"instances": [{"shop": "SecretShop"}]}}
    log.feed_bytes(json.dumps(half).encode(), LogFormat(exchanges=True))
    reviews.give_verdict(log.database, log.number(ID), "incorrect", "reviewer", "Secret note")
    assert left(log.seal()) == SECRETS

    counts = erase(log.database, ID, "admin", f"Request of {ID}.")
    assert counts == {"records": 1, "rejects": 2, "labels": 1, "halves": 1}
    assert left(log) == []
    assert log.verify().intact
    result = log.seal().verify()
    assert (result.problems, result.records, result.erased) == ([], 300, 1)
    assert len(list(read_rejects(log.database))) == 1

    log.add(*personal(), "new")
    assert left(log) == []
    assert "new" in ids(log)
    assert not any(erase(log.database, ID, "admin").values())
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
    with log.database.write() as connection:
        claimed = queue.claim(connection, 1, 1, 60)
    for id in "sealed", "explained", "claimed", "pending":
        erase(log.database, id, "admin")
    log.worker._explain(log.catalog.deployed()[0], log.worker._loaded[1], claimed)
    result = log.seal().verify()
    assert (result.problems, result.records, result.erased, ids(log)) == ([], 0, 4, [])
    assert read_status(log.database)[0]["pending"] == 0


def test_alerts_and_their_deliveries_forget_an_erased_example(database, bundle, tmp_path):
    log = Log(database, bundle, tmp_path, rate=0.2, targets=[Webhook("http://127.0.0.1:9/unsent")])
    log.feed(payments(1_000, 1)).feed(payments(1_000, 2).assign(age=-300.0), prefix="person-")
    example = log.pages()[0]["details"]["examples"][-1]
    quoted = f'"{example}"'.encode(), f"'{example}'".encode()
    assert example in str(log.execute(sa.select(tables.deliveries)))
    erase(database, example, "admin")
    assert not any(own in log.everything() for own in quoted)
    log.feed(payments(250, 3).assign(age=-300.0))
    assert not any(own in log.everything() for own in quoted)
    assert log.seal().verify().intact


def sweep(log, seconds):
    retention = Retention(log.database, seconds)
    while retention.step():
        pass
    return log.seal()


def test_retention_erases_what_is_old_and_leaves_its_id_usable(url, bundle, tmp_path, request):
    clock = ShiftedClock()
    log = Log(Database(url, clock=clock), bundle, tmp_path)
    request.addfinalizer(log.database.close)
    log.add(*personal(), b'{"id": "customer-7-unsampled", "label": 0}')
    reviews.give_verdict(log.database, log.number(ID), "unsure", "reviewer", "Secret note")
    # After a day, the unmatched label would expire without any help from retention.
    clock.advance(3_600)
    sweep(log.add("new"), 3_600)
    assert (ids(log), left(log), log.problems()) == (["new"], [], "")
    log.add(personal()[0], "later")
    assert ids(log) == ["later", "new"]
    assert ID in ids(log.add(event(ID, time="2030-01-01")))


def test_a_legal_hold_blocks_erasure_and_retention(log):
    log.add(*personal(), event("june", time="2026-06-01T10:00:00Z"), "free", b'{"id": "junk"')
    june = holds.HoldScope(
        model="payments", since=parse_time("2026-06-01"), until=parse_time("2026-07-01")
    )
    by_id = holds.place(log.database, holds.HoldScope(id=ID), "counsel", "Case 1")
    by_period = holds.place(log.database, june, "counsel", "Case 2")
    for id, hold in (ID, by_id), ("june", by_period):
        with pytest.raises(Held, match=f"Legal hold {hold} "):
            erase(log.database, id, "admin")
    assert ids(sweep(log, 1e-3)) == [ID, "june"]
    holds.release(log.database, by_period, "counsel", "Settled")
    assert ids(sweep(log, 1e-3)) == [ID]
    assert len(list(read_rejects(log.database))) == 2
    holds.release(log.database, by_id, "counsel", "Settled")
    assert (ids(sweep(log, 1e-3)), left(log), log.problems()) == ([], [], "")
    with pytest.raises(SkewlightError, match="no hold"):
        holds.release(log.database, by_id, "counsel", "")


def test_reconciliation_accounts_for_every_flagged_event(log):
    log.add("a", "a", "b", "gone", event("common", 0.01), event("a", 0.8), event("odd"))
    log.add(event("june", time="2026-06-01T10:30:00Z"), b'{"id": "bad", "time": "2026-06-01"}')
    erase(log.database, "gone", "admin")
    log.add("gone", "c")
    (line,) = reconcile(log.database, None, parse_time("2026-02-01"))["models"]
    expected = {"events": 8, "flagged": 7, "recorded": 4, "erased": 1, "repeated": 1}
    assert line.items() >= (expected | {"suppressed": 1, "rejects": 1, "unaccounted": 0}).items()

    log.execute(tables.records.delete().filter_by(event_id="june"))
    june = reconcile(log.database, parse_time("2026-06-01T00:45:00Z"), parse_time("2026-07-01"))
    assert (june["since"], june["balanced"]) == ("2026-06-01T00:00:00Z", False)
    assert june["models"][0].items() >= {"flagged": 1, "unaccounted": 1, "rejects": 1}.items()


def test_erasing_while_everything_runs(log, tmp_path):
    """Erasures race with the consumer, the worker and the sealer, and verdicts with all."""
    lines = event_lines(log.bundle, payments(12_000, 1))
    (tmp_path / "events").write_bytes(b"\n".join(lines))
    plan = Plan([str(tmp_path / "events")], sampling=Sampling(1), keys=tmp_path / "keys")
    gone, random = set(), np.random.default_rng(0)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(Service(log.database, [log.bundle], plan).run)
        while len(gone) < 40:
            assert not running.done() or running.result()
            number = int(random.integers(len(lines)))
            with suppress(SkewlightError):
                reviews.give_verdict(log.database, number, "unsure", "reviewer", "A note")
            with suppress(SkewlightError):
                erase(log.database, f"e{number}", "admin")
                gone.add(f"e{number}")
            time.sleep(0.01)
        assert running.result()
    assert log.seal().problems() == ""
    assert set(ids(log)) == {f"e{number}" for number in range(len(lines))} - gone
    assert reconcile(log.database, None, None)["balanced"]
