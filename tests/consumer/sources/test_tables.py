"""A table gives the ledger exactly its rows, however it is written and however often it is read."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import skewlight
from harness.pipeline import pipeline
from skewlight.analysis.notebook.connection import Connection
from skewlight.store.ledger import location
from skewlight.store.status import read_rejects, read_status
from skewlight.tables import chunks
from tests.support.models import three_way
from tests.support.tables import assert_ledger_holds, open_consumer, predictions, read


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 6_000)
    monkeypatch.setattr(chunks, "_CHUNK_CELLS", 700)


def counts(run):
    [status] = read_status(run.database)
    return status["events"], status["rejected"]


def as_spreadsheet(table):
    """Semicolons, decimal commas, day first, other letter case, a title and a footer."""
    written = table.assign(time=table["time"].dt.strftime("%d.%m.%Y %H:%M")).rename(
        columns=str.title
    )
    body = written.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n", na_rep="N/A")
    return f"Scores for M\u00e4rz\r\n\r\n{body}(400 rows)\r\n".encode("cp1252")


WRITERS = {
    "parquet": lambda table: table.astype({"shop": "category"}).to_parquet(row_group_size=150),
    "csv": lambda table: table.to_csv(index=False).encode(),
    "gzip": lambda table: gzip.compress(table.to_csv(index=False, quoting=1).encode()),
    "utf-16": lambda table: table.to_csv(sep="\t").encode("utf-16"),
    "spreadsheet": as_spreadsheet,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_spelling_gives_the_same_rows(run, tmp_path, small_chunks, kind):
    # The first chunks have only days up to the 12th, so they cannot tell the day from the month.
    table = predictions(400, step="1h")
    table.loc[[5, 390], ["amount", "shop"]] = np.nan
    table.loc[::7, "customer"] = 'two\nlines, "quoted"; \u00e4'
    (tmp_path / "scores").write_bytes(WRITERS[kind](table))
    assert read(run, tmp_path / "scores").failures == []
    assert_ledger_holds(
        run, table.rename(columns={"customer": "Customer"}) if kind == "spreadsheet" else table
    )
    assert counts(run) == (400, 0)


@pytest.mark.parametrize("kind", ["parquet", "spreadsheet"])
def test_a_run_that_is_cut_off_after_every_batch_counts_each_row_once(
    run, tmp_path, small_chunks, kind
):
    # Without the ledger no repeat is recognised, so only the positions can make this right.
    location.choose(run.database, "off")
    content = WRITERS[kind](predictions(400, step="1h"))
    for attempt in range(12):
        path = tmp_path / f"renamed-{attempt}"
        path.write_bytes(content)
        source, consumer = open_consumer(run, path)
        consumer.step()
        source.poll()
        consumer.close()
        assert attempt or 0 < counts(run)[0] < 400
    assert counts(run) == (400, 0)


def test_a_csv_that_grows_goes_on_where_it_stopped(run, tmp_path):
    location.choose(run.database, "off")
    text = predictions(90).to_csv(index=False)
    lines = text.splitlines(keepends=True)
    path = tmp_path / "scores.csv"
    stages = ["".join(lines[:31]), "".join(lines[:61]) + lines[61][:20], text.rstrip(), text]
    for stage, expected in zip(stages, [(30, 0), (60, 1), (90, 0), (90, 0)], strict=True):
        path.write_text(stage)
        read(run, path)
        assert counts(run) == expected


def test_bad_rows_are_set_aside_under_their_line_numbers(run, tmp_path, small_chunks):
    table = predictions(300)
    written = table.astype({"amount": object, "time": object})
    written.loc[10, "amount"] = "lots"
    written.loc[200, "time"] = "yesterday"
    lines = written.to_csv(index=False, sep=";", decimal=",").splitlines(keepends=True)
    lines[101] = "000100;too;short\n"
    lines[151] = lines[151].replace(";000\n", ';5" disk\n')
    table.loc[150, "customer"] = '5" disk'
    (tmp_path / "scores.csv").write_text("".join(lines))
    assert read(run, tmp_path / "scores.csv").failures == []
    assert_ledger_holds(run, table.drop([10, 100, 200]))
    rejects = list(read_rejects(run.database))
    assert [reject["position"] for reject in rejects] == [12, 102, 202]
    assert [json.loads(reject["payload"])["id"] for reject in rejects] == [
        "000010",
        "000100",
        "000200",
    ]


def test_map_renames_columns_and_serves_a_table_of_labels_too(run, tmp_path):
    table = predictions(40)
    names = {"id": "Request ID", "prediction": "score", "age": "customer_age"}
    written = pa.Table.from_pandas(table.rename(columns=names).drop(columns="time").reset_index())
    meta = pa.StructArray.from_arrays([pa.array(table["time"])], ["served at"])
    pq.write_table(written.append_column("meta", meta), tmp_path / "scores.parquet")
    (tmp_path / "labels.csv").write_text(
        "Request ID,Outcome,amount\n000003,1,5\n000004,0,5\n000005,,5\n"
    )
    mapping = [
        "id=Request ID",
        "prediction=score",
        "age=customer_age",
        'time=meta."served at"',
        "label=outcome",
    ]
    assert read(run, tmp_path / "*s.[cp]*", mapping=mapping).failures == []
    assert_ledger_holds(run, table)
    stored = Connection(run.database).predictions()
    assert stored.dropna(subset="label").set_index("id")["label"].to_dict() == {
        "000003": 1,
        "000004": 0,
    }
    assert list(stored["context_index"]) == list(range(40))


def test_a_table_without_predictions_is_scored(run, tmp_path):
    table = predictions(50)
    table.drop(columns="prediction").to_csv(tmp_path / "rows.csv", index=False)
    read(run, tmp_path / "rows.csv")
    stored = Connection(run.database).predictions()
    assert list(stored["prediction"]) == pytest.approx(list(table["prediction"]), abs=1e-5)


@pytest.mark.parametrize(
    ("change", "mapping", "cause"),
    [
        (lambda table: table.drop(columns="id"), [], "no column 'id'"),
        (lambda table: table[["id", "time", "prediction"]], [], "none of the features"),
        (lambda table: table.drop(columns=["prediction", "age"]), [], "scored without 'age'"),
        (
            lambda table: table.rename(columns={"prediction": "score"}),
            ["prediction=scroe"],
            "'scroe', which --map names",
        ),
        (lambda table: table.assign(time="03/04/2026"), [], "the day or the month first"),
        (lambda table: table.assign(amount="1,250"), [], "decimals or thousands"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused_whole(run, tmp_path, change, mapping, cause):
    change(predictions(30)).to_csv(tmp_path / "scores.csv", index=False)
    [failure] = read(run, tmp_path / "scores.csv", mapping=mapping).failures
    assert cause in failure
    assert "scores.csv" in failure
    assert counts(run) == (0, 0)


def test_classes_in_columns_and_features_named_like_fields(tmp_path):
    features = pd.DataFrame(
        np.random.default_rng(0).normal(size=(600, 3)), columns=["Time", "model", "x"]
    )
    bundle = skewlight.register(f"{__name__}:by_position", features, tmp_path / "bundle")
    rows = features[:30]
    served = pd.DataFrame(by_position(rows)).add_prefix("prediction_")
    table = predictions(30)[["id", "time"]].join(served).join(rows)
    table.to_csv(tmp_path / "scores.csv", index=False)
    with pipeline(bundle) as run:
        assert read(run, tmp_path / "scores.csv").failures == []
        assert_ledger_holds(run, table.rename(columns={"model": "feature_model"}))


def by_position(rows):
    return three_way(np.asarray(rows))
