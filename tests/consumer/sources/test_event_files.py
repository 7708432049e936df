"""Files that grow, rotate or are damaged: each event is counted once, or the run says why not."""

import gzip
import json
import random
import tarfile
from contextlib import closing

import pytest
from click.testing import CliRunner

from harness.pipeline import Pipeline
from harness.running import FEATURES, event
from skewlight.cli.run_commands import run as run_command
from skewlight.consumer.sources.files import LineSource
from skewlight.schema.errors import SkewlightError
from skewlight.store import tables
from skewlight.store.database import Database
from skewlight.store.status import read_rejects, read_status


def lines(first, last, ending=b"\n"):
    """The events with numbers in range(first, last). Cutting 40 bytes off leaves half a line."""
    return b"".join(event(f"é{number}", 0.1) + ending for number in range(first, last))


def counts(database):
    """The numbers of events and of rejects."""
    [status] = read_status(database)
    assert status["rejected"] == len(list(read_rejects(database)))
    return status["events"], status["rejected"]


@pytest.mark.parametrize(("start", "ending"), [(b"", b"\n"), (b"\xef\xbb\xbf", b" \r\n")])
def test_a_file_that_is_read_at_any_stage_of_its_growth(run, start, ending):
    content = start + lines(0, 20, ending)
    line_ends = [place for place, byte in enumerate(content) if byte == ord("\n")]
    sizes = set(random.Random(0).sample(range(line_ends[0], len(content)), 40))
    sizes |= {line_ends[9] + step for step in range(-4, 4)}
    for size in sorted(sizes):
        run.feed_bytes(content[:size])
        assert counts(run.database)[0] == content[:size].count(b"0.1}")
    assert counts(run.feed_bytes(content).database) == (20, 0)


def test_a_half_written_line_is_set_aside_until_it_is_finished(database, bundle):
    run = Pipeline(database, bundle)
    for _ in range(2):
        assert counts(run.feed_bytes(lines(0, 31)[:-40]).database) == (30, 1)
    assert counts(run.feed_bytes(lines(0, 60)).database) == (60, 0)


def test_a_half_written_line_that_the_first_release_read(run):
    run.feed_bytes(lines(0, 31)[:-40])
    with run.database.write() as connection:
        [stream] = connection.execute(tables.streams.select())
        digest_of_all_lines = stream.fingerprint.partition(":")[0]
        connection.execute(tables.streams.update().values(fingerprint=digest_of_all_lines))
    assert counts(run.feed_bytes(lines(0, 60)).database) == (60, 0)


def test_a_writer_that_crashes_in_a_line(run):
    run.feed_bytes(lines(0, 11)[:-40])
    # One kind of writer drops the half line when it starts again.
    assert counts(run.feed_bytes(lines(0, 10)).database) == (10, 1)
    assert counts(run.feed_bytes(lines(0, 10) + lines(20, 31)[:-40]).database) == (20, 2)
    # Another kind appends to it, which spoils the next event too.
    content = lines(0, 10) + lines(20, 31)[:-40] + lines(40, 50)
    for _ in range(2):
        assert counts(run.feed_bytes(content).database) == (29, 2)


def test_an_older_copy_with_half_a_line_doubles_nothing(run):
    for content in lines(0, 10), lines(0, 10)[:-40], lines(0, 10), lines(0, 12):
        run.feed_bytes(content)
    assert counts(run.database)[0] == 12


@pytest.fixture
def run_on_files(bundle, tmp_path, monkeypatch):
    """A function that writes files and runs a consumer on them. Gives the result and the counts."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("skewlight.cli.console.start_logging", lambda *_: None)
    url = f"sqlite:///{tmp_path}/audit.db"

    def run_on(files, *options):
        arguments = [str(bundle.folder), "--db", url, "--role", "consumer", *options]
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
            arguments += ["--source", str(tmp_path / name)]
        result = CliRunner().invoke(run_command, arguments, catch_exceptions=False)
        with closing(Database(url)) as database:
            return result, counts(database)

    return run_on


def test_rotation_and_a_gzip_that_grows(run_on_files):
    def events_after(files):
        result, (events, _) = run_on_files(files)
        assert result.exit_code == 0, result.output
        return events

    assert events_after({"log": lines(0, 11)[:-40]}) == 10
    gzip_members = gzip.compress(lines(0, 20)[:-40])
    assert events_after({"log.1.gz": gzip_members, "log": lines(100, 105)}) == 24
    gzip_members += gzip.compress(lines(0, 20)[-40:] + lines(20, 30))
    assert events_after({"packed": gzip_members, "log": lines(100, 105)}) == 35


PACKED = gzip.compress(lines(0, 300), mtime=0)
ARRAY = b"\xef\xbb\xbf\n[\n  " + event() + b"\n]"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PACKED[:-200], "ends too early"),
        (PACKED[:-3], "ends too early"),
        (PACKED[:10] + b"\xff" * 9 + PACKED[19:], "is damaged"),
        (PACKED[:-8] + bytes(8), "is damaged: CRC"),
        (b"no gzip at all", "is damaged"),
        (gzip.compress(ARRAY), "is a JSON array"),
        (gzip.compress(event().decode().encode("utf-16")), "is UTF-16"),
        (gzip.compress(PACKED), "still compressed"),
        (gzip.compress(tarfile.TarInfo("events").tobuf() + lines(0, 3)), "tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_gzip_that_cannot_be_read_is_refused_whole(run, tmp_path, content, message):
    (tmp_path / "events.gz").write_bytes(content)
    with pytest.raises(SkewlightError, match=rf"events\.gz.* {message}"):
        LineSource.open(run.database, str(tmp_path / "events.gz"), [1])


def test_a_run_that_sets_everything_aside_fails_with_the_commonest_reason(run_on_files):
    junk = b"\n".join([b"junk", event(model="other"), event("b", model="other")]) + b"\n"
    result, totals = run_on_files({"good": lines(0, 5), "bad": junk})
    assert result.exit_code == 1
    assert totals == (5, 3)
    assert "bad gave no event or label from 3 new lines" in result.stderr
    assert "reason: The event is for model 'other'" in result.stderr
    assert run_on_files({"good": lines(0, 5), "bad": junk})[0].exit_code == 0
    assert run_on_files({"good": lines(0, 5) + junk})[0].exit_code == 1


def test_a_run_that_skips_everything_fails(run_on_files):
    result, totals = run_on_files({"events": event(model="other")}, "--ignore-other-models")
    assert result.exit_code == 1
    assert totals == (0, 0)


def test_runs_that_rightly_count_no_event_succeed(run_on_files):
    assert run_on_files({"empty": b"", "blank": b"\n \n"})[0].exit_code == 0
    assert run_on_files({"labels": b'{"id": "a", "label": 1}\njunk\n'})[0].exit_code == 0
    run_on_files({"log": lines(0, 5)})
    assert run_on_files({"log": lines(0, 6)[:-40]})[0].exit_code == 0
    request = json.dumps({"id": "r", "request": {"instances": [FEATURES]}}).encode()
    assert run_on_files({"requests": request}, "--input-format", "tfserving")[0].exit_code == 0
