"""Batches, files and their locations."""

import stat
from contextlib import closing

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.audit.prediction_search import PredictionQuery, search
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database
from skewlight.store.ledger import files, folding, id_filters, location
from skewlight.store.ledger.file_stores import open_store
from skewlight.store.ledger.reading import Ledger, LedgerUnavailable
from tests.store.ledger.stored_rows import DAY, START, append, fold, listed, scanned

sqlite_only = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@pytest.fixture
def small_files(monkeypatch):
    """Files are full at 100 rows, so that a test needs few."""
    monkeypatch.setattr(folding, "_SMALL_ROWS", 100)


def fill(database, model_id, batches=10, rows=300, days=6, shuffled=False):
    seconds = np.linspace(0, days * DAY - 1, batches * rows).round()
    if shuffled:
        np.random.default_rng(0).shuffle(seconds)
    for start in range(0, batches * rows, rows):
        numbers = np.arange(start, start + rows)
        ids = [f"e{number}" for number in numbers]
        append(database, model_id, ids, seconds[numbers], feature_amount=numbers / 7)


def stored_names(database):
    with database.read() as transaction:
        return open_store(database, location.current(transaction)).names()


@pytest.mark.parametrize("shuffled", [False, True])
def test_folding_keeps_every_row(database, model_id, small_files, shuffled):
    fill(database, model_id, shuffled=shuffled)
    before = scanned(database, model_id)
    fold(database)
    assert scanned(database, model_id) == before
    assert [row["serial"] for row in before] == list(range(1, 3_001))
    assert [len(part.days) for part in listed(database)] == [1] * 6
    assert stored_names(database) == {part.name for part in listed(database)}


