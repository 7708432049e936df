"""What breaks other monitors, each through the whole path and with its right value."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import skewlight
from harness.pipeline import pipeline
from harness.running import audit_log, cli_json, event, event_lines, wait_for
from harness.web import serving
from skewlight.models.backend import load_keras
from skewlight.schema.outputs import PROBABILITY_CLIP
from skewlight.store.status import read_rejects, read_status
from tests.support import models
from tests.support.models import payments


def window(run):
    return read_status(run.database)[0]["window"]


def register(table, tmp_path, model=models.PAYMENTS, **options):
    return skewlight.register(model, table, tmp_path / "bundle", **{"threshold": 0.55} | options)


def test_a_live_column_that_is_all_null(run, bundle):
    run.feed(payments(2_000, 1).assign(speed=None))
    assert [(page["feature"], page["details"]["share"]) for page in run.pages()] == [("speed", 1)]
    assert window(run)["missing"] == dict.fromkeys(bundle.schema.names, 0) | {"speed": 1}
    # The model reads a missing speed as 0, so all of its attribution is lost.
    output = logit(bundle.predict(payments(20_000, 0)))
    lost = bundle.manifest.influence["speed"] / output.std()
    assert window(run)["skew"]["speed"] == pytest.approx(lost, rel=0.1)


def test_a_constant_column(tmp_path):
    bundle = register(payments(5_000, 0).assign(speed=0.5, noise=3.0), tmp_path)
    assert bundle.manifest.influence["speed"] == 0
    with pipeline(bundle) as run:
        run.feed(payments(2_000, 1).assign(speed=0.5, noise=3.0))
        assert (run.alerts(), window(run)["skew"]["speed"]) == ([], 0)
        # Constant in training does not mean ignored: the model uses one of the two.
        run.feed(payments(2_000, 2).assign(speed=2.0, noise=-8.0))
        assert [page["feature"] for page in run.pages()] == ["speed"]
        assert window(run)["skew"]["noise"] == 0


def test_nulls_in_the_reference(tmp_path):
    def gappy(count, seed):
        rows = payments(count, seed)
        return rows.assign(
            age=rows.age.mask(rows.noise > 0.5), shop=rows.shop.mask(rows.noise < -1)
        )

    training = gappy(10_000, 0)
    bundle = register(training, tmp_path)
    assert bundle.manifest.baselines[0]["age"] == training.age.median()
    with pipeline(bundle) as run:
        run.feed(live := gappy(4_000, 1))
        assert run.alerts() == []
        assert window(run)["missing"]["age"] == pytest.approx(live.age[-2_000:].isna().mean())


def by_code(rows):
    return expit(-3 + rows["speed"] + (rows["code"].astype(str).str[-1] == "7") * 1.5).to_numpy(
        float
    )


def test_one_category_sent_in_three_spellings(tmp_path):
    def coded(count, seed):
        return payments(count, seed)[["speed"]].assign(code=np.arange(count) % 3 + 6)

    bundle = register(coded(3_000, 0), tmp_path, f"{__name__}:by_code", categorical=["code"])
    live = coded(2_000, 1)
    spelt = [(int, str, float)[n // 3 % 3](code) for n, code in enumerate(live.code)]
    with pipeline(bundle, rate=1) as run:
        run.feed(live.assign(code=pd.Series(spelt, dtype=object)), served=bundle.predict(live))
        assert (run.alerts(), window(run)["unseen"]["code"]) == ([], 0)
        records = audit_log(run.database).values()
    sevens = {repr(r["features"]["code"]): r["attributions"]["code"] for r in records}
    expected = dict.fromkeys(["7", "'7'", "7.0"], 1.5)
    assert {key: sevens[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_thousands_of_postcodes_with_leading_zeros(tmp_path):
    def posted(count, seed):
        codes = np.random.default_rng(seed).zipf(1.2, count) % 4_000
        return payments(count, seed)[["speed"]].assign(code=[f"{code:05}" for code in codes])

    training = posted(20_000, 0)
    training.to_csv(tmp_path / "training.csv", index=False)
    bundle = register(tmp_path / "training.csv", tmp_path, f"{__name__}:by_code")
    assert set(bundle.schema.features[1].categories) == set(training.code)
    assert training.code.nunique() > 2_000
    with pipeline(bundle) as run:
        # A long tail always brings new values, and that is no change.
        run.feed(live := posted(6_000, 1))
        new = (~live.code[-2_000:].isin(training.code)).mean()
        assert (run.alerts(), window(run)["unseen"]["code"]) == ([], pytest.approx(new))
        run.feed(live.assign(code=live.code.astype(int).astype(str))[:2_000])
        assert window(run)["unseen"]["code"] == 1
        assert [alert["feature"] for alert in run.alerts()] == ["code"]


def test_a_category_unseen_in_training(run, bundle):
    live = payments(2_000, 1).replace({"shop": {"south": "harbour"}})
    run.feed(live)
    assert window(run)["unseen"]["shop"] == pytest.approx((live.shop == "harbour").mean())
    assert [(page["feature"], page["details"]["values"]) for page in run.pages()] == [
        ("shop", "a category unseen in training")
    ]


@pytest.mark.parametrize(("trained", "live"), [(200, 50_000), (50_000, 600)])
def test_equal_proportions_at_very_different_sample_sizes(tmp_path, trained, live):
    def repeated(count, seed):
        return pd.concat([payments(200, 0)] * (count // 200)).sample(frac=1, random_state=seed)

    with pipeline(register(repeated(trained, 0), tmp_path)) as run:
        assert run.feed(repeated(live, 1)).alerts() == []
        assert read_status(run.database)[0]["health"] == "healthy"


def test_a_million_rows_with_a_negligible_shift(run):
    for seed in range(1, 5):
        rows = payments(250_000, seed)
        run.feed(rows.assign(speed=rows.speed + 0.01))
    assert read_status(run.database)[0]["events"] == 1_000_000
    assert run.alerts() == []


def test_a_date_that_reads_as_day_or_month_first(run):
    run.feed_bytes(event(time="01/02/2026"))
    (reject,) = read_rejects(run.database)
    assert "'01/02/2026' could have the day or the month first" in reject["reason"]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "America/St_Johns"])
def test_a_host_that_is_not_on_utc(bundle, tmp_path, zone):
    times = {"before": "2026-03-07 23:59:59", "within": "2026-03-08T02:30:00", "after": 1773014400}
    (tmp_path / "events").write_bytes(b"\n".join(event(id, time=at) for id, at in times.items()))
    settings = {"cwd": tmp_path, "env": {"TZ": zone}}
    cli_json("run", bundle.folder, "--source", "events", **settings)
    day = "--since", "2026-03-08", "--until", "2026-03-09"
    (record,) = cli_json("audit", "export", *day, **settings)
    assert (record["id"], record["time"]) == ("within", "2026-03-08T02:30:00Z")


def certain(rows):
    return (rows["amount"] > 60).to_numpy(float)


def test_probabilities_of_exactly_zero_and_one(tmp_path):
    bundle = register(payments(3_000, 0), tmp_path, f"{__name__}:certain", task="binary")
    with pipeline(bundle) as run:
        run.feed(payments(2_000, 1)).feed_bytes(event("sure", 1, {"amount": 99}))
        assert (run.alerts(), list(read_rejects(run.database))) == ([], [])
        whole = -2 * logit(PROBABILITY_CLIP)
        expected = dict.fromkeys(bundle.schema.names, 0) | {"amount": pytest.approx(whole)}
        assert audit_log(run.database)["sure", 0]["attributions"] == expected
        assert np.isfinite(list(window(run)["skew"].values())).all()


def test_a_row_equal_to_its_baseline(run, bundle):
    run.feed_bytes(event(features=bundle.manifest.baselines[0]))
    record = audit_log(run.database)["a", 0]
    assert set(record["attributions"].values()) == {0}
    assert (record["output"], record["error"]) == (record["baseline_output"], 0)
    with serving(run.database) as web:
        assert "No feature moves the output" in web.get("/records/1").text


def explained(model, row, tmp_path, method):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, len(row)))).add_prefix("x")
    bundle = register(table, tmp_path, model, task="regression")
    explanations = bundle.explain(np.array([row]), baseline=np.zeros((1, len(row))), method=method)
    return explanations.attributions[0]


@pytest.mark.parametrize("method", ["shapley", "integrated-gradients"])
def test_a_layer_used_twice(tmp_path, method):
    keras = load_keras()
    weights = np.array([[1.0, 2.0], [-3.0, 0.5]])
    inputs = keras.Input((2,))
    twice = keras.layers.Dense(2, use_bias=False)
    model = keras.Model(inputs, keras.ops.sum(twice(twice(inputs)), axis=1, keepdims=True))
    twice.set_weights([weights])
    expected = [2, -1] * (weights @ weights).sum(axis=1)
    assert explained(model, [2, -1], tmp_path, method) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "expected"), [("shapley", [0.5, 2.5, 1, 1]), ("integrated-gradients", [0, 3, 1, 1])]
)
def test_max_pooling(tmp_path, method, expected):
    """max(1, 3) + max(2, 2). Shapley shares a tie; gradients give it to either, but only once."""
    keras = load_keras()
    pooled = keras.layers.MaxPooling1D(2)(keras.layers.Reshape((4, 1))(inputs := keras.Input((4,))))
    attributions = explained(
        keras.Model(inputs, keras.ops.sum(pooled, axis=1)), [1, 3, 2, 2], tmp_path, method
    )
    assert attributions[:2] == pytest.approx(expected[:2], abs=1e-5)
    assert attributions[2:].sum() == pytest.approx(2, abs=1e-5)
    assert method != "shapley" or attributions[2:] == pytest.approx(expected[2:], abs=1e-5)


def test_a_nearly_idle_topic(run, bundle, broker, monkeypatch):
    monkeypatch.setattr("skewlight.store.streams.ACTIVE_FOR", 2)
    topic = broker.topic(3)
    roles = ["consumer", "worker", "monitor", "web"]
    plan = {"sources": [broker.url(topic)], "kafka": broker.options, "self_reliant": False}
    broker.send(topic, [event("lone")])
    with serving(run.database, [bundle], roles=roles, **plan) as web:
        wait_for(
            lambda: web.get("/api/records/1").json().get("seal", {}).get("state") == "sealed", 20
        )
        assert web.json("GET", "/api/models")[0]["health"] == "too-little-data"
        assert web.json("GET", "/api/alerts") == []
        # Two partitions stay silent, and must not hold the third's windows open for ever.
        lines = event_lines(bundle, payments(1_000, 1).assign(speed=None))
        broker.send(topic, [{"value": line, "partition": 0} for line in lines])
        (alert,) = wait_for(lambda: web.json("GET", "/api/alerts"))
    assert (alert["feature"], alert["severity"]) == ("speed", "page")
