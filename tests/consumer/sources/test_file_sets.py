"""Folders, globs and object stores: which files are read, in which order, and when."""

import json
import subprocess
from contextlib import closing

import pandas as pd
import pytest

from harness.pipeline import Pipeline
from harness.running import cli, command, environment
from skewlight.consumer.sources import settling
from skewlight.consumer.sources.file_listing import SourceFile
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database
from skewlight.store.ledger import location
from skewlight.store.ledger.reading import Ledger
from skewlight.store.status import read_rejects, read_status
from skewlight.tables.object_stores import open_object_store
from tests.support.clock import ShiftedClock
from tests.support.models import payment_risk
from tests.support.tables import assert_ledger_holds, open_consumer, predictions, read

FEATURES = ["amount", "age", "shop", "speed", "noise"]


def as_events(table):
    events = [
        {
            "id": row["id"],
            "time": row["time"].isoformat(),
            "prediction": row["prediction"],
            "features": {name: row[name] for name in FEATURES},
            "context": {"customer": row["customer"]},
        }
        for row in table.to_dict("records")
    ]
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def write(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def mixed_files(table):
    """The order of the names is not the order of time."""
    stray = predictions(5, first=900).to_parquet()
    return {
        "z/part-0.snappy.parquet": table[:20].to_parquet(),
        "b.csv": table[20:40].to_csv(index=False).encode(),
        "a/events.jsonl": as_events(table[40:]),
        "_SUCCESS": b"",
        "z/.part-0.snappy.parquet.crc": b"checksum",
        "_temporary/0/part-1.parquet": stray,
        "z/part-1.parquet.tmp": stray,
        "README.md": b"# Scores, by day",
    }


def events_counted(run):
    return read_status(run.database)[0]["events"]


def test_a_mixed_folder_is_read_in_order_of_time_and_only_once(
    database, bundle, tmp_path, monkeypatch
):
    run = Pipeline(database, bundle)
    table = predictions(60)
    write(tmp_path / "in", mixed_files(table))
    source = read(run, tmp_path / "in")
    assert source.failures == []
    assert source.share_read == 1
    assert_ledger_holds(run, table)
    stored = pd.concat(part.to_pandas() for part in Ledger(database).scan(1, ["id"]))
    assert list(stored.sort_values("serial")["id"]) == list(table["id"])
    monkeypatch.delattr(SourceFile, "open")
    assert read(run, tmp_path / "in").failures == []


def test_hive_folders_give_columns_and_a_glob_chooses_among_them(run, tmp_path):
    table = predictions(80).assign(region="S\u00e3o Paulo/SP")
    table.to_parquet(tmp_path / "in", partition_cols=["region", "shop"], index=False)
    read(run, tmp_path / "in/**/shop=*th/*.parquet")
    assert_ledger_holds(run, table[table["shop"].isin(["north", "south"])])
    read(run, tmp_path / "in")
    assert_ledger_holds(run, table)


def test_the_database_and_its_ledger_are_not_taken_for_input(bundle, tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/skewlight.db")) as database:
        run = Pipeline(database, bundle)
        stray = predictions(5, first=900).to_parquet()
        write(
            tmp_path,
            {"a.parquet": predictions(9).to_parquet(), "skewlight.db.ledger/b.parquet": stray},
        )
        assert read(run, tmp_path).failures == []
        assert events_counted(run) == 9


def test_a_bad_file_is_reported_and_stops_no_other(run, tmp_path):
    table = predictions(40)
    whole = table[20:].to_parquet()
    write(
        tmp_path,
        {"a.parquet": whole[:-50], "b.csv": b"x,y\n1,2\n", "c.parquet": table[:20].to_parquet()},
    )
    cut_off, without_ids = read(run, tmp_path).failures
    assert "a.parquet: It is cut off" in cut_off
    assert "b.csv: It has no column 'id'" in without_ids
    write(tmp_path, {"a.parquet": whole})
    assert read(run, tmp_path).failures == [without_ids]
    assert_ledger_holds(run, table)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("nowhere", "No such file"),
        ("*.csv", "has no table"),
        ("ftp://host/a", "cannot read ftp://"),
    ],
)
def test_an_address_without_files_is_an_error(run, tmp_path, monkeypatch, address, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SkewlightError, match=cause):
        read(run, address)


def test_a_watched_folder_waits_for_half_written_files(bundle, tmp_path):
    clock = ShiftedClock()
    clock.sleep = clock.advance
    database = Database(f"sqlite:///{tmp_path}/db", clock=clock)
    run = Pipeline(database, bundle)
    location.choose(database, "off")
    folder = tmp_path / "in"
    _, consumer = open_consumer(run, folder, watch=True)

    def after(seconds):
        until = clock.monotonic() + seconds
        while clock.monotonic() < until:
            consumer.step()
        assert not consumer.finished
        return events_counted(run), len(list(read_rejects(database)))

    table = predictions(60)
    contents = {
        "a.parquet": table[:20].to_parquet(),
        "b.csv": table[20:40].to_csv(index=False).encode(),
        "c.jsonl": as_events(table[40:]),
    }
    assert after(3) == (0, 0)
    # The CSV is cut inside its last cell, so that its last row looks whole.
    write(folder, {name: content[:-2] for name, content in contents.items()})
    assert after(10) == (0, 0)
    write(folder, contents | {"damaged.parquet": b"PAR1 and no more"})
    assert after(1) == (0, 0)
    assert after(5) == (60, 0)
    write(folder, {"b.csv": table[20:45].to_csv(index=False).encode()})
    assert after(settling.PATIENCE_SECONDS + 5) == (65, 1)
    assert "damaged.parquet" in next(read_rejects(database))["reason"]
    consumer.close()
    database.close()


def test_an_object_store_is_read_like_a_folder(run, minio):
    table = predictions(60)
    bucket = minio.new_bucket()
    store, root = open_object_store(bucket)
    for name, content in mixed_files(table).items():
        with store.open_output_stream(f"{root}/day=2026-03-01/{name}", compression=None) as file:
            file.write(content)
    read(run, f"{bucket}/*/z/*.parquet")
    assert_ledger_holds(run, table[:20].assign(day="2026-03-01"))
    assert read(run, f"{bucket}/").failures == []
    assert_ledger_holds(run, table)


def test_fail_on_gives_a_scheduler_its_exit_status(bundle, tmp_path):
    def exit_status(*arguments):
        run = command("run", *arguments, "--source", "in", "--fail-on", "page")
        return subprocess.run(run, cwd=tmp_path, env=environment(), capture_output=True).returncode

    write(tmp_path / "in", {"monday.parquet": predictions(1_500).to_parquet()})
    assert exit_status(bundle.folder) == 0
    broken = predictions(1_500, seed=1, first=1_500)
    broken["amount"] *= 100
    write(
        tmp_path / "in",
        {"tuesday.parquet": broken.assign(prediction=payment_risk(broken)).to_parquet()},
    )
    assert exit_status() == 3
    assert exit_status() == 3
    assert "in quotes" in cli(
        "run", "--source", "in/monday.parquet", "in/tuesday.parquet", cwd=tmp_path, fails=True
    )
