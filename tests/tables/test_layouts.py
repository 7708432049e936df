"""Headers, units, totals and notes are never read as data, and data are never left out."""

import numpy as np
import pandas as pd
import pytest

from skewlight import SkewlightError
from skewlight.schema.features import Feature
from skewlight.tables.columns import to_rows
from skewlight.tables.reading import read_table


def payments(rows, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "city": random.choice(["Oslo", "New York", "Lund"], rows),
            "amount": random.lognormal(5, 1, rows).round(2),
            "age": random.integers(18, 80, rows),
            "plan": random.choice(["basic", "plus"], rows),
        }
    )


FRAME = payments(30)
CLEAN = FRAME.to_csv(index=False)
HEADER, _, BODY = CLEAN.partition("\n")
SUMS = f"{FRAME.amount.sum():.2f},{FRAME.age.sum()}"
MEANS = f"{FRAME.amount.mean():.1f},{FRAME.age.mean():.0f}"
MAXIMA = f"{FRAME.amount.max()},{FRAME.age.max()}"


@pytest.fixture
def read(tmp_path, caplog):
    """A function that saves a text as a CSV, and returns the columns that are read from it."""
    caplog.set_level("WARNING", "skewlight")

    def read_text(text):
        (tmp_path / "table.csv").write_text(text, "utf-8")
        return read_table(tmp_path / "table.csv").to_pydict()

    return read_text


@pytest.mark.parametrize(
    "footer",
    [
        f"Total,{SUMS},",
        f"\nGRAND TOTAL:,{SUMS},\n,,,",
        f",{SUMS},Summe",
        f",{SUMS},",
        f"All,{SUMS},All",
        f"Everything,{SUMS},",
        f"Average,{MEANS},",
        f"Total,{SUMS},\nMean,{MEANS},\n\nSource: the ledger,,,",
        f'Total,"{FRAME.amount.sum():,.2f}",,',
        ",Total,5,",
        "(30 rows)",
        "Total,5",
        "\nFigures are provisional",
        "Exported on 2026-03-25 by Ann,,,",
    ],
)
def test_a_footer_is_left_out_and_named(read, footer, caplog):
    assert read(f"{CLEAN}{footer}\n") == read(CLEAN)
    line_number = 33 if footer.startswith("\n") else 32
    assert f"Left out line {line_number} " in caplog.text


@pytest.mark.parametrize("units", [",EUR,years,", "-,(k€),[a],-", ",€,,", "text,float,int,text"])
def test_units_are_left_out_and_named(read, units, caplog):
    assert read(f"{HEADER}\n{units}\n{BODY}") == read(CLEAN)
    assert "Left out line 2 " in caplog.text


def test_totals_in_a_saved_index_and_with_decimal_commas(read):
    summed = pd.concat([FRAME, FRAME[["amount", "age"]].sum().to_frame("Total").T])
    spelling = {"sep": ";", "decimal": ",", "float_format": "%.2f"}
    expected = read(FRAME.astype({"age": float}).to_csv(**spelling))
    assert read(summed.to_csv(**spelling)) == expected


def test_files_joined_end_to_end_have_one_header(read):
    assert read(CLEAN + CLEAN) == read(CLEAN + BODY)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{CLEAN}Total,99999,7777,\n", "line 32 .* totals"),
        (f"{CLEAN}\n\nAverage,1,2,plus\n", "line 34 .* averages"),
        (f"{CLEAN}Total,{SUMS},\nMax,{MAXIMA},\n", "line 33 .* statistics"),
        (f"{CLEAN},,{FRAME.age.sum()},\n", "line 32 .* totals"),
        (f"{CLEAN}Oslo total,{SUMS},\n{BODY}", "line 32 .* subtotal"),
        (f"{HEADER}\nTotal,{SUMS},\n{BODY}", "line 2 .* totals"),
        (f"{HEADER}\nwhere,how much,how old,\n{BODY}", "line 2 .* second header"),
        (f"{CLEAN}Ask Ann about these,,,\n", "line 32 .* note"),
        (f'{HEADER}\n"New\nYork",1,2,plus\n{BODY}Oslo,12', "line 34 has 2"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_may_be_data_is_refused_by_line(read, text, message):
    with pytest.raises(SkewlightError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "brand,litres,price\nShell,30,1.71\nTotal,41,1.69\nEsso,22,1.75\nTotal,35,1.70",
        "brand,litres,price\nShell,30,1.71\nEsso,42,1.75\nTotal,35,1.70",
        "quality,rooms,area\nGood,4,120.5\nPoor,1,40.2\nAverage,3,77.0",
        "name,age\nAnn,30\nBob,41\nMax,52",
        "a,b\n1,0\n2,0\n3,0\n6,0",
        "sex,age\nm,\nf,30\nf,41",
        "city,age,plan\nOslo,30,plus\nLund,41,basic\nNew York,,",
        "review\nFine\nDull\nNote: a great film",
        'id,review\n1,Fine\n2,"Dull\nSource: me"',
    ],
)
def test_rows_that_only_resemble_extras_are_kept(read, text, tmp_path):
    columns = read(text)
    expected = pd.read_csv(tmp_path / "table.csv", dtype=str)
    pd.testing.assert_frame_equal(pd.DataFrame(columns, dtype=str), expected)


