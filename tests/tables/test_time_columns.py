"""A column of times is read in every usual spelling, and refused where it is ambiguous."""

import time

import numpy as np
import pyarrow as pa
import pytest

from skewlight import SkewlightError
from skewlight.schema.times import parse_time
from skewlight.tables.reading import read_table
from skewlight.tables.time_columns import to_times


@pytest.mark.parametrize(
    "spelling",
    [
        "2013-02-08T14:05:00Z",
        "2013-02-08 14:05",
        "2013-02-08T09:05:00-05:00",
        1360332300,
        "1360332300000",
        1360332300e9,
    ],
)
def test_event_times_on_a_host_that_is_not_on_utc(spelling, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        seconds = parse_time(spelling)
    time.tzset()
    assert seconds == 1360332300


@pytest.mark.parametrize(
    "days",
    [["08/02/2013", "28/02/2013"], ["2/8/2013", "2/28/2013"], ["8 Feb 2013", "Feb 28, 2013"]],
)
def test_spelled_dates(days):
    assert np.array_equal(to_times(pa.table({"day": days}), "day"), [1360281600, 1362009600])


def test_a_date_that_reads_both_ways_is_refused():
    with pytest.raises(SkewlightError, match="day or the month first"):
        to_times(pa.table({"day": ["01/02/2013", "03/02/2013"]}), "day")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([41313.5, 41314], [1360324800, 1360368000]),
        (["41313,5", "41314"], [1360324800, 1360368000]),
        ([20130208, 20130209], [1360281600, 1360368000]),
        ([0, 41314], [0, 41314]),
    ],
)
def test_times_as_numbers(cells, expected):
    assert to_times(read_table({"time": cells}), "time").tolist() == expected
