"""Tables as people save them give the clean file's values, or a message that names the cause."""

import numpy as np
import pyarrow as pa
import pytest

from skewlight import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.rows import concatenate
from skewlight.schema.times import parse_time
from skewlight.tables.columns import infer_feature, to_rows
from skewlight.tables.reading import read_table
from skewlight.tables.time_columns import to_times

CITY = Feature("city", "categorical", "text", ("01234", "7", "Malmö"))
FEATURES = (Feature("net amount"), CITY)
CLEAN = "net amount,city\n1234.5,Malmö\n,01234\n-0.25,Oslo\n"
EXPECTED = [
    {"net amount": 1234.5, "city": "Malmö"},
    {"net amount": None, "city": "01234"},
    {"net amount": -0.25, "city": "Oslo"},
]
SAVED = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "decimal commas": CLEAN.replace(",", ";")
    .replace("1234.5", "1.234,5")
    .replace("0.25", "0,25")
    .encode(),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "title": ("Payments, March\nExported today\n\n" + CLEAN)
    .replace("Payments, ", "Payments ")
    .encode(),
    "padded title": ("Payments,\n,\n" + CLEAN + ",\n\n").encode(),
    "header case": CLEAN.replace("net amount,city", " Net_Amount , CITY").encode(),
    "null word": CLEAN.replace("\n,", "\nNA,").encode(),
    "saved index": b",net amount,city\n0,1234.5,Malm\xc3\xb6\n1,,01234\n2,-0.25,Oslo\n",
    "JSON Lines": (
        '{"net amount": 1234.5, "city": "Malmö"}\n\n{"net amount": NaN, "city": "01234"}\n'
        '{"net amount": "-0.25", "city": "Oslo"}'
    ).encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_ways_of_saving(tmp_path, saved):
    (tmp_path / "rows").write_bytes(SAVED[saved])
    assert to_rows(tmp_path / "rows", FEATURES).to_dicts() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('net amount,city\n"1,234",Oslo\n', "decimals or thousands"),
        ("net amount,city\n1,Oslo\nmany,Oslo\n", "row 2 holds 'many'"),
        ("net amount,city\ninf,Oslo\n", "too large"),
        ("net amount,town\n1,Oslo\n", "no column 'city'"),
        ("city,city\n1,Oslo\n", "more than one column"),
        ("net amount,city\n1,Oslo\n2,Oslo\n3,Oslo,Norway\n", "Expected 2 columns"),
        ("", "empty"),
    ],
)
def test_refusals(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(SkewlightError, match=message):
        to_rows(tmp_path / "rows.csv", FEATURES)


def test_one_category_in_three_spellings():
    rows = to_rows([{"city": value} for value in (7, "7", 7.0, "007")], (CITY,))
    assert [row["city"] for row in rows.to_dicts()] == ["7", "7", "7", "007"]


def test_postcodes_keep_their_zeros(tmp_path):
    (tmp_path / "rows.csv").write_text("code\n01234\n98765\n")
    assert infer_feature(read_table(tmp_path / "rows.csv"), "code", "code", "any").categories == (
        "01234",
        "98765",
    )


def test_batches_agree_on_unseen_categories():
    parts = [to_rows({"city": names}, (CITY,)) for names in (["a", "b"], ["b", "7", "c"])]
    assert [row["city"] for row in concatenate(parts).to_dicts()] == ["a", "b", "b", "7", "c"]


@pytest.mark.parametrize(
    "time",
    [
        "2013-02-08T14:05:00Z",
        "2013-02-08 14:05",
        "2013-02-08T09:05:00-05:00",
        1360332300,
        "1360332300000",
        1360332300e9,
    ],
)
def test_event_times_on_a_host_that_is_not_on_utc(time, monkeypatch):
    import time as clock

    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        clock.tzset()
        found = parse_time(time)
    clock.tzset()
    assert found == 1360332300


@pytest.mark.parametrize(
    "days",
    [["08/02/2013", "28/02/2013"], ["2/8/2013", "2/28/2013"], ["8 Feb 2013", "Feb 28, 2013"]],
)
def test_spelled_dates(days):
    assert np.array_equal(to_times(pa.table({"day": days}), "day"), [1360281600, 1362009600])


def test_a_date_that_reads_both_ways_is_refused():
    with pytest.raises(SkewlightError, match="day or the month first"):
        to_times(pa.table({"day": ["01/02/2013", "03/02/2013"]}), "day")


@pytest.mark.parametrize("flaw", ["#DIV/0!", "(1.5)", "$3"])
def test_numbers_with_a_flaw_do_not_become_categories(tmp_path, flaw):
    (tmp_path / "rows.csv").write_text("\n".join(["x", flaw, *map(str, range(30))]))
    with pytest.raises(SkewlightError, match=r"row 1 holds.*--categorical"):
        infer_feature(read_table(tmp_path / "rows.csv"), "x", "x", "any")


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