def test_no_row_of_a_random_table_is_left_out_or_refused(read):
    random = np.random.default_rng(0)
    for seed in range(300):
        frame = payments(random.choice([1, 2, 3, 4, 6, 40]), seed)
        frame["visits"] = random.poisson(2, len(frame))
        frame["balance"] = random.normal(size=len(frame)).round(1)
        frame = frame[random.permutation(frame.columns)[: random.integers(1, 7)]]
        frame = frame.mask(random.random(frame.shape) < 0.1).dropna(how="all")
        columns = read(frame.to_csv(index=False))
        assert {len(cells) for cells in columns.values()} == {len(frame)}


def test_a_last_row_of_zeros_is_not_the_average_of_sparse_columns(read):
    counts = np.random.default_rng(0).poisson(0.2, (100, 30))
    counts[-1] = 0
    assert len(read(pd.DataFrame(counts).add_prefix("word").to_csv())["word0"]) == 100


@pytest.mark.parametrize(
    "columns",
    [["amount"], ["age", "amount"], ["city", "plan"], ["city"], ["day", "code"], ["code", "age"]],
)
@pytest.mark.parametrize("seed", range(4))
def test_a_file_without_a_header_is_refused(read, columns, seed):
    frame = payments(50, seed)
    frame["day"] = pd.date_range("2026-01-01", periods=50)
    frame["code"] = [f"P{number:04d}" for number in range(seed, 50 + seed)]
    with pytest.raises(SkewlightError, match="no header, since line 1 "):
        read(frame[columns].to_csv(index=False, header=False))


def test_a_first_row_that_counts_up_like_many_others_is_no_header(read):
    with pytest.raises(SkewlightError, match="no header"):
        read("0,1\n" + "1,1\n0,1\n0,0\n1,0\n" * 5)


@pytest.mark.parametrize(
    "names", [[0], [0, 1, 2], [1, 2, 3], [2019, 2020, 2021], [2020, 2010], np.arange(400, 420, 2.5)]
)
@pytest.mark.parametrize("decimals", [0, 6])
@pytest.mark.parametrize("with_label", [False, True])
def test_a_header_of_numbers_is_a_header(read, names, decimals, with_label):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(5, 5000, (60, len(names))).round(decimals), columns=names)
    if with_label:
        frame["label"] = random.choice(["yes", "no"], len(frame))
    columns = read(frame.to_csv(index=False))
    assert list(columns) == list(map(str, frame.columns))
    assert len(columns[str(frame.columns[0])]) == len(frame)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_totals_are_left_out_of_typed_files_too(tmp_path, suffix):
    totals = FRAME[["amount", "age"]].sum().to_frame("Total").T.assign(city="Total")
    frame = pd.concat([FRAME, totals]).astype({"city": "category", "age": "category"})
    frame.index = frame.index.astype(str)
    frame.to_parquet(tmp_path / "table.parquet")
    frame.to_json(tmp_path / "table.jsonl", orient="records", lines=True)
    assert read_table(tmp_path / f"table.{suffix}").to_pydict() == FRAME.to_dict("list")


def test_a_category_is_found_however_an_editor_stored_it(tmp_path):
    (tmp_path / "table.csv").write_text("city\nMalmo\u0308\nNew\u00a0York\n", "utf-8")
    city = Feature("city", "categorical", "text", ("Malmö", "New York"))
    assert to_rows(tmp_path / "table.csv", (city,)).values[:, 0].tolist() == [0, 1]
