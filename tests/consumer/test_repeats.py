"""Every prediction goes to the ledger once, and a repeat changes nothing."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import skewlight
from harness.pipeline import Pipeline
from harness.running import FEATURES, event, event_lines
from skewlight.audit.erasure import erase
from skewlight.audit.export import read_records
from skewlight.audit.labels import LabelMatcher
from skewlight.audit.reconciliation import reconcile
from skewlight.consumer.formats.translator import LogFormat
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store import queue
from skewlight.store.catalog import enrol, set_stage
from skewlight.store.database import Database
from skewlight.store.ledger import hash_sets, location
from skewlight.store.ledger.reading import Ledger
from skewlight.store.listings import Selection
from tests.consumer.feeding import (
    Feeder,
    counters,
    fold,
    ledger_rows,
    reasons_by_position,
    stored_counts,
    stored_records,
)
from tests.support import models

DAY = 86_400
START = 1_767_225_600


@pytest.fixture
def sqlite(tmp_path, clock):
    with closing(Database(f"sqlite:///{tmp_path}/db", clock=clock)) as database:
        yield database


@pytest.fixture
def read_parts(monkeypatch):
    """The parts that have been read so far."""
    parts = []
    read = Ledger.read

    def noting(ledger, part, columns=None):
        parts.append(part)
        return read(ledger, part, columns)

    monkeypatch.setattr(Ledger, "read", noting)
    return parts


def everything(database):
    return (
        counters(database, "events", "sampled", "rejected", "last_event"),
        stored_counts(database),
        stored_records(database),
        ledger_rows(database),
    )


def respelled(line):
    """The same event, as another producer would write it."""
    fields = json.loads(line)
    fields["features"] = dict(reversed(fields["features"].items()))
    return json.dumps(fields, indent=1).encode()


def test_a_repeat_changes_nothing(database, clock, bundle):
    lines = event_lines(bundle, models.payments(600, 1))
    feeder = Feeder(database, [bundle]).feed(lines + lines[:50], lines[100:200])
    before = everything(database)
    assert [row["id"] for row in before[-1]] == [f"e{number}" for number in range(600)]
    clock.advance(60)
    feeder.feed(lines)
    fold(database)
    feeder.feed(lines[::-1])
    Feeder(database, [bundle], "other").feed(list(map(respelled, lines)))
    assert everything(database) == before
    assert counters(database, "repeated") == [150 + 3 * 600]
    assert reconcile(database, None, None)["balanced"]


def test_any_mix_of_repeats_agrees_with_a_dictionary(sqlite, clock, bundle, monkeypatch):
    """Runs of hashes are so short here that they move to files and are forgotten."""
    monkeypatch.setattr(hash_sets, "FULL_RUN", 16)
    monkeypatch.setattr(hash_sets, "_MOST_IDLE_SEARCHES", 1)
    generator = random.Random(0)
    feeders = [Feeder(sqlite, [bundle], name) for name in "ab"]
    content_by_identity = {}
    seen_contents = set()
    expected = Counter()
    for step in range(90):
        clock.advance(1)
        lines = []
        set_aside = set()
        for _ in range(generator.choice([1, 5, 30])):
            name = str(generator.randrange(12)), generator.randrange(2)
            day = generator.choice([step // 10, step // 10, generator.randrange(step // 10 + 1)])
            time = generator.choice([START + day * DAY, START + day * DAY + 5, None])
            content = generator.choice([0.2, 0.9]), generator.choice([None, 1, "x", [1]])
            if time is None and (name, str(content)) in set_aside:
                # Within one batch, the copy of an event that is set aside may count as a repeat.
                continue
            context = None if content[1] is None else {"note": content[1]}
            lines.append(event(name[0], content[0], index=name[1], time=time, context=context))
            identity = name, time or step
            if content_by_identity.get(identity) == content or (
                time is None and (name, str(content)) in seen_contents
            ):
                expected["repeated"] += 1
            elif identity in content_by_identity:
                expected["rejected"] += 1
                set_aside.add((name, str(content)))
            else:
                expected["events"] += 1
                content_by_identity[identity] = content
                seen_contents.add((name, str(content)))
        generator.choice(feeders).feed(lines)
        assert counters(sqlite, *expected) == list(expected.values()), step
        if step % 20 == 19:
            fold(sqlite)
            feeders[0] = Feeder(sqlite, [bundle], "a")
    assert len(ledger_rows(sqlite)) == expected["events"]
    assert min(expected.values()) > 100


def test_consumers_that_race_store_each_event_once(database, bundle):
    lines = event_lines(bundle, models.payments(600, 1))

    def consume(feeder):
        for start in range(0, len(lines), 40):
            feeder.feed(lines[start : start + 40])

    with ThreadPoolExecutor() as pool:
        list(pool.map(consume, [Feeder(database, [bundle], name) for name in "abc"]))
    assert counters(database, "events", "repeated", "rejected") == [600, 1_200, 0]
    assert sorted(row["id"] for row in ledger_rows(database)) == sorted(f"e{n}" for n in range(600))


def test_a_replay_after_a_new_version_is_a_repeat_but_shadow_traffic_is_not(
    sqlite, bundle, tmp_path
):
    second = skewlight.register(
        models.PAYMENTS, models.payments(500, 2), tmp_path / "v2", name="payments", version="2"
    )
    feeder = Feeder(sqlite, [bundle])
    with sqlite.write() as transaction:
        enrol(transaction, second, "shadow")
    feeder.catalog.deployed(max_age=0)
    live = [event("a", 0.52), event("b", 0.3), event("untimed", 0.52, time=None)]
    feeder.feed([event("a", 0.52, version="2"), event("b", 0.4, version="2")]).feed(live)
    with sqlite.write() as transaction:
        set_stage(transaction, "payments", "2", "live")
    feeder.catalog.deployed(max_age=0)
    feeder.feed([*live, event("new")])
    assert counters(sqlite, "events", "repeated", "rejected", version=0) == [3, 0, 0]
    assert counters(sqlite, "events", "repeated", "rejected", version=1) == [3, 3, 0]


def test_a_servers_log_without_times_may_be_replayed(sqlite, bundle):
    bodies = {"request": {"instances": [FEATURES]}, "response": {"predictions": [0.9]}}
    first, second = (json.dumps({"id": name} | bodies).encode() for name in "ab")
    run = Pipeline(sqlite, bundle).feed_bytes(first, LogFormat(exchanges=True))
    run.feed_bytes(second + b"\n" + first, LogFormat(exchanges=True))
    assert counters(sqlite, "events", "repeated", "sampled") == [2, 1, 2]


def test_an_event_that_a_worker_set_aside_gets_its_record_when_fed_again(sqlite, bundle):
    Feeder(sqlite, [bundle]).feed([event()])
    with sqlite.write() as transaction:
        [record] = queue.claim(transaction, 1, most=1, lease=30)
        queue.set_aside(transaction, 1, record, "The model failed.")
    assert Service(sqlite, [bundle], Plan(["rejects"], ["consumer"])).run()
    assert counters(sqlite, "events", "sampled", "rejected", "repeated") == [1, 1, 0, 0]
    assert len(ledger_rows(sqlite)) == 1
    assert reconcile(sqlite, None, None)["balanced"]


def test_no_part_is_read_twice_and_a_consumers_own_rows_not_at_all(sqlite, bundle, read_parts):
    lines = [event(number, 0.1, time=START + DAY * (number % 7)) for number in range(1_200)]
    feeder = Feeder(sqlite, [bundle])
    for start in range(0, 600, 100):
        feeder.feed(lines[start : start + 100])
        fold(sqlite)
    del read_parts[:]
    feeder.feed(lines[600:700])
    assert read_parts == []
    restarted = Feeder(sqlite, [bundle])
    for start in range(700, 1_200, 100):
        restarted.feed(lines[start : start + 100])
    assert set(Counter(part.id for part in read_parts).values()) == {1}
    assert counters(sqlite, "events") == [1_200]


def test_intake_goes_on_while_the_ledgers_files_are_away(sqlite, clock, bundle, tmp_path):
    location.choose(sqlite, str(tmp_path / "ledger"))
    lines = event_lines(bundle, models.payments(300, 1))
    Feeder(sqlite, [bundle]).feed(lines[:100])
    fold(sqlite)
    (tmp_path / "ledger").rename(tmp_path / "away")
    late = event("late", time=START + 15)
    restarted = Feeder(sqlite, [bundle]).feed([*lines[90:200], late]).feed(lines[200:250])
    assert counters(sqlite, "events", "deferred", "repeated") == [251, 10, 0]
    clock.advance(11)
    restarted.feed(lines[250:])
    assert counters(sqlite, "events", "deferred", "repeated") == [301, 10, 0]
    (tmp_path / "away").rename(tmp_path / "ledger")
    clock.advance(11)
    restarted.feed()
    assert counters(sqlite, "events", "deferred", "repeated") == [301, 0, 10]


def test_an_erased_id_stays_out_even_if_it_was_never_sampled(sqlite, bundle):
    lines = [event("gone", 0.1, label=1), event("kept", 0.1, label=0)]
    feeder = Feeder(sqlite, [bundle], rate=1e-9).feed(lines)
    erase(sqlite, "gone", "tester")
    before = ledger_rows(sqlite)
    feeder.feed([*lines, event("gone", 0.9, time=START + 5), b'{"id": "gone", "label": 0}'])
    assert ledger_rows(sqlite) == before
    assert counters(sqlite, "events", "suppressed", "sampled", "rejected") == [2, 2, 0, 0]
    assert reconcile(sqlite, None, None)["balanced"]


def test_ids_that_restart_daily_are_sampled_anew_each_day(sqlite, bundle):
    feeder = Feeder(sqlite, [bundle], rate=0.2)
    for day in range(10):
        feeder.feed([event(number, 0.1, time=START + day * DAY) for number in range(300)])
    days_by_id = Counter(record[0] for record in stored_records(sqlite))
    days = np.array([days_by_id[str(number)] for number in range(300)])
    # The days on which an id is sampled are binomial, with n = 10 and p = 0.2.
    assert (days.mean(), days.var()) == pytest.approx((2, 1.6), rel=0.2)


@pytest.mark.parametrize("ledger", ["on", "off"])
def test_a_reused_id_gets_its_own_record_and_label(database, bundle, ledger):
    location.choose(database, ledger)
    run = Pipeline(database, bundle)
    for day, label in enumerate([1, 1, 0]):
        time = START + day * DAY
        outcome = json.dumps({"id": "a", "time": time + 60, "label": label}).encode()
        run.feed_bytes(b"\n".join([event("a", time=time), outcome]))
        LabelMatcher(database).step()
    assert [record["label"] for record in read_records(database, Selection())] == [1, 1, 0]
    assert reconcile(database, None, None)["models"][0]["recorded"] == 3


def test_without_the_ledger_a_repeat_is_counted_but_gets_no_record(sqlite, bundle):
    location.choose(sqlite, "off")
    lines = [event("a"), event("untimed", time=None), event("common", 0.1)]
    Feeder(sqlite, [bundle], rate=1e-9).feed(lines).feed([*lines, event("a", 0.8)])
    assert counters(sqlite, "events", "sampled", "repeated") == [6, 2, 0]
    assert list(reasons_by_position(sqlite)) == [6]
    assert ledger_rows(sqlite) == []
    assert reconcile(sqlite, None, None)["balanced"]
