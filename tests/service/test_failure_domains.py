"""Nothing that one model or its bundle does may delay another's intake, explanations or alerts."""

import json
import shutil
import threading
from contextlib import contextmanager

import pytest

import skewlight
from harness.pipeline import Pipeline
from harness.running import audit_log, free_port, wait_for
from harness.web import Client
from skewlight.alerts.records import act, read_alerts
from skewlight.audit.erasure import erase
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.sampler import Sampling
from skewlight.monitors.findings import Policy
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store import health
from skewlight.store.catalog import Catalog, set_stage
from skewlight.store.database import Database
from skewlight.store.status import read_rejects, read_status
from tests.support import troubled_models
from tests.support.troubled_models import LIVE_ONLY, POISON, table


def register(folder, name, function="steady", version="1"):
    path = f"{troubled_models.__name__}:{function}"
    out = folder / f"{name}-{version}"
    return skewlight.register(path, table(600, 0), out, name=name, version=version).folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    return {
        "troubled": register(folder, "troubled", "troubled"),
        "steady": register(folder, "steady"),
        "steady 2": register(folder, "steady", version="2"),
    }


@pytest.fixture
def bundles(folders):
    """The troubled model comes first, where it would hold the other up."""
    return [skewlight.load(folders["troubled"]), skewlight.load(folders["steady"])]


@pytest.fixture
def trouble(tmp_path, monkeypatch):
    monkeypatch.setenv("SKEWLIGHT_TEST_TROUBLE", str(tmp_path))
    yield tmp_path / "trouble"
    (tmp_path / "trouble").unlink(missing_ok=True)


@pytest.fixture
def prompt_alerts(monkeypatch):
    for kind in health.ALERT_DELAYS:
        monkeypatch.setitem(health.ALERT_DELAYS, kind, 1.0)


def events(model, count, seed=1, offset=0.0):
    rows = table(count, seed)
    return [
        json.dumps(
            {"id": f"{model}-{seed}-{number}", "time": 1.8e9 + 10_000 * seed + number}
            | {"features": {"a": a + offset, "b": b}, "prediction": a + offset + b}
            | ({"model": model} if model else {})
        ).encode()
        for number, (a, b) in enumerate(rows.to_numpy().tolist())
    ]


def interleaved(*streams):
    return [line for lines in zip(*streams, strict=True) for line in lines]


@contextmanager
def service(database, bundles, **settings):
    """All roles on one HTTP source. Yields a function that posts lines."""
    port = free_port()
    plan = Plan(
        ["http"], listen=f"127.0.0.1:{port}", ingest_tokens=["a secret of 16 letters"], **settings
    )
    running = Service(database, bundles, plan)
    thread = threading.Thread(target=running.run)
    thread.start()
    client = Client(f"http://127.0.0.1:{port}")

    def post(lines):
        headers = {"Authorization": "Bearer a secret of 16 letters"}
        assert client.post("/events", data=b"\n".join(lines), headers=headers).status_code == 200

    try:
        wait_for(lambda: running.roles.started)
        yield post
    finally:
        running.stop.set()
        thread.join()


def status(database, name):
    return next(model for model in read_status(database) if model["model"] == name)


def open_alerts(database):
    unresolved = read_alerts(database, resolved=False)
    return {(alert["model"], alert["kind"], alert["severity"]) for alert in unresolved}


def run_file(database, bundles, path, lines, **settings):
    path.write_bytes(b"\n".join(lines) + b"\n")
    return Service(database, bundles, Plan([str(path)], **settings)).run()


