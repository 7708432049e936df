"""What every source promises to the consumer. To add a source, give it a producer in PRODUCERS."""

import gzip
import importlib
import inspect
import json
import os
import pkgutil
import threading
import time
import uuid
from collections import Counter
from contextlib import closing
from itertools import pairwise

import pandas as pd
import pytest

import skewlight.consumer
from harness.running import event, wait_for
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources.base import Source
from skewlight.consumer.sources.dead_letter_source import RejectSource
from skewlight.consumer.sources.file_listing import FileListing
from skewlight.consumer.sources.file_sets import FileSetSource
from skewlight.consumer.sources.files import LineSource
from skewlight.consumer.sources.http import PostSource
from skewlight.consumer.sources.kafka import KafkaSource
from skewlight.consumer.sources.sorted_files import SortedFilesSource
from skewlight.consumer.sources.tables import TableSettings, TableSource
from skewlight.consumer.tally import Tally, store_rejects, store_tally
from skewlight.schema.failures import Unavailable
from skewlight.store import streams
from skewlight.store.rejects import Reject
from skewlight.store.status import read_status

MODEL_ID = 1


class Producer:
    """The other end of a source. `send` is always called before `open`."""

    #: Whether the source finishes when it has given all that was sent.
    ends = True
    #: Whether a message outlasts a source that polled it and was closed before storing it.
    is_durable = True

    def __init__(self, database, request):
        self.database = database

    def retry(self, source):
        """Do what a sender does when its messages were not stored. Most senders need do nothing."""


class FileProducer(Producer):
    source_class = LineSource
    open_file = staticmethod(open)

    def __init__(self, database, request):
        super().__init__(database, request)
        self.path = request.getfixturevalue("tmp_path") / "events"

    def send(self, messages):
        with self.open_file(self.path, "ab") as file:
            file.writelines(message + b"\n" for message in messages)

    def open(self):
        return LineSource.open(self.database, str(self.path), [MODEL_ID])


class GzipProducer(FileProducer):
    open_file = staticmethod(gzip.open)


class FolderProducer(Producer):
    source_class = FileSetSource

    def __init__(self, database, request):
        super().__init__(database, request)
        self.folder = request.getfixturevalue("tmp_path")
        self.catalog = request.getfixturevalue("run").catalog

    def send(self, messages):
        (self.folder / f"{uuid.uuid4().hex}.jsonl").write_bytes(b"\n".join(messages))

    def open(self):
        return FileSetSource(self.database, self.catalog, str(self.folder), LogFormat(), False)


class TableProducer(FolderProducer):
    source_class = TableSource

    def send(self, messages):
        path = self.folder / "predictions.csv"
        rows = [event | event["features"] for event in map(json.loads, messages)]
        table = pd.DataFrame(rows).drop(columns="features")
        table.to_csv(path, mode="a", header=not path.exists(), index=False)

    def open(self):
        [file] = FileListing(str(self.folder)).files()
        bundles = [model.bundle for model in self.catalog.deployed()]
        return TableSource(self.database, file, TableSettings(["payments"], bundles))


class SortedFilesProducer(FolderProducer):
    source_class = SortedFilesSource

    def send(self, messages):
        rows = [event | event["features"] for event in map(json.loads, messages)]
        table = pd.DataFrame(rows).drop(columns="features")
        table["time"] = pd.date_range("2026-03-01", periods=len(table), freq="min")
        table.to_parquet(self.folder / f"{uuid.uuid4().hex}.parquet")

    def open(self):
        files = FileListing(str(self.folder / "*.parquet")).files()
        bundles = [model.bundle for model in self.catalog.deployed()]
        return SortedFilesSource(
            self.database, files, TableSettings(["payments"], bundles), [MODEL_ID]
        )


class PipeProducer(Producer):
    source_class = LineSource
    is_durable = False

    def send(self, messages):
        self.reading_end, writing_end = os.pipe()
        with open(writing_end, "wb") as pipe:
            pipe.writelines(message + b"\n" for message in messages)

    def open(self):
        return LineSource(self.database, os.fdopen(self.reading_end, "rb"), [MODEL_ID])


class KafkaProducer(Producer):
    source_class = KafkaSource
    ends = False

    def __init__(self, database, request):
        super().__init__(database, request)
        self.broker = request.getfixturevalue("broker")
        self.topic = self.broker.topic(1)

    def send(self, messages):
        self.broker.send(self.topic, messages)

    def open(self):
        # A new group has no committed offsets, so only the database can say where to go on.
        options = [*self.broker.options, f"group_id={uuid.uuid4().hex}"]
        return KafkaSource(self.database, self.broker.url(self.topic), options, "earliest")


class HttpProducer(Producer):
    source_class = PostSource
    ends = False

    def send(self, messages):
        self.unanswered = messages
        self.outcome = None

    def open(self):
        source = PostSource(self.database)
        if self.outcome:
            self.retry(source)
        else:
            self.outcome = source.post(self.unanswered, [])
        return source

    def retry(self, source):
        """A client posts again if, and only if, it was told of a failure."""
        if error := self.outcome.exception(timeout=0):
            assert isinstance(error, Unavailable)
            self.outcome = source.post(self.unanswered, [])


