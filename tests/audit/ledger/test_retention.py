"""Retention goes by the event's time and by model, in records and in the ledger alike."""

import json
from contextlib import closing

import pytest

import skewlight
from harness.running import cli, cli_json, event
from skewlight.audit import holds
from skewlight.audit.retention import Retention
from skewlight.audit.retention_periods import RetentionPeriods
from skewlight.store.database import Database
from skewlight.store.status import read_status
from tests.audit.ledger.ledgers import DAY, common, files_of, label, stored_ids
from tests.support.clock import ShiftedClock
from tests.support.logs import Log
from tests.support.models import PAYMENTS, payments


def aged(log, event_id, days, make=common, **more):
    return make(event_id, time=round(log.database.clock.now() - days * DAY), **more)


@pytest.fixture
def shifted_log(url, bundle, tmp_path):
    with closing(Database(url, clock=ShiftedClock())) as database:
        yield Log(database, bundle, tmp_path, rate=1e-9)


def test_old_events_go_with_their_labels_and_a_replay_changes_nothing(log):
    old = [aged(log, "old-1", 100, label=1), aged(log, "old-rare", 95, event)]
    later = [aged(log, "old-2", 91), label("old-2"), aged(log, "old-waiting", 92, label)]
    log.add(*old, aged(log, "new-1", 89, label=0)).fold()
    log.add(*later, aged(log, "new-rare", 1, event), label("new-waiting")).sweep(90 * DAY)
    assert stored_ids(log) == ["new-1", "new-rare"]
    assert stored_ids(log, "label") == ["new-1", "new-waiting"]
    assert log.event_ids() == ["new-rare"]
    assert b"old-" not in log.everything()
    assert log.problems() == ""

    events = read_status(log.database)[0]["events"]
    log.add(aged(log, "old-1", 0), *old, later[0])
    assert stored_ids(log) == ["new-1", "new-rare", "old-1"]
    assert log.event_ids() == ["new-rare"]
    assert read_status(log.database)[0]["events"] == events + 1


def test_holds_on_an_id_a_period_and_a_model_keep_rows_until_they_are_released(log):
    now = log.database.clock.now()
    log.add(*(aged(log, f"e{days}", days, label=1) for days in (10, 20, 30, 40))).fold()
    scopes = [
        holds.HoldScope(model="payments"),
        holds.HoldScope(since=now - 25 * DAY, until=now - 15 * DAY),
        holds.HoldScope(id="e30"),
    ]
    numbers = [holds.place(log.database, scope, "counsel", "Case") for scope in scopes]
    retention = Retention(log.database, RetentionPeriods(DAY), log.keys)
    kept_ids = [["e10", "e20", "e30", "e40"], ["e20", "e30"], ["e30"], []]
    for number, kept in zip([None, *numbers], kept_ids, strict=True):
        if number:
            holds.release(log.database, number, "counsel", "Settled")
        while retention.step():
            pass
        assert stored_ids(log) == stored_ids(log, "label") == kept
        assert log.seal().problems() == ""


def test_a_time_in_the_future_expires_a_period_after_it_was_stored(shifted_log):
    log = shifted_log
    log.add(aged(log, "far", -9_000, label=1), aged(log, "far-rare", -9_000, event)).fold()
    log.sweep(30 * DAY).database.clock.advance(29 * DAY)
    log.add(aged(log, "next", 0)).fold().sweep(30 * DAY)
    assert stored_ids(log) == ["far", "far-rare", "next"]
    log.database.clock.advance(2 * DAY)
    log.sweep(30 * DAY).add(aged(log, "today", 0))
    assert stored_ids(log) == ["next", "today"]
    assert stored_ids(log, "label") == log.event_ids() == []
    assert log.problems() == ""


def test_a_service_does_not_rewrite_a_file_for_every_row_that_falls_due(sqlite_log):
    log = sqlite_log.add(aged(sqlite_log, "due", 100.5), aged(sqlite_log, "kept", 1)).fold()
    before = files_of(log)
    assert not Retention(log.database, RetentionPeriods(100 * DAY)).step()
    assert files_of(log) == before
    assert Retention(log.database, RetentionPeriods(99 * DAY)).step()
    assert stored_ids(log) == ["kept"]


def test_a_run_on_history_counts_it_first_and_keeps_each_model_for_its_own_period(
    sqlite_log, tmp_path
):
    log = sqlite_log
    skewlight.register(PAYMENTS, payments(500, 0), tmp_path / "other", name="other")
    lines = [
        aged(log, f"{model}-{days}", days, event, model=model)
        for model in ("payments", "other")
        for days in (400, 60, 1)
    ]
    (tmp_path / "events").write_bytes(b"\n".join(lines))
    run = ["run", log.bundle.folder, "other", "--source", "events", "--keys", "keys"]
    error = cli(*run, "--retention", "payment=1d", cwd=tmp_path, fails=True)
    assert "--retention names 'payment'" in error
    statuses = cli_json(*run, "--retention", "1y", "--retention", "other=30d", cwd=tmp_path)
    assert [status["events"] for status in statuses] == [3, 3]
    assert stored_ids(log) == log.event_ids() == ["other-1", "payments-1", "payments-60"]
    verification = json.loads(cli("audit", "verify", "--keys", "keys", "--json", cwd=tmp_path))
    assert (verification["files"], verification["unfolded"]) == (2, 0)