@pytest.mark.parametrize("kind", ["raises", "hangs", "exits"])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_broken_model_pages_and_recovers_while_another_goes_on(
    tmp_path, bundles, trouble, prompt_alerts, kind, from_the_start
):

    database = Database(f"sqlite:///{tmp_path}/db")
    if from_the_start:
        trouble.write_text(kind)
    with service(database, bundles, sampling=Sampling(0.1), model_timeout=1) as post:
        if not from_the_start:
            post(events("troubled", 100, seed=0))
            wait_for(lambda: status(database, "troubled")["explained"])
            trouble.write_text(kind)
        post(interleaved(events("troubled", 1_500), events("steady", 1_500, offset=8)))
        expected = {("troubled", "model-failing", "page"), ("steady", "skew", "page")}
        wait_for(lambda: open_alerts(database) == expected)
        failing = status(database, "troubled")
        assert (failing["health"], failing["rejected"]) == ("degraded", 0)
        assert "secret" not in json.dumps(list(read_alerts(database)))
        assert status(database, "steady")["pending"] == 0
        trouble.unlink()
        wait_for(lambda: open_alerts(database) == {("steady", "skew", "page")})
        wait_for(lambda: status(database, "troubled")["health"] == "healthy")
        wait_for(lambda: status(database, "troubled")["pending"] == 0)
    assert list(read_rejects(database)) == []


def test_a_model_that_fails_on_every_live_row_pages(database, bundles, trouble, prompt_alerts):
    trouble.write_text("raises on live rows")
    with service(database, bundles, sampling=Sampling(1)) as post:
        post(events("troubled", 20, offset=2 * LIVE_ONLY))
        wait_for(lambda: ("troubled", "model-failing", "page") in open_alerts(database))


def test_a_row_on_which_the_model_spins_is_set_aside_alone(database, bundles, tmp_path):
    poison = {"id": "poison", "features": {"a": POISON, "b": 0}, "prediction": POISON}
    lines = [*events(None, 5), json.dumps(poison).encode(), *events(None, 5, seed=2)]
    threads_before = threading.active_count()
    run_file(
        database, bundles[:1], tmp_path / "events", lines, sampling=Sampling(1), model_timeout=1
    )
    (reject,) = read_rejects(database)
    assert (b"poison" in reject["payload"], "did not answer" in reject["reason"]) == (True, True)
    assert len(audit_log(database)) == 10
    wait_for(lambda: threading.active_count() <= threads_before)


def test_a_file_is_finished_for_the_others_before_the_run_fails(
    database, bundles, trouble, tmp_path
):
    trouble.write_text("raises")
    lines = interleaved(events("troubled", 600), events("steady", 600))
    with pytest.raises(skewlight.SkewlightError, match="troubled version 1: The model fails"):
        run_file(database, bundles, tmp_path / "events", lines)
    assert [model["health"] for model in read_status(database)] == ["degraded", "healthy"]
    assert open_alerts(database) == {("troubled", "model-failing", "page")}
    trouble.unlink()
    assert run_file(database, bundles, tmp_path / "events", lines)
    assert [model["health"] for model in read_status(database)] == ["healthy", "healthy"]
    assert open_alerts(database) == set()


def test_a_model_is_counted_whatever_its_backlog(database, bundles, trouble, tmp_path):
    trouble.write_text("raises")
    posts = [interleaved(events("troubled", 300, n), events("steady", 300, n)) for n in range(4)]
    settings = {"sampling": Sampling(0.5, max_backlog=100), "policy": Policy(max_backlog=100)}
    with service(database, bundles, **settings) as post:
        for lines in posts:
            post(lines)
        troubled = status(database, "troubled")
        assert (troubled["events"], troubled["deferred"]) == (1_200, 0)
        assert troubled["pending"] > 100
        erase(database, "troubled-3-7", "tester")
        trouble.unlink()
        wait_for(lambda: not any(model["pending"] for model in read_status(database)))

    undisturbed = Database(f"sqlite:///{tmp_path}/undisturbed")
    lines = [line for lines in posts for line in lines if b'"troubled-3-7"' not in line]
    run_file(undisturbed, bundles, tmp_path / "events", lines, sampling=Sampling(0.5))
    assert audit_log(database) == audit_log(undisturbed)


