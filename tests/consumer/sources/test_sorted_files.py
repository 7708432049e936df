"""Files that overlap in time, and unsorted tables, are read in order of time and only once."""

import gzip
from contextlib import closing

import pandas as pd
import pytest

from harness.pipeline import Pipeline
from skewlight.consumer.sources import table_sorting
from skewlight.consumer.sources.file_listing import FileListing
from skewlight.consumer.sources.settling import SettlingFiles
from skewlight.store.ledger import location
from skewlight.store.ledger.reading import Ledger
from skewlight.store.status import read_rejects, read_status
from tests.consumer.sources.test_file_sets import as_events
from tests.support.clock import ShiftedClock
from tests.support.tables import open_consumer, predictions, read


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(table_sorting, "SLICE_ROWS", 512)


def month(rows):
    return predictions(rows).assign(
        time=pd.date_range("2026-03-01", "2026-03-31", rows, tz="UTC").floor("s")
    )


def stored_rows(run):
    parts = Ledger(run.database).scan(1, ["id", "feature_shop"])
    return pd.concat(part.to_pandas() for part in parts).sort_values("serial")


def test_regions_of_one_month_are_merged_by_time(database, bundle, tmp_path):
    run = Pipeline(database, bundle)
    table = month(2000)
    (tmp_path / "in").mkdir()
    table[0::3].to_parquet(tmp_path / "in/north.parquet")
    table[1::3][::-1].to_parquet(tmp_path / "in/south.parquet", row_group_size=70)
    table[2::3].to_csv(tmp_path / "in/west.csv", index=False)
    (tmp_path / "in/damaged.parquet").write_bytes(table.to_parquet()[:-50])
    source = read(run, tmp_path / "in")
    assert ["damaged.parquet" in failure for failure in source.failures] == [True]
    assert source.share_read == 1
    assert list(stored_rows(run)["id"]) == list(table["id"])


def test_two_servers_logs_are_merged_by_time_and_may_grow(run, tmp_path):
    table = month(1300)
    (tmp_path / "a.jsonl").write_bytes(as_events(table[0:1200:2]) + b"no event\n")
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(as_events(table[1:1200:2])))
    assert read(run, tmp_path / "*.jsonl*").failures == []
    with (tmp_path / "a.jsonl").open("ab") as log:
        log.write(as_events(table[1200:]))
    read(run, tmp_path / "*.jsonl*")
    assert list(stored_rows(run)["id"]) == list(table["id"])
    [status] = read_status(run.database)
    assert (status["repeated"], status["rejected"]) == (0, 1)


def test_parts_that_appear_one_after_another_are_ready_together(tmp_path):
    clock = ShiftedClock()
    settling = SettlingFiles(clock)
    ready_counts = []
    for second in range(6):
        if second < 4:
            (tmp_path / f"part-{second}.csv").write_text("id,label\n")
        ready_counts.append(len(settling.ready_among(FileListing(str(tmp_path)).files())))
        clock.advance(1)
    assert ready_counts == [0, 0, 0, 0, 0, 4]


def test_parts_with_one_timestamp_are_mixed_evenly(run, tmp_path):
    table = predictions(1500).assign(time=pd.Timestamp("2026-03-01", tz="UTC"))
    table.to_parquet(tmp_path / "in", partition_cols=["shop"], index=False)
    read(run, tmp_path / "in")
    stored = stored_rows(run)
    assert sorted(stored["id"]) == list(table["id"])
    shops = stored["feature_shop"]
    for part in shops[:500], shops[-500:]:
        assert (part == "north").mean() == pytest.approx((shops == "north").mean(), abs=0.08)


@pytest.mark.parametrize(
    ("column", "suffix"), [("shop", "parquet"), ("amount", "csv"), ("id", "csv")]
)
def test_a_batch_that_is_ordered_by_a_feature_is_mixed(run, tmp_path, column, suffix):
    table = predictions(600).assign(time="2026-03-01T02:00:00Z").sort_values(column)
    getattr(table, f"to_{suffix}")(tmp_path / f"night.{suffix}", index=False)
    read(run, tmp_path / f"night.{suffix}")
    places = pd.Series(range(600), table["id"])[stored_rows(run)["id"]].reset_index(drop=True)
    correlation = places.corr(pd.Series(range(600)))
    assert correlation == pytest.approx(1 if column == "id" else 0, abs=0.15)


def test_an_unsorted_table_that_is_cut_off_and_grows_counts_once_without_a_ledger(run, tmp_path):
    location.choose(run.database, "off")
    lines = month(1500).sample(frac=1, random_state=0).to_csv(index=False).splitlines(True)
    lines[700] = "short,line\n"
    path = tmp_path / "month.csv"
    path.write_text("".join(lines[:1401]))
    is_finished = False
    while not is_finished:
        source, consumer = open_consumer(run, path)
        with closing(consumer):
            while not (source.share_read or consumer.finished):
                consumer.step()
            is_finished = source.share_read == 1
    read(run, path)
    path.write_text("".join(lines))
    read(run, path)
    read(run, path.rename(tmp_path / "renamed.csv"))
    assert read_status(run.database)[0]["events"] == 1499
    assert [reject["position"] for reject in read_rejects(run.database)] == [701]
