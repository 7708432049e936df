"""Events go from a file to the audit log: each is sampled, counted or set aside."""

import gc
import json
import weakref
from collections import Counter

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import skewlight
from harness.pipeline import Pipeline, pipeline
from harness.running import FEATURES, audit_log, event, event_lines
from skewlight.consumer.intake import Intake, IntakeSettings
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.sources import files
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.storing import PendingWrite
from skewlight.consumer.tally import Tally, store_tally
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store import queue
from skewlight.store.catalog import DORMANT_AFTER, enrol, set_stage
from skewlight.store.database import Database, WriteConflict
from skewlight.store.ledger.repeats import RepeatFinder
from skewlight.store.status import read_rejects, read_status
from skewlight.store.streams import NOWHERE, advance, open_stream
from skewlight.workers.worker import MOST_ATTEMPTS, Worker
from tests.support import models


def counts(database, *names):
    """The named counters of the first model."""
    return [read_status(database)[0][name] for name in names]


def test_every_rare_prediction_and_a_share_of_the_rest_is_audited(database, bundle):
    rows = models.payments(10_000, 1)
    Pipeline(database, bundle, rate=0.1).feed(rows, prefix="e")
    log = audit_log(database)
    rare_rows = np.flatnonzero(models.payment_risk(rows) >= 0.55)
    rare_ids = {event_id for (event_id, _), record in log.items() if record["reason"] == "rare"}
    assert rare_ids == {f"e{row}" for row in rare_rows}
    estimated_events = sum(1 / record["inclusion_probability"] for record in log.values())
    assert estimated_events == pytest.approx(10_000, rel=0.1)
    for record in log.values():
        change = record["output"] - record["baseline_output"]
        assert sum(record["attributions"].values()) == pytest.approx(change, abs=1e-5)
    assert log[f"e{rare_rows[0]}", 0]["features"] == rows.iloc[rare_rows[0]].to_dict()
    [status] = read_status(database)
    assert status["events"] == 10_000
    assert status["sampled"] == len(log)
    assert status["explained"] == len(log)
    assert status["pending"] == 0


def test_batching_changes_neither_records_nor_alerts(bundle, monkeypatch):
    rows = models.payments(6_000, 1)
    rows.loc[3_100:, "amount"] *= 100
    logs = []
    alerts = []
    for chunk_bytes in (1 << 21, 9_973):
        monkeypatch.setattr(files, "_CHUNK_BYTES", chunk_bytes)
        with pipeline(bundle) as run:
            logs.append(audit_log(run.feed(rows).database))
            alerts.append(run.alerts())
    assert logs[0] == logs[1]
    assert alerts[0] == alerts[1]
    assert alerts[0]


def test_a_file_resumes_by_its_content(database, bundle):
    run = Pipeline(database, bundle)
    lines = event_lines(bundle, models.payments(900, 1))
    for text, total in [
        (b"\n".join(lines[:500]), 500),
        (b"\n".join(lines[:500]), 500),
        (b"\xef\xbb\xbf" + b"\r\n".join(lines[:700]) + b"\r\n\r\n", 700),
        (b"\n".join(lines[:1] + lines[700:]), 900),
    ]:
        run.feed_bytes(text)
        assert counts(database, "events", "rejected") == [total, 0]


REASONS_BY_BAD_EVENT = {
    b"not json": "malformed",
    b"[1, 2]": "Expected `object`",
    b'{"features": {}, "prediction": 0.1}': "`id`",
    b'{"id": "a"}': "neither features nor a label",
    event("nul\0"): "NUL",
    event(prediction=None): "no prediction",
    event(prediction=7): "not a probability",
    event(prediction=[0.1, 0.2, 0.7]): "3 numbers",
    event(features={"amount": "lots"}): "'amount' must be a number",
    event(features={"amount": 1e300}): "'amount' must be a number",
    event(features={"shop": {"a": 1}}): "'shop' must be one value",
    event(time="yesterday"): "neither ISO 8601 nor an epoch",
    event(decision="maybe"): "not a class",
    event(model="other"): "for model 'other'",
    event(version="9"): "version '9'",
    event(context="x" * (1 << 20)): "over the limit",
    event(context=None).replace(b"null", b"[" * 40 + b"]" * 40): "nested",
    event(context=None).replace(b"null", b"[" * 100_000 + b"]" * 100_000): "nested",
    event(context="?").replace(b"?", b"\xff"): "UTF-8",
    b'{"id": "a", "features": {"AMOUNT": 1}, "prediction": 0.1}': "none of the model's features",
}


