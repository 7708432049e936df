"""Several models read one file: each model counts each of its lines once, in any order of runs."""

import io
import json
import random
from collections import Counter

import pytest

import skewlight
from harness.running import FEATURES, cli, cli_json, event
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.sources.dead_letter_source import RejectSource
from skewlight.consumer.sources.file_outcomes import describe_files_without_events
from skewlight.consumer.sources.files import LineSource
from skewlight.store import tables
from skewlight.store.catalog import Catalog
from skewlight.store.status import read_rejects, read_status
from tests.support import models


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """The models A, B and C, and a second version of A under the key "A2"."""
    folder = tmp_path_factory.mktemp("shared")
    rows = models.payments(500, 0)
    return {
        key: skewlight.register(
            models.PAYMENTS, rows, folder / key, name=key[0], version=key[1:] or "1"
        )
        for key in ("A", "B", "C", "A2")
    }


@pytest.fixture
def start(database, bundles):
    """A function that opens a file for some models. Gives the consumer and its source."""

    def start_run(content, keys, ignore_other_models=True, format=None):
        catalog = Catalog(database, [bundles[key] for key in keys])
        model_ids = [model.id for model in catalog.versions()]
        if content == "rejects":
            source = RejectSource(database, model_ids)
        else:
            source = LineSource(database, io.BytesIO(content), model_ids)
        intake = Intake(catalog, ignore_other_models)
        return Consumer(database, source, intake, Sampling(0.01), format or LogFormat()), source

    return start_run


@pytest.fixture
def read(start):
    """A function that reads a file to its end for some models, and gives the source."""

    def read_all(*arguments, **options):
        consumer, source = start(*arguments, **options)
        while consumer.step():
            pass
        return source

    return read_all


def lines(model, count, prefix=""):
    ids = [f"{prefix}{model}{number}" for number in range(count)]
    return b"".join(event(event_id, 0.1, model=model) + b"\n" for event_id in ids)


def events_by_name(database):
    counts = Counter()
    for status in read_status(database):
        counts[status["model"]] += status["events"]
    return counts


def rejected_positions(database):
    return sorted(reject["position"] for reject in read_rejects(database))


def test_a_model_that_is_added_catches_up_and_then_goes_on_alone(database, read):
    content = lines("A", 6) + lines("B", 6)
    read(content, "A")
    read(content, "AB")
    assert events_by_name(database) == {"A": 6, "B": 6}
    content += lines("B", 2, "later")
    read(content, "AB")
    read(content, "B")
    assert events_by_name(database) == {"A": 6, "B": 8}


def test_a_new_version_goes_on_where_one_without_a_bundle_stopped(database, read, tmp_path):
    read(lines("A", 6), "A")
    with database.write() as connection:
        connection.execute(tables.models.update().values(path=str(tmp_path / "gone")))
    read(lines("A", 7), ["A2"])
    assert {row["version"]: row["events"] for row in read_status(database)} == {"1": 6, "2": 1}


@pytest.mark.parametrize("second_run", ["AB", "B"])
def test_lines_that_were_set_aside_are_not_doubled(database, read, second_run):
    invalid = event("invalid", "no number", model="A") + b"\n"
    content = lines("A", 2) + lines("B", 2) + b"junk\n" + invalid + lines("C", 1)
    read(content, "A", ignore_other_models=False)
    assert rejected_positions(database) == [3, 4, 5, 6, 7]
    read(content, second_run, ignore_other_models=False)
    assert events_by_name(database) == {"A": 2, "B": 2}
    assert rejected_positions(database) == [5, 6, 7]
    assert sum(status["rejected"] for status in read_status(database)) == 3


def test_lines_that_were_fed_again_as_rejects_are_not_counted_from_the_file(database, read):
    content = lines("A", 1) + lines("B", 2, "ignored")
    read(content, "A")
    content += lines("B", 3) + lines("C", 1)
    read(content, "A", ignore_other_models=False)
    read("rejects", "AB", ignore_other_models=False)
    assert events_by_name(database) == {"A": 1, "B": 3}
    read(content, "AB", ignore_other_models=False)
    assert events_by_name(database) == {"A": 1, "B": 5}
    assert len(rejected_positions(database)) == 1