@sqlite_only
def test_duckdb_reads_the_folder(database, model_id, small_files, tmp_path):
    fill(database, model_id)
    fold(database)
    folder = tmp_path / "audit.db.ledger"
    query = f"""SELECT model, count(DISTINCT id), sum(feature_amount)
        FROM read_parquet('{folder}/predictions/**/*.parquet', union_by_name = true) GROUP BY 1"""
    total = pytest.approx(sum(range(3_000)) / 7)
    assert duckdb.sql(query).fetchall() == [("payments", 3_000, total)]
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_postgres_keeps_the_files_itself(database, url, model_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(database, model_id)
    fold(database)
    assert not list(tmp_path.iterdir())
    with closing(Database(url)) as elsewhere:
        assert len(scanned(elsewhere, model_id)) == 3_000


@sqlite_only
def test_a_quiet_model_does_not_get_a_file_for_each_day(database, model_id):
    for day in range(40):
        append(database, model_id, [f"d{day}"], day * DAY)
        fold(database)
    [part] = listed(database)
    assert part.rows == 40


@sqlite_only
def test_files_of_many_days_are_sorted_out_by_day(database, model_id, small_files):
    for number in range(30):
        ids = [f"{number}-{row}" for row in range(100)]
        append(database, model_id, ids, np.arange(100) % 20 * DAY)
        fold(database)
    files_by_day = np.bincount(np.concatenate([part.days for part in listed(database)]))
    assert files_by_day.max() < 8
    assert len({row["id"] for row in scanned(database, model_id)}) == 3_000


def test_a_scan_survives_folding_and_ignores_later_rows(database, model_id, small_files):
    fill(database, model_id, shuffled=True)
    scan = Ledger(database).scan(model_id, ["id"])
    tables = [next(scan), next(scan)]
    append(database, model_id, ["later"], 0, feature_amount=[1.0])
    fold(database)
    ids = pa.concat_tables([*tables, *scan])["id"].to_pylist()
    assert sorted(ids) == sorted(f"e{number}" for number in range(3_000))


@sqlite_only
@pytest.mark.parametrize("folded", [False, True])
def test_a_scan_takes_a_period_and_a_cursor(database, model_id, small_files, folded):
    fill(database, model_id, shuffled=True)
    everything = scanned(database, model_id)
    since = everything[5]["time"].timestamp() - DAY
    until = everything[5]["time"].timestamp()
    if folded:
        fold(database)
    expected = [
        {"serial": row["serial"], "time": row["time"], "context_absent": None}
        for row in everything[2:]
        if since <= row["time"].timestamp() < until
    ]
    options = {"since": since, "until": until, "after_serial": 2}
    assert scanned(database, model_id, columns=["context_absent"], **options) == expected
    assert len(expected) > 100


def test_finding_by_id_and_by_context(database, model_id, small_files):
    fill(database, model_id)
    append(database, model_id, ["e7", "x"], 9 * DAY, feature_amount=[0.5, 1], context_who=[12, 13])
    fold(database)
    append(database, model_id, ["e7"], 10 * DAY, feature_amount=[2.0], context_who=["12"])
    ledger = Ledger(database)
    assert ledger.find(["e7"])[model_id]["feature_amount"].to_pylist() == [1, 0.5, 2]
    assert ledger.find(["nobody"]) == {}
    by_person = search(database, PredictionQuery(field="who", value="12")).rows.values()
    assert [row["feature_amount"][0].as_py() for row in by_person] == [0.5, 2]


@sqlite_only
def test_a_filter_never_hides_an_id_and_seldom_admits_another(database):
    with database.write() as transaction:
        for part_id in range(1, 41):
            ids = pa.chunked_array([[f"{part_id}-{row}" for row in range(part_id * 50)]])
            id_filters.save(transaction, part_id, id_filters.build(ids))
        wrongly_admitted = 0
        for row in range(400):
            lacking = id_filters.parts_without(transaction, pa.array([f"20-{row}"]))
            assert 20 not in lacking
            wrongly_admitted += 39 - len(lacking)
    assert wrongly_admitted < 0.003 * 39 * 400


@sqlite_only
def test_a_days_revision_changes_with_that_day_alone(database, model_id, small_files):
    fill(database, model_id)
    fold(database)
    before = Ledger(database).day_revisions(model_id)
    append(database, model_id, ["late"], 2 * DAY)
    after = Ledger(database).day_revisions(model_id)
    assert [day for day in before if before[day] != after[day]] == [START // DAY + 2]


@sqlite_only
def test_a_changed_file_is_not_sealed_anew_by_a_merge(database, model_id, tmp_path):
    append(database, model_id, ["a"], 0)
    fold(database)
    [path] = tmp_path.rglob("*.parquet")
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp", b"parquet-cpq"))
    append(database, model_id, ["b"], 0)
    with pytest.raises(LedgerUnavailable, match="changed since it was sealed"):
        fold(database)


@sqlite_only
def test_an_object_store_that_is_away_loses_nothing(database, model_id, minio):
    location.choose(database, minio.new_bucket() + "/ledger")
    fill(database, model_id)
    before = scanned(database, model_id)
    minio.crash()
    try:
        with pytest.raises(SkewlightError, match="wait in the database"):
            LedgerFolder(database).step(final=True)
        assert scanned(database, model_id) == before
    finally:
        minio.start()
    fold(database)
    assert scanned(database, model_id) == before
    assert Ledger(database).find(["e7"])[model_id]["feature_amount"].to_pylist() == [1]
    with database.read() as transaction:
        assert {file.name for file in files.read_register(transaction)} == stored_names(database)


@sqlite_only
def test_files_of_an_earlier_location_stay_readable(database, model_id, small_files, tmp_path):
    fill(database, model_id)
    fold(database)
    location.choose(database, str(tmp_path / "elsewhere"))
    append(database, model_id, ["new"], 7 * DAY)
    fold(database)
    assert len(list((tmp_path / "elsewhere").rglob("*.parquet"))) == 1
    assert len(scanned(database, model_id)) == 3_001


@sqlite_only
@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("ftp://host/path", "takes a folder"),
        ("s3://key:secret@bucket/path", "must not hold credentials"),
        ("s3://bucket/path?secret_key=x", "secret_key"),
        ("s3://no-such-bucket/path", "cannot write"),
        ("/dev/null/ledger", "cannot write"),
    ],
)
def test_an_unfit_location_is_refused(database, minio, choice, cause):
    with pytest.raises(SkewlightError, match=cause):
        location.choose(database, choice)
