"""Reading times in many spellings, which must give the same result in events and in tables."""

import time
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from skewlight import SkewlightError
from skewlight.schema.times import parse_time
from skewlight.tables.time_columns import to_times

MOMENT = datetime(2026, 3, 25, 14, 5, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2026, 3, 25, tzinfo=UTC).timestamp()
#: Spellings of `MOMENT`.
MOMENTS = [
    "2026/03/25 14:05",
    "2026.3.25 14:05:00",
    " 2026-03-25t14:05:00z ",
    "2026-03-25 14:05:00 UTC",
    "2026-03-25 15:05:00 +0100 CET",
    "2026-03-25 15:05:00 CET",
    "2026-03-25T15:05:00+01:00[Europe/Paris]",
    "2026-03-25 19:35 UTC+5:30",
    "2026-03-25 9:05 -5",
    "2026-03-25_14-05-00",
    "2026-03-25 14.05",
    "20260325T140500Z",
    "20260325T0905-05:00",
    "20260325 14:05",
    "20260325140500",
    "202603251405",
    "25/03/2026 14:05",
    "25.03.26, 14:05",
    "3/25/2026 2:05\u202fPM",
    "March 25th, 2026 at 2:05 p.m.",
    "25-MAR-26 14:05",
    "14:05 25 Mar 2026",
    "14:05 Mar 25 2026",
    "Wed, 25 Mar 2026 14:05:00 GMT",
    "Wed Mar 25 10:05:00 EDT 2026",
    "Wed Mar 25 2026 15:05:00 GMT+0100 (Central European Standard Time)",
    "25/Mar/2026:07:05:00 -0700",
    "2026年3月25日 14:05",
]
#: Spellings of `MIDNIGHT`.
DAYS = ["25 Mar 2026", "2026-03-25", "20260325", 20260325, "2026-W13-3", "Mar 25, 2026 12 AM"]


@pytest.fixture(autouse=True)
def host_in_another_zone(monkeypatch):
    """A reader that used the host's zone would pass unnoticed on a host in UTC."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Chicago")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("spelling", MOMENTS + DAYS)
def test_events_and_tables_read_a_spelling_alike(spelling):
    expected = MOMENT if spelling in MOMENTS else MIDNIGHT
    assert parse_time(spelling) == expected
    assert to_times(pa.table({"time": [spelling]}), "time").tolist() == [expected]


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_epochs_as_text_are_never_taken_for_dates(per_second):
    seconds = [1769072601, *np.random.default_rng(0).integers(10**9, 2 * 10**9, 3000).tolist()]
    texts = [str(second * per_second + per_second // 2) for second in seconds]
    expected = np.array(seconds) + (0.5 if per_second > 1 else 0)
    assert np.abs([parse_time(text) for text in texts] - expected).max() < 1e-5
    assert np.abs(to_times(pa.table({"time": texts}), "time") - expected).max() < 1e-5


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        ("03/04/2026", "day or the month first"),
        ("1.2.3", "day or the month first"),
        ("14:05 3.4.26", "day or the month first"),
        ("Fri, 03 04 2026", "day or the month first"),
        ("2026-03-25 14:05 IST", "zone IST"),
        ("2026-03-25 14:05 CST", "zone CST"),
        ("25 March", "lacks a year"),
        ("2026/03/25 25:05", "does not exist"),
        ("14:05", "neither ISO 8601"),
        ("30 Feb 2026", "neither ISO 8601"),
        ("2026-03-25 14:05 Europe/Paris", "neither ISO 8601"),
        ("now", "neither ISO 8601"),
        ("nan", "neither ISO 8601"),
        ("1e30", "too far"),
    ],
)
def test_a_refusal_names_the_value_and_the_cause(spelling, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        parse_time(spelling)
    assert spelling in str(refusal.value)
    with pytest.raises(SkewlightError, match=f"Column 'time'.*{cause}"):
        to_times(pa.table({"time": [spelling]}), "time")


def test_the_day_first_in_one_cell_does_not_turn_a_year_first_date_around():
    column = pa.table({"time": ["25/03/2026", "04/03/2026", "2026/03/04"]})
    march_fourth = MIDNIGHT - 21 * 86_400
    assert to_times(column, "time").tolist() == [MIDNIGHT, march_fourth, march_fourth]