def test_a_bad_event_is_set_aside_and_spoils_nothing(database, bundle):
    lines = [
        line
        for number, bad in enumerate(REASONS_BY_BAD_EVENT)
        for line in (bad, event(f"good{number}"))
    ]
    Pipeline(database, bundle).feed_bytes(b"\n".join(lines))
    rejects = list(read_rejects(database))
    assert [reject["position"] for reject in rejects] == list(
        range(1, 2 * len(REASONS_BY_BAD_EVENT), 2)
    )
    for reject, (message, reason) in zip(rejects, REASONS_BY_BAD_EVENT.items(), strict=True):
        assert reason in reject["reason"]
        assert reject["cut"] == (reason == "over the limit")
        assert reject["cut"] or reject["payload"] == message
    assert counts(database, "events", "rejected", "explained") == [len(REASONS_BY_BAD_EVENT)] * 3


def test_odd_values_are_data(run):
    odd_features = [
        {"amount": None},
        {"amount": float("nan")},
        {"amount": "30.0"},
        {"shop": "mars"},
        {"shop": 7},
        {"extra": [1]},
    ]
    lines = [event(number, features=features) for number, features in enumerate(odd_features)]
    lines += [event("sure", 1), event("pair", [0.1, 0.9]), event("acted", 0, decision=1)]
    run.feed_bytes(b"\n".join(lines))
    log = audit_log(run.database)
    assert counts(run.database, "events", "rejected", "explained") == [9, 0, 9]
    of_null, of_nan, of_text, of_extra = (log[number, 0]["attributions"] for number in "0125")
    assert of_null == of_nan
    assert of_nan != of_text
    assert of_text == of_extra


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(list(FEATURES)), inner, max_size=3)
    ),
    max_leaves=4,
)
changed_fields = st.dictionaries(
    st.sampled_from(
        ["id", "index", "time", "features", "prediction", "decision", "context", "model", "version"]
    ),
    json_values,
    max_size=2,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(changed_fields, min_size=1, max_size=8))
def test_every_generated_event_is_accepted_or_set_aside(run, changes):
    before = sum(counts(run.database, "events", "rejected"))
    lines = [
        json.dumps(json.loads(event(f"{before}-{number}")) | change).encode()
        for number, change in enumerate([{}, *changes])
    ]
    run.feed_bytes(b"\n".join(lines))
    assert sum(counts(run.database, "events", "rejected")) == before + len(lines)
    assert len(audit_log(run.database)) == counts(run.database, "sampled")[0]


def test_a_retry_gives_one_record_and_another_content_is_set_aside(database, bundle):
    run = Pipeline(database, bundle).feed_bytes(
        b"\n".join([event(), event(), event(prediction=0.8)])
    )
    run.feed_bytes(b"\n".join([event("b"), event(), event(features={"age": 1}), event(index=1)]))
    assert set(audit_log(database)) == {("a", 0), ("a", 1), ("b", 0)}
    assert ["already holds" in reject["reason"] for reject in read_rejects(database)] == [
        True,
        True,
    ]


def test_an_event_that_the_model_cannot_take_is_set_aside(database, tmp_path):
    bundle = skewlight.register(
        "tests.support.models:picky", models.payments(500, 0)[["speed", "noise"]], tmp_path / "b"
    )
    Pipeline(database, bundle, rate=1).feed_bytes(
        b"\n".join(event(i, features={"speed": 13.25 if i == 5 else i}) for i in range(9))
    )
    assert counts(database, "events", "rejected", "explained", "pending") == [8, 1, 8, 0]
    [reject] = read_rejects(database)
    assert reject["position"] == 6
    assert "not a finite number" in reject["reason"]


def test_positions_that_start_again_queue_only_the_new_records(database, bundle):
    """As when a Kafka topic is recreated."""
    run = Pipeline(database, bundle)
    stream = open_stream(database, "topic", 0)
    intake = Intake(run.catalog)
    for event_id, position in ("before", 50), ("after", 0):
        batch = Batch(stream.id, 0, 0, [event(event_id)], [position], [0.0])
        prepared = intake.prepare(batch, IntakeSettings(rate=lambda _: 1))
        write = PendingWrite([prepared], RepeatFinder(database), with_ledger=True)
        tally = Tally(Counter)
        with database.write() as connection:
            write.store(connection, tally)
            store_tally(connection, tally)
    run.explain_pending()
    assert set(audit_log(database)) == {("before", 0), ("after", 0)}


def test_a_stale_consumer_cannot_advance(database):
    stream = open_stream(database, "topic", 0)
    with database.write() as connection:
        advance(connection, stream.id, NOWHERE, 10)
    with pytest.raises(WriteConflict), database.write() as connection:
        advance(connection, stream.id, NOWHERE, 20)


def ingest(database, bundles, path, roles=("consumer",), **plan):
    """Run the service with these roles until it has read the whole source."""
    assert Service(database, bundles, Plan([str(path)], roles, **plan)).run()


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"[\n" + event() + b"]", "JSON array"), ("{}".encode("utf-16"), "UTF-16")],
)
def test_a_file_of_another_kind_is_refused_whole(run, tmp_path, text, message):
    (tmp_path / "events").write_bytes(text)
    with pytest.raises(skewlight.SkewlightError, match=message):
        ingest(run.database, [run.bundle], tmp_path / "events")