class RejectProducer(Producer):
    source_class = RejectSource

    def send(self, messages):
        stream = streams.open_stream(self.database, "earlier run", 0)
        rejects = [Reject(MODEL_ID, stream.id, 0, message, "Too early.") for message in messages]
        tally = Tally(Counter)
        with self.database.write() as connection:
            store_rejects(connection, rejects, tally)
            store_tally(connection, tally)

    def open(self):
        return RejectSource(self.database, [MODEL_ID])


PRODUCERS = {
    "file": FileProducer,
    "gzip": GzipProducer,
    "folder": FolderProducer,
    "table": TableProducer,
    "sorted": SortedFilesProducer,
    "pipe": PipeProducer,
    "kafka": KafkaProducer,
    "http": HttpProducer,
    "rejects": RejectProducer,
}


class NotStored(Exception):
    """Stands for any failure between a poll and the end of its transaction."""


class RecordingReader:
    """Runs the real consumer on a source, and records each batch that it stores.

    The consumer is given this object as its source, and each call is passed on to the real one.
    """

    def __init__(self, run, source):
        self.source = source
        self.batches = []
        self._should_fail = False
        self._consumer = Consumer(
            run.database, self, Intake(run.catalog), run.sampling, LogFormat()
        )

    def __getattr__(self, name):
        return getattr(self.source, name)

    def poll(self):
        batches = self.source.poll()
        if batches and self._should_fail:
            raise NotStored
        return batches

    def stored(self, batches):
        self.batches += batches
        self.source.stored(batches)

    @property
    def messages(self):
        """A table's rows are given as the events that they were made of."""
        messages = []
        for batch in self.batches:
            is_table = batch.table is not None
            messages += map(event, batch.table["id"].to_pylist()) if is_table else batch.messages
        return messages

    def read(self, count):
        """Store this many messages, and go on long enough for a repeated one to show."""

        def step_reaches_count():
            self._consumer.step()
            return len(self.messages) >= count

        wait_for(step_reaches_count, 30)
        for _ in range(3):
            self._consumer.step()
        return self.messages

    def fail_to_store(self):
        """Step until a poll has messages, and make that step fail before it stores them."""

        def step_and_go_on():
            self._consumer.step()
            return False

        self._should_fail = True
        with pytest.raises(NotStored):
            wait_for(step_and_go_on, 30)
        self._should_fail = False


@pytest.fixture(params=PRODUCERS)
def producer(request, run):
    return PRODUCERS[request.param](run.database, request)


def open_reader(producer, run):
    source = producer.open()
    assert type(source) is producer.source_class
    return closing(RecordingReader(run, source))


def events(prefix, count=20):
    return [event(f"{prefix}{number}") for number in range(count)]


def counted(run):
    """The numbers of events and of rejects."""
    [status] = read_status(run.database)
    return status["events"], status["rejected"]


def test_every_source_has_a_producer():
    package = skewlight.consumer
    modules = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    sources = {
        member
        for module in modules
        for _, member in inspect.getmembers(importlib.import_module(module.name), inspect.isclass)
        if member.__module__ == module.name and hasattr(member, "poll")
    }
    assert sources - {Source} == {producer.source_class for producer in PRODUCERS.values()}


def test_each_message_comes_once_and_in_order_with_its_position(producer, run):
    # More than one page of rejects, and less than a pipe holds.
    sent = events("a", 250)
    began = time.time()
    producer.send(sent)
    with open_reader(producer, run) as reader:
        assert reader.read(len(sent)) == sent
        assert reader.finished == producer.ends
    assert counted(run) == (len(sent), 0)

    batches = reader.batches
    assert batches[0].start == streams.NOWHERE
    assert all(earlier.end == later.start for earlier, later in pairwise(batches))
    positions = [position for batch in batches for position in batch.positions]
    assert positions == sorted(set(positions))
    for batch in batches:
        assert len(batch) == len(batch.positions) == len(batch.arrivals)
        assert all(batch.start <= position <= batch.end for position in batch.positions)
        assert all(began - 1 < arrival < time.time() + 1 for arrival in batch.arrivals)
    with run.database.read() as connection:
        assert streams.position_of(connection, batches[0].stream) == batches[-1].end


def test_a_rewind_brings_back_what_was_not_stored_and_nothing_else(producer, run):
    sent = events("a")
    producer.send(sent)
    with open_reader(producer, run) as reader:
        reader.fail_to_store()
        assert counted(run)[0] == 0
        producer.retry(reader.source)
        assert reader.read(len(sent)) == sent
        reader.rewind()
        producer.retry(reader.source)
        assert reader.read(len(sent)) == sent
    assert counted(run) == (len(sent), 0)


def test_a_new_source_goes_on_where_the_last_one_stopped(producer, run):
    for sent in events("first"), events("second"):
        producer.send(sent)
        with open_reader(producer, run) as reader:
            assert reader.read(len(sent)) == sent
    assert counted(run) == (40, 0)


def test_closing_frees_the_source_and_does_not_count_as_storing(producer, run):
    sent = events("a")
    producer.send(sent)
    threads_before = set(threading.enumerate())
    with open_reader(producer, run) as reader:
        wait_for(reader.poll, 30)
    wait_for(lambda: set(threading.enumerate()) <= threads_before, 10)
    assert counted(run)[0] == 0
    if not producer.is_durable:
        producer.send(sent)
    with open_reader(producer, run) as reader:
        assert reader.read(len(sent)) == sent