def test_a_server_log_is_shared_in_the_same_way(database, read):
    exchange = {"request": {"instances": [FEATURES] * 2}, "response": {"predictions": [0.1] * 2}}
    messages = [json.dumps(exchange | {"id": name, "model": name}) for name in "AB"]
    content = "\n".join([*messages, "junk\n"]).encode()
    for keys in "A", "AB":
        read(content, keys, ignore_other_models=False, format=LogFormat(exchanges=True))
    assert events_by_name(database) == {"A": 2, "B": 2}
    assert rejected_positions(database) == [3]


def test_events_that_name_no_model_count_for_each_model_that_reads_them_alone(database, read):
    for keys in "A", "B", "AB", "A":
        read(lines(None, 3), keys)
    assert events_by_name(database) == {"A": 3, "B": 3}
    assert rejected_positions(database) == []


def test_an_added_model_without_events_is_no_failure(database, read):
    read(lines("A", 3), "A")
    assert describe_files_without_events(database, [read(lines("A", 3), "AB")]) == []


def test_runs_at_the_same_time_double_nothing(database, start):
    content = lines("A", 3) + lines("B", 3)
    consumers = [start(content, keys)[0] for keys in ("B", "AB", "A")]
    while sum(consumer.step() for consumer in consumers):
        pass
    assert events_by_name(database) == {"A": 3, "B": 3}


@pytest.mark.parametrize("listed_ids", ["1,2", "1"])
def test_a_position_that_models_shared_in_the_first_release(database, read, listed_ids):
    # That release did not list a model that joined a stream later.
    content = lines("A", 3) + lines("B", 3) + lines("C", 3)
    shared_id = read(content, "AB").stream_id
    with database.write() as connection:
        connection.execute(tables.streams.delete().where(tables.streams.c.id != shared_id))
        [stream] = connection.execute(tables.streams.select())
        source = stream.source.replace("model=A", listed_ids)
        connection.execute(tables.streams.update().values(source=source))
    content += lines("A", 1, "later") + lines("B", 2, "later")
    for keys in "B", "ABC":
        read(content, keys)
    assert events_by_name(database) == {"A": 4, "B": 5, "C": 3}


def test_a_run_without_a_bundle_serves_every_model_in_the_database(bundles, tmp_path):
    arguments = ["--source", "events", "--role", "consumer"]
    (tmp_path / "events").write_bytes(lines("A", 1))
    assert "has no model" in cli("run", *arguments, cwd=tmp_path, fails=True)
    cli("run", bundles["A"].folder, bundles["B"].folder, *arguments, cwd=tmp_path)
    (tmp_path / "events").write_bytes(lines("A", 2) + lines("B", 3))
    statuses = cli_json("run", *arguments, cwd=tmp_path)
    assert {status["model"]: status["events"] for status in statuses} == {"A": 2, "B": 3}


@pytest.mark.parametrize("seed", range(6))
def test_random_runs_on_a_growing_file(database, read, seed):
    rng = random.Random(seed)
    owners = ["A", *rng.choices(["A", "B", "C", "junk"], k=80)]
    all_lines = [
        f"junk {number}\n".encode() if owner == "junk" else lines(owner, 1, str(number))
        for number, owner in enumerate(owners)
    ]
    expected = Counter()
    written = 1
    for _ in range(20):
        written += rng.randrange(4)
        half_line = rng.choice([b"", all_lines[written][:4]])
        keys = rng.sample(["A", "B", "C", "A2"], rng.randint(1, 3))
        content = b"".join(all_lines[:written]) + half_line
        read(content, keys, ignore_other_models=rng.random() < 0.5)
        for key in keys:
            expected[key[0]] = owners[:written].count(key[0])
        assert events_by_name(database) == expected
        positions = rejected_positions(database)
        assert len(positions) == len(set(positions))
    read(b"".join(all_lines), "ABC")
    assert events_by_name(database) == Counter(owner for owner in owners if owner != "junk")
    junk_positions = [number for number, owner in enumerate(owners, 1) if owner == "junk"]
    assert rejected_positions(database) == junk_positions