def as_exchange(line):
    event = json.loads(line)
    request = {"instances": [event["features"]]}
    response = {"predictions": [event["prediction"]]}
    exchange = {name: event[name] for name in ("id", "time", "model")}
    return json.dumps(exchange | {"request": request, "response": response}).encode()


@pytest.mark.parametrize("exchanges", [False, True])
def test_a_missing_bundle_holds_up_only_its_own_events(
    database, folders, tmp_path, prompt_alerts, exchanges
):
    shutil.copytree(folders["troubled"], tmp_path / "bundle")
    Catalog(database, [skewlight.load(tmp_path / "bundle"), skewlight.load(folders["steady"])])
    (tmp_path / "bundle").rename(tmp_path / "away")
    lines = interleaved(events("troubled", 600), events("steady", 600))
    with service(database, [], format=LogFormat(exchanges)) as post:
        post(list(map(as_exchange, lines)) if exchanges else lines)
        wait_for(lambda: status(database, "steady")["health"] == "healthy")
        wait_for(lambda: open_alerts(database) == {("troubled", "bundle-missing", "page")})
        missing = status(database, "troubled")
        assert (missing["health"], missing["deferred"]) == ("degraded", 600)
        (tmp_path / "away").rename(tmp_path / "bundle")
        wait_for(lambda: status(database, "troubled")["health"] == "healthy")
        wait_for(lambda: not open_alerts(database))
    assert [(model["events"], model["rejected"]) for model in read_status(database)] == [
        (600, 0)
    ] * 2


def test_junk_that_names_no_model_is_one_alert_and_no_models_fault(database, bundles, tmp_path):
    healthy = interleaved(events("troubled", 600), events("steady", 600))
    run_file(database, bundles, tmp_path / "some", [*healthy, *[b"junk"] * 150])
    assert open_alerts(database) == {("", "rejected", "notice")}
    more = events("steady", 10, seed=2)
    run_file(database, bundles, tmp_path / "flood", [*more, *[b"more junk"] * 1_000])
    assert open_alerts(database) == {("", "rejected", "page")}
    assert [model["health"] for model in read_status(database)] == ["healthy", "healthy"]
    act(database, 1, "silence", "on-call", seconds=60)
    run_file(database, bundles, tmp_path / "later", events("steady", 10, seed=3))
    assert [alert["state"] for alert in read_alerts(database)] == ["silenced"]


def test_a_malformed_event_is_charged_to_the_model_that_it_names(database, bundles, tmp_path):
    malformed = [
        b'{"model": "steady", "features": {}}',
        b'{"id": 1, "model": "steady", "version": 9, "features": {}}',
    ]
    run_file(database, bundles, tmp_path / "events", [*events("steady", 1), *malformed])
    assert [model["rejected"] for model in read_status(database)] == [0, 2]


def stages(database):
    return {model["version"]: model["stage"] for model in read_status(database)}


def test_running_a_new_version_retires_the_one_before(database, folders):
    first = skewlight.load(folders["steady"])
    second = skewlight.load(folders["steady 2"])
    Pipeline(database, first, rate=1).feed_bytes(events(None, 1, seed=1)[0])
    late = json.dumps(json.loads(events(None, 1, seed=3)[0]) | {"version": 1}).encode()
    Pipeline(database, second, rate=1).feed_bytes(events(None, 1, seed=2)[0] + b"\n" + late)
    assert stages(database) == {"1": "retired", "2": "live"}
    assert [record["version"] for _, record in sorted(audit_log(database).items())] == list("121")
    Catalog(database, [first])
    assert stages(database) == {"1": "live", "2": "retired"}


def test_an_old_command_does_not_undo_a_promotion(database, folders):
    first = skewlight.load(folders["steady"])
    Catalog(database, [skewlight.load(folders["steady 2"]), first])
    assert stages(database) == {"1": "live", "2": "shadow"}
    with database.write() as connection:
        set_stage(connection, "steady", "2", "live")
    Catalog(database, [first])
    assert stages(database) == {"1": "retired", "2": "live"}
