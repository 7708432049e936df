"""A population that moves raises no page, and a break in the same traffic does."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import skewlight
from harness.count_replay import CountReplay, binned_events
from harness.pipeline import pipeline
from skewlight.stats.constants import BLOCK_EVENTS
from tests.golden.scenarios import BUNDLES
from tests.support.models import payments

TRAINING_ROWS = 16_000
#: The served rows begin a while after the training rows end.
FIRST_SERVED = 18_000
ROWS_PER_YEAR = 7_000
ROWS_PER_DAY = 600


def orders(start, count):
    """Prices creep up, the year turns, the hour follows the clock, and each shop has its goods."""
    position = np.arange(start, start + count)
    random = np.random.default_rng(start)
    is_north = random.random(count) < 0.5
    return pd.DataFrame(
        {
            "price": random.normal(50 + position / 2_000, 8),
            "year": 2020.0 + position // ROWS_PER_YEAR,
            "hour": position % ROWS_PER_DAY * 24.0 // ROWS_PER_DAY,
            "shop": np.where(is_north, "north", "south"),
            "goods": np.where(is_north ^ (random.random(count) < 0.15), "coats", "hats"),
            "weight": random.normal(10 + 2 * is_north, 2),
            "items": random.integers(1, 9, count).astype(float),
        }
    )


def return_risk(rows):
    numbers = rows[["price", "year", "hour", "weight", "items"]].fillna(0).clip(-1e4, 1e4)
    score = (numbers - [55, 2021, 12, 11, 4]) @ [0.1, 0.3, 0.05, 0.2, 0.2]
    score += (rows["shop"] == "north") + 0.5 * (rows["goods"] == "coats")
    return expit(score.to_numpy(float).clip(-30, 30) - 3)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("breaks") / "orders"
    return skewlight.register(f"{__name__}:return_risk", orders(0, TRAINING_ROWS), folder)


def serve(replay, bundle, rows):
    """Return each page's feature, and the number of these rows that came before it."""
    times = pd.Series(pd.date_range("2026", periods=len(rows), freq="10s"))
    events = binned_events(bundle, rows, times)
    pages = []
    for end in range(BLOCK_EVENTS, len(rows) + 1, BLOCK_EVENTS):
        pages += [
            (head.feature, end) for head in replay.add_block(events[end - BLOCK_EVENTS : end])
        ]
        replay.restart()
    return pages


@pytest.fixture(scope="module")
def drifted(bundle):
    """The monitor after 16,000 sound events, and the pages that it raised."""
    replay = CountReplay(bundle)
    return replay, serve(replay, bundle, orders(FIRST_SERVED, 16_000))


def next_orders(count):
    return orders(FIRST_SERVED + 16_000, count)


def test_creeping_prices_a_new_year_and_the_clock_are_only_shifts(drifted):
    replay, pages = drifted
    assert pages == []
    assert {alert.cause for alert in replay.alerts} == {"shift"}
    features = {
        member.finding.feature for alert in replay.alerts for member in alert.members.values()
    }
    assert "price" in features


STEPS = {
    "offset": ("price", lambda rows: rows.price - 6),
    "null": ("price", lambda rows: rows.price.mask(rows.index % 4 == 0)),
    "year in two digits": ("year", lambda rows: rows.year - 2000),
    "stuck clock": ("hour", lambda rows: 0.0),
    "renamed code": ("goods", lambda rows: rows.goods.replace("coats", "COATS")),
    "swap of equally common codes": (
        "shop",
        lambda rows: rows.shop.map({"north": "south", "south": "north"}),
    ),
    "broken join": ("shop", lambda rows: rows.shop.to_numpy()[::-1]),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_break_in_drifting_traffic_pages_once_and_ends(bundle, drifted, name):
    feature, faulty_values = STEPS[name]
    replay = drifted[0].copy()
    rows = next_orders(10_000)
    faulty = rows[:3_000].assign(**{feature: faulty_values})
    ((paged_feature, events),) = serve(replay, bundle, faulty)
    assert paged_feature == feature
    assert events <= 2_000
    assert serve(replay, bundle, rows[3_000:]) == []
    assert not replay.broken_features()


def test_a_roll_out_pages(bundle, drifted):
    rows = next_orders(10_000)
    is_hit = np.random.default_rng(0).random(len(rows)) < rows.index / len(rows)
    faulty = rows.assign(weight=rows.weight.mask(is_hit, rows.weight - 4))
    assert [feature for feature, _ in serve(drifted[0].copy(), bundle, faulty)] == ["weight"]


@pytest.mark.parametrize(("offset", "paged_features"), [(8, []), (-20, ["price"])])
def test_skew_from_the_first_event_pages_unless_it_carries_on_the_trend(
    bundle, offset, paged_features
):
    rows = orders(FIRST_SERVED, 2_000).assign(price=lambda rows: rows.price + offset)
    assert [feature for feature, _ in serve(CountReplay(bundle), bundle, rows)] == paged_features


def test_a_bundle_without_movements_and_pairs_is_still_monitored():
    old = skewlight.load(BUNDLES / "payments")
    assert not old.reference.movements.swings.size
    rows = payments(4_000, 1)
    rows.loc[3_000:, "age"] += 30
    assert [feature for feature, _ in serve(CountReplay(old), old, rows)] == ["age"]


def test_a_disagreement_pages_through_the_pipeline(bundle):
    rows = orders(FIRST_SERVED, 4_500)
    rows.loc[2_500:, "shop"] = rows.shop.map({"north": "south", "south": "north"})
    with pipeline(bundle) as run:
        (page,) = run.feed(rows).pages()
    assert (page["feature"], page["cause"]) == ("shop", "break")
    assert page["details"]["disagrees_with"] == "goods"


def test_many_equally_likely_postcodes_raise_nothing(tmp_path):
    def addresses(count, seed):
        codes = np.random.default_rng(seed).integers(2_000, size=count)
        return pd.DataFrame({"postcode": [f"P{code}" for code in codes]})

    bundle = skewlight.register(f"{__name__}:postcode_risk", addresses(8_000, 0), tmp_path / "b")
    replay = CountReplay(bundle)
    assert serve(replay, bundle, addresses(32_000, 1)) == []
    assert replay.alerts == []


def postcode_risk(rows):
    codes = pd.to_numeric(rows["postcode"].astype(str).str[1:], errors="coerce").fillna(0)
    return expit(np.sin(codes.to_numpy(float)) * 2 - 1)
