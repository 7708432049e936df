"""Tables as people save them give the clean file's values, or a message that names the cause."""

import pytest

from skewlight import SkewlightError
from skewlight.schema.features import Feature
from skewlight.schema.rows import concatenate
from skewlight.tables.columns import infer_feature, to_rows
from skewlight.tables.reading import read_table

CITY = Feature("city", "categorical", "text", ("01234", "7", "Malmö"))
FEATURES = (Feature("net amount"), CITY)
CLEAN = "net amount,city\n1234.5,Malmö\n,01234\n-0.25,Oslo\n"
EXPECTED = [
    {"net amount": 1234.5, "city": "Malmö"},
    {"net amount": None, "city": "01234"},
    {"net amount": -0.25, "city": "Oslo"},
]
FILE_CONTENTS = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "decimal commas": "net amount;city\n1.234,5;Malmö\n;01234\n-0,25;Oslo\n".encode(),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "title": ("Payments March\nExported today\n\n" + CLEAN).encode(),
    "padded title": ("Payments,\n,\n" + CLEAN + ",\n\n").encode(),
    "header case": CLEAN.replace("net amount,city", " Net_Amount , CITY").encode(),
    "null word": CLEAN.replace("\n,", "\nNA,").encode(),
    "saved index": b",net amount,city\n0,1234.5,Malm\xc3\xb6\n1,,01234\n2,-0.25,Oslo\n",
    "JSON Lines": (
        '{"net amount": 1234.5, "city": "Malmö"}\n\n{"net amount": NaN, "city": "01234"}\n'
        '{"net amount": "-0.25", "city": "Oslo"}'
    ).encode(),
}


@pytest.mark.parametrize("way_of_saving", FILE_CONTENTS)
def test_ways_of_saving(tmp_path, way_of_saving):
    (tmp_path / "rows").write_bytes(FILE_CONTENTS[way_of_saving])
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
    feature = infer_feature(read_table(tmp_path / "rows.csv"), "code", "code", "any")
    assert feature.categories == ("01234", "98765")


def test_batches_agree_on_unseen_categories():
    parts = [to_rows({"city": names}, (CITY,)) for names in (["a", "b"], ["b", "7", "c"])]
    assert [row["city"] for row in concatenate(parts).to_dicts()] == ["a", "b", "b", "7", "c"]


@pytest.mark.parametrize("flaw", ["#DIV/0!", "(1.5)", "$3"])
def test_numbers_with_a_flaw_do_not_become_categories(tmp_path, flaw):
    (tmp_path / "rows.csv").write_text("\n".join(["x", flaw, *map(str, range(30))]))
    with pytest.raises(SkewlightError, match=r"row 1 holds.*--categorical"):
        infer_feature(read_table(tmp_path / "rows.csv"), "x", "x", "any")
