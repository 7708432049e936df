"""What `register` puts into a bundle, and which options and changed files it refuses."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import skewlight
from skewlight import SkewlightError
from skewlight.bundle.reference import ALL, RARE
from skewlight.registration.version_comparison import compare, find_previous
from tests.support import models

TABLE = models.payments(3_000, 0)


def register(folder, table=TABLE, **options):
    return skewlight.register(models.PAYMENTS, table, folder, **options)


def test_a_bundle_is_reproducible_and_relocatable(tmp_path):
    first = register(tmp_path / "first")
    second = register(tmp_path / "second")
    shutil.move(tmp_path / "first", tmp_path / "moved")
    assert first.digest == second.digest
    moved = skewlight.load(tmp_path / "moved", first.digest)
    assert moved.explain(TABLE[:3])[2] == second.explain(TABLE[:3])[2]


@pytest.mark.parametrize("name", ["manifest.json", "reference.npz", "digest"])
def test_a_changed_file_is_refused(bundle, tmp_path, name):
    shutil.copytree(bundle.folder, tmp_path / "copy")
    with open(tmp_path / "copy" / name, "ab") as file:
        file.write(b"0")
    with pytest.raises(SkewlightError, match="changed"):
        skewlight.load(tmp_path / "copy")


def test_another_bundle_than_the_pinned_one_is_refused(bundle):
    with pytest.raises(SkewlightError, match="not the pinned"):
        skewlight.load(bundle.folder, digest="0" * 64)


def test_nothing_is_overwritten(bundle):
    with pytest.raises(SkewlightError, match="already exists"):
        register(bundle.folder)


def test_baseline_and_influence(bundle):
    table = models.payments(20_000, 0)
    baseline = bundle.manifest.baselines[0]
    assert baseline["amount"] == table.amount.median()
    assert baseline["shop"] == table.shop.mode()[0]
    assert bundle.manifest.influence["noise"] == pytest.approx(0, abs=1e-9)
    assert bundle.manifest.influence["age"] == pytest.approx(
        (table.age - table.age.median()).abs().mean() / 40, rel=0.05
    )


def test_which_predictions_are_rare(bundle, tmp_path):
    assert bundle.manifest.rarity.classes == (1,)
    assert register(tmp_path / "named", rare=[0]).manifest.rarity.classes == (0,)
    balanced = register(tmp_path / "balanced", threshold=0.15)
    assert not balanced.manifest.rarity.classes
    assert balanced.reference.distributions.rates[RARE] == pytest.approx(0.01, abs=0.001)


def test_weights_restore_a_downsampled_mix(bundle, tmp_path):
    table = models.payments(40_000, 1)
    flagged = models.payment_risk(table) >= 0.55
    is_kept = flagged | (np.arange(len(table)) % 10 == 0)
    kept = table.assign(weight=np.where(flagged, 1, 10))[is_kept]
    weighted = register(tmp_path / "weighted", kept, weight="weight", threshold=0.55)
    assert weighted.reference.distributions.rates[RARE] == pytest.approx(flagged.mean(), rel=0.03)
    assert not weighted.reference.distributions.allowances[ALL].any()


def test_a_group_shares_one_attribution(bundle, tmp_path):
    grouped_bundle = register(tmp_path / "grouped", group=["who=a*"])
    grouped = grouped_bundle.explain(TABLE[:1], baseline=TABLE[1:2])[0]["attributions"]
    apart = bundle.explain(TABLE[:1], baseline=TABLE[1:2])[0]["attributions"]
    assert list(grouped) == ["who", "shop", "speed", "noise"]
    assert grouped["who"] == pytest.approx(apart["amount"] + apart["age"])


def test_constant_and_empty_columns(tmp_path):
    bundle = register(tmp_path / "bundle", TABLE.assign(age=45.0, speed=np.nan))
    assert bundle.manifest.influence["age"] == bundle.manifest.influence["speed"] == 0
    json.dumps(bundle.explain(TABLE[:1])[0], allow_nan=False)


def test_a_table_sorted_by_label_gets_no_seasons(tmp_path):
    table = TABLE.assign(y=models.payment_risk(TABLE) > 0.2).sort_values("y")
    bundle = register(tmp_path / "bundle", table, label="y")
    assert not bundle.reference.distributions.allowances.any()


def test_a_new_version_tells_what_it_absorbed(tmp_path):
    register(tmp_path / "v1", name="pay")
    broken = models.payments(3_000, 1).assign(amount=np.nan, extra=1.0)
    new = register(tmp_path / "v2", broken, name="pay", version="2")
    changes = compare(find_previous(new), new, broken)
    assert [(change.feature, change.note) for change in changes] == [
        ("amount", "is missing in 100% of rows, before in 0%"),
        ("extra", "is new"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "nope"}, "no column 'nope'"),
        ({"weight": "speed"}, "weights of zero or more"),
        ({"rare": ["fraud"]}, "not a class"),
        ({"slice": ["shop=mars"]}, "no value 'mars'"),
        ({"group": ["g=zz*"]}, "no feature matches"),
        ({"threshold": 2}, "between 0 and 1"),
        ({"method": "magic"}, "not a method"),
        ({"table": pd.DataFrame({"a": [1.0, 2.0]})}, "takes neither a matrix.*amount"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(SkewlightError, match=message):
        register(tmp_path / "bundle", **options)


def test_training_rows_are_kept_only_when_asked(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("skewlight.registration.register.MOST_KEPT_ROWS", 200)
    table = models.payments(300, 0).assign(fraud=lambda rows: (rows.amount > 30).astype(int))
    skewlight.register(models.PAYMENTS, table, tmp_path / "b", label="fraud", keep_rows=True)
    rows, labels = skewlight.load(tmp_path / "b").kept_rows
    kept = rows.to_pandas().assign(fraud=labels.astype(int))
    assert len(kept.merge(table)) == len(kept) == 200
    assert bundle.kept_rows is None


def wide_model(rows):
    """A kink, a step and an interaction among many straight lines."""
    bent = np.abs(rows[:, 0]) + (rows[:, 1] > 0.3) + rows[:, 2] * np.tanh(rows[:, 3])
    return bent + rows[:, 4:].sum(axis=1) / 20


def test_a_wide_model_is_probed_sparsely_and_as_well(tmp_path, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 70))).add_prefix("x")
    table.loc[::9, "x5"] = 0

    def reference(name):
        bundle = skewlight.register(f"{__name__}:wide_model", table, tmp_path / name, max_error=0.5)
        return bundle.reference

    sparse = reference("sparse")
    monkeypatch.setattr("skewlight.registration.feature_responses._MOST_FULLY_PROBED_FEATURES", 100)
    full = reference("full")
    assert (sparse.tracks.curves == full.tracks.curves).all()
    truth = full.backgrounds.responses
    error = np.abs(sparse.backgrounds.responses - truth).mean(axis=1)
    assert error.any()
    assert (error <= 0.002 + 0.04 * np.abs(truth).mean(axis=1)).all()
