"""A feature with thousands of categories raises an alert when it changes, and only then."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, TargetEncoder
from sklearn.tree import DecisionTreeClassifier

import skewlight
from harness.pipeline import pipeline
from skewlight.stats.good_turing import forecast_counts

#: The relative frequency of each postcode, for several shapes of distribution.
POPULARITY = {
    "equal": np.ones(2_000),
    "long tail": 1 / np.arange(1, 20_001),
    "popular where risky": np.repeat([2.0, 1.0], [500, 1_500]),
    "mostly unseen": np.ones(30_000),
}


def applications(popularity, count, seed):
    """Loan applications and their labels. The first quarter of the postcodes is riskier."""
    random = np.random.default_rng(seed)
    codes = random.choice(len(popularity), count, p=popularity / popularity.sum())
    rows = pd.DataFrame({"debt": random.normal(size=count), "postcode": codes})
    risk = rows.debt + 1.5 * (codes < len(popularity) // 4) - 2.5
    labels = (risk + random.logistic(size=count) > 0).astype(int)
    return rows.assign(postcode=rows.postcode.map("P{:05d}".format)), labels


def register(popularity, encoding, folder):
    """A tree gives many postcodes one effect. With target encoding, effects follow the counts."""
    rows, labels = applications(popularity, 12_000, seed=0)
    if encoding == "ordinal":
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        classifier = DecisionTreeClassifier(max_depth=4, min_samples_leaf=50, random_state=0)
    else:
        encoder = TargetEncoder(cv=KFold(5))
        classifier = LogisticRegression()
    columns = make_column_transformer((encoder, ["postcode"]), remainder="passthrough")
    model = make_pipeline(columns, classifier).fit(rows, labels)
    return skewlight.register(model, rows, folder / "bundle")


@pytest.mark.parametrize("encoding", ["ordinal", "target"])
@pytest.mark.parametrize("shape", POPULARITY)
def test_unchanged_traffic_raises_nothing(shape, encoding, tmp_path):
    with pipeline(register(POPULARITY[shape], encoding, tmp_path), rate=0.002) as run:
        assert run.feed(applications(POPULARITY[shape], 20_000, seed=1)[0]).alerts() == []


@pytest.fixture(scope="module", params=["equal", "long tail"])
def registered(request, tmp_path_factory):
    popularity = POPULARITY[request.param]
    return popularity, register(popularity, "ordinal", tmp_path_factory.mktemp("postcodes"))


@pytest.mark.parametrize(
    ("share", "value", "words"),
    [
        (0.1, "p00001", "'p00001'|unseen in training"),
        (0.02, None, "missing"),
        (0.05, "P01500", "'P0"),
    ],
)
def test_a_fault_in_a_few_rows_is_still_found(registered, share, value, words):
    popularity, bundle = registered
    rows, _ = applications(popularity, 4_000, seed=2)
    rows.loc[np.random.default_rng(3).random(len(rows)) < share, "postcode"] = value
    with pipeline(bundle, rate=0.002) as run:
        alerts = run.feed(rows).alerts()
    summaries = [alert["summary"] for alert in alerts if alert["feature"] == "postcode"]
    assert any(re.search(words, summary) for summary in summaries)


def test_a_move_away_from_the_risky_postcodes_is_still_found(registered):
    popularity, bundle = registered
    moved = popularity * np.where(np.arange(len(popularity)) < len(popularity) // 4, 0.3, 1)
    with pipeline(bundle, rate=0.002) as run:
        alerts = run.feed(applications(moved, 4_000, seed=2)[0]).alerts()
    assert "postcode" in [alert["feature"] for alert in alerts]


def test_forecasts_match_the_closed_form_for_gamma_rates():
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(shape=3, scale=2, size=50_000))
    checked = (counts > 0) & (counts < 20)
    expected = (counts[checked] + 3) / (1 + 1 / 2)
    assert forecast_counts(counts).posterior[checked] == pytest.approx(expected, rel=0.04)