def test_rare_records_go_first_and_a_lease_runs_out(database, clock, bundle, tmp_path):
    (tmp_path / "events").write_bytes(b"\n".join([event("common", 0.1), event("rare")]))
    ingest(database, [bundle], tmp_path / "events", sampling=Sampling(1))

    def claim(lease):
        with database.write() as connection:
            return [row.event_id for row in queue.claim(connection, 1, 1, lease)]

    assert claim(30) == ["rare"]
    assert claim(60) == ["common"]
    assert claim(60) == []
    clock.advance(30)
    assert claim(60) == ["rare"]


def test_a_full_disk_loses_nothing(bundle, tmp_path):
    (tmp_path / "events").write_bytes(b"\n".join(event_lines(bundle, models.payments(30_000, 1))))
    full_database = Database(f"sqlite:///{tmp_path}/db")
    sa.event.listen(
        full_database.engine,
        "checkout",
        lambda connection, *_: connection.execute("PRAGMA max_page_count=800"),
    )
    with pytest.raises(skewlight.SkewlightError, match="disk is full"):
        ingest(
            full_database, [bundle], tmp_path / "events", ("consumer", "worker", "monitor"), lease=1
        )
    freed_database = Database(f"sqlite:///{tmp_path}/db")
    assert 0 < counts(freed_database, "events")[0] <= 30_000
    ingest(freed_database, [bundle], tmp_path / "events", ("consumer", "worker", "monitor"))
    with pipeline(bundle) as undisturbed:
        assert audit_log(freed_database) == audit_log(
            undisturbed.feed_bytes((tmp_path / "events").read_bytes()).database
        )
    assert counts(freed_database, "events") == [30_000]


def test_an_event_goes_to_the_version_that_it_names_or_else_to_the_live_one(
    database, clock, bundle, tmp_path
):
    second_version = skewlight.register(
        models.PAYMENTS,
        models.payments(500, 2),
        tmp_path / "v2",
        name="payments",
        version="2",
        threshold=0.55,
    )
    run = Pipeline(database, bundle).feed_bytes(event("early", version=2))
    with database.write() as connection:
        enrol(connection, second_version, "shadow")
        set_stage(connection, "payments", "2", "shadow")
    clock.advance(0.11)
    run.feed_bytes(b"\n".join([event("shadowed", version=2), event("plain")]))
    with database.write() as connection:
        set_stage(connection, "payments", "2", "live")
    run.catalog.deployed(max_age=0)
    run.feed_bytes(b"\n".join([event("promoted"), event("late", version="1")]))
    ingest(database, [bundle], "rejects", ("consumer", "worker"))
    versions = {
        event_id: record["version"] for (event_id, _), record in audit_log(database).items()
    }
    assert versions == {"early": "2", "shadowed": "2", "plain": "1", "promoted": "2", "late": "1"}
    assert [(status["stage"], status["rejected"]) for status in read_status(database)] == [
        ("retired", 0),
        ("live", 0),
    ]
    same_version_again = skewlight.register(
        models.PAYMENTS, models.payments(500, 3), tmp_path / "again", name="payments"
    )
    with pytest.raises(skewlight.SkewlightError, match="new --version"):
        Pipeline(database, same_version_again)


def test_a_retired_version_leaves_the_memory_and_wakes_for_an_event(database, clock, bundle):
    run = Pipeline(database, skewlight.load(bundle.folder)).feed_bytes(event("early"))
    loaded = weakref.ref(run.bundle.explainer)
    run.bundle = None
    with run.database.write() as connection:
        set_stage(connection, "payments", "1", "retired")
    clock.advance(DORMANT_AFTER + 1)
    assert run.catalog.deployed(max_age=0)[0].dormant
    run.explain_pending()
    run.settle()
    gc.collect()
    assert loaded() is None
    run.feed_bytes(event("late")).catalog.deployed(max_age=0)
    run.explain_pending()
    assert ("late", 0) in audit_log(run.database)


def test_records_are_not_blamed_for_a_database_that_cannot_store(run, tmp_path, monkeypatch):
    (tmp_path / "events").write_bytes(event())
    ingest(run.database, [run.bundle], tmp_path / "events")
    run.worker = Worker(run.database, run.catalog, lease=0)

    def refuse(*_):
        raise sa.exc.OperationalError(None, None, OSError("The disk is full."))

    with monkeypatch.context() as patch:
        patch.setattr(queue, "complete", refuse)
        for _ in range(2 * MOST_ATTEMPTS):
            with pytest.raises(sa.exc.OperationalError):
                run.explain_pending()
    run.explain_pending()
    assert counts(run.database, "explained", "rejected") == [1, 0]
