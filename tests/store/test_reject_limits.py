"""Set-aside messages take bounded space, and are still counted rightly."""

import gzip
import random

import pytest

from harness.pipeline import Pipeline
from harness.running import event, event_lines
from skewlight.audit.erasure import erase
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store import rejects
from skewlight.store.status import read_rejects, read_status
from tests.support.models import payments


@pytest.fixture(autouse=True)
def _small_allowance(monkeypatch):
    monkeypatch.setattr(rejects, "_FLOOD_ALLOWANCE_BYTES", 100_000)


def stored_bytes(database):
    return sum(len(row["payload"]) + len(row["reason"]) for row in read_rejects(database))


def test_an_oversized_message_is_cut_and_never_fed_again(database, bundle):
    # Its first kilobyte alone would be a good event.
    Pipeline(database, bundle).feed_bytes(event("padded") + b" " * (2 << 20))
    [reject] = read_rejects(database)
    assert reject["cut"]
    assert "was cut" in reject["reason"]
    assert stored_bytes(database) < 2_000
    assert Service(database, [bundle], Plan(["rejects"], ["consumer"])).run()
    assert list(read_rejects(database)) == [reject]
    Pipeline(database, bundle).feed_bytes(reject["payload"])
    assert read_status(database)[0]["events"] == 0


def test_large_junk_is_cut_but_a_large_event_for_another_version_is_kept(run):
    noise = random.Random(0).randbytes(100_000).hex()
    later = event(version="2", context=noise)
    run.feed_bytes(noise.encode() + b"\n" + later)
    junk, kept = read_rejects(run.database)
    assert junk["payload"] == noise[:1024].encode() + b" [cut from 200,000 bytes]"
    assert (kept["payload"], kept["cut"]) == (later, False)


@pytest.mark.parametrize(
    "messages",
    [
        [b"x"] * 60_000,
        [event(model="other")] * 10_000,
        [event(number, model="other", context="x" * 10_000) for number in range(1_000)],
    ],
    ids=["junk", "repeated", "padded"],
)
def test_a_small_compressed_file_cannot_fill_the_database(database, bundle, tmp_path, messages):
    (tmp_path / "flood.gz").write_bytes(gzip.compress(b"\n".join([*messages, event()])))
    assert Service(database, [bundle], Plan([str(tmp_path / "flood.gz")], ["consumer"])).run()
    assert stored_bytes(database) < 130_000
    [status] = read_status(database)
    assert (status["events"], status["rejected"]) == (1, len(messages))
    assert sum(row["messages"] for row in read_rejects(database)) == len(messages)


def test_real_events_are_kept_whole_however_many(run):
    events = event_lines(run.bundle, payments(3_000, 1))
    events = [line[:-1] + b', "version": "2"}' for line in events]
    run.feed_bytes(b"\n".join(events))
    assert [row["payload"] for row in read_rejects(run.database)] == events


def test_erasure_finds_a_cut_message_by_an_id_beyond_the_cut(run):
    run.feed_bytes(b'{"name": "Ada", "note": "' + b"x" * (2 << 20) + b'", "id": "p7"}')
    assert erase(run.database, "p7", "tester")["rejects"] == 1
    assert not list(read_rejects(run.database))
