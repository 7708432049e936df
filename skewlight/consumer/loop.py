"""The consumer's main loop: poll a source, prepare the messages, and store the result.

One transaction stores a poll's counts, its records, its rows of the ledger and the source's new
positions. After a crash, each event is therefore counted exactly once.

Events are deferred if their model's bundle is missing, if they need a score that their model fails
to give, or if only a file of the ledger that cannot be read could tell whether they are repeats.
They wait in the database, and all others go on.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import numpy as np

from skewlight.consumer.catch_up import OTHER_MODEL_REASON
from skewlight.consumer.formats import pairing
from skewlight.consumer.formats.translator import LogFormat, Translator
from skewlight.consumer.intake import Intake, IntakeSettings
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.sources.base import Batch, Source
from skewlight.consumer.storing import PendingWrite
from skewlight.consumer.table_decoding import CannotScore
from skewlight.consumer.tally import (
    Tally,
    report_tally,
    store_deferred,
    store_rejects,
    store_tally,
    tally_withdrawn,
)
from skewlight.metrics import definitions as metrics
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import MODEL_FAILING, Failure
from skewlight.store import deferred, fed_lines, queue, rejects, streams
from skewlight.store.catalog import Deployed, ModelVersion
from skewlight.store.database import Database, Transaction, WriteConflict, clock_of, lock
from skewlight.store.deferred import DeferredEvent
from skewlight.store.heartbeats import Heartbeat
from skewlight.store.ledger import location
from skewlight.store.ledger.repeats import RepeatFinder
from skewlight.store.ledger.row_search import RETRY_SECONDS

log = logging.getLogger(__name__)

#: Unpaired requests and responses expire only after intake has run this long without a failure
#: or a pause. Until then, their partners may still be waiting in the source.
_EXPIRY_INTERVAL_SECONDS = 60
#: Bounds the size of a transaction that counts deferred events.
_RESUMED_EVENTS_PER_STEP = 5_000


class Consumer:
    """Moves the messages of one source into the database, one poll for each call of `step`."""

    def __init__(
        self,
        database: Database,
        source: Source,
        intake: Intake,
        sampling: Sampling,
        format: LogFormat,
    ):
        self._database = database
        self._source = source
        self._intake = intake
        self._sampling = sampling
        self._clock = database.clock
        self._translator = None if format.is_plain else Translator(format, intake.router)
        self._format = format
        self._undisturbed_since = self._clock.monotonic()
        #: By model id, how many records and deferred events waited at the start of this step.
        self._backlogs: dict[int, queue.Backlog] = {}
        self._with_ledger = True
        self._repeats = RepeatFinder(database)
        #: By model id, when to try again with the events that wait for the ledger or a score.
        self._retry_at: dict[int, float] = {}
        #: By id, the models that failed the last time that they were asked to score rows.
        self.scoring_failures: dict[int, Failure] = {}
        self._last_poll_size = 0
        #: Whether the source is left unread, because no model's bundle can be opened.
        self.is_paused = False
        self.heartbeat = Heartbeat(database, "consumer")

    @property
    def finished(self) -> bool:
        return self._source.finished

    @property
    def problem(self) -> str | None:
        """Why the source is not ready, or None. Only some sources can tell."""
        return getattr(self._source, "problem", None)

    def step(self) -> bool:
        """Poll and store once. Returns False when there is nothing to do until later.

        After any failure the source is rewound, so that nothing that was polled is lost.
        """
        try:
            return self._step()
        except WriteConflict:
            log.info("Another consumer has stored these events; going on from its position.")
            self._source.rewind()
            return True
        except BaseException:
            self._undisturbed_since = self._clock.monotonic()
            self._source.rewind()
            raise

    def _step(self) -> bool:
        deployed = self._intake.catalog.deployed()
        missing = self._intake.catalog.missing()
        with self._database.read() as connection:
            self._backlogs = queue.backlogs(connection)
            self._with_ledger = location.is_on(connection)
        for model in deployed:
            self.heartbeat.report(model.id, self.scoring_failures.get(model.id))
        for missing_model in missing:
            self.heartbeat.report(missing_model.id, missing_model.failure)
        resumed = sum(map(self._resume, deployed))
        # While no model can take an event, leave the events in the source rather than defer them.
        versions: list[ModelVersion] = [*deployed, *missing]
        in_use = [model for model in versions if model.stage != "retired"] or versions
        self.is_paused = {model.id for model in deployed}.isdisjoint(model.id for model in in_use)
        metrics.PAUSED.set(self.is_paused and bool(in_use))
        if self.is_paused:
            self._undisturbed_since = self._clock.monotonic()
        else:
            self._poll()
        self.heartbeat.beat("finished" if self.finished else "running")
        return resumed > 0 or not (self.is_paused or self.finished)

    def _common_rate(self, model_id: int) -> float:
        backlog = self._backlogs.get(model_id)
        return self._sampling.common_rate(backlog.pending if backlog else 0)

    def _poll(self) -> None:
        batches = sorted(self._source.poll(), key=lambda batch: batch.stream)
        self._last_poll_size = sum(map(len, batches))
        if batches:
            # Only a file's batch has readers, and a file gives one batch at a time.
            with self._intake.router.limited_to(batches[0].readers):
                self._store(batches)
            self._source.stored(batches)
        undisturbed_seconds = self._clock.monotonic() - self._undisturbed_since
        if self._format.exchanges and undisturbed_seconds > min(
            _EXPIRY_INTERVAL_SECONDS, self._format.pair_timeout
        ):
            self._expire_halves()

    def _store(self, batches: list[Batch]) -> None:
        """Store the batches in one transaction.

        Raises WriteConflict, and stores nothing, if another consumer has moved one of the streams.
        """
        intake = self._intake
        # A table's source has renamed its columns already.
        is_translated = all(batch.table is None and not batch.unreadable for batch in batches)
        translator = self._translator if is_translated else None
        tally = Tally(Counter)
        # To keep the order, a model's new events are deferred while it has older deferred ones.
        # Those that wait for the ledger hold up nothing, since its store may be away for long.
        deferring_ids = {
            model_id
            for model_id, backlog in self._backlogs.items()
            if backlog.deferred and model_id not in self._retry_at
        }
        settings = IntakeSettings(self._common_rate, self._with_ledger, deferring_ids)

        def prepare(batches: list[Batch]) -> PendingWrite:
            prepared = [intake.prepare(batch, settings) for batch in batches]
            return PendingWrite(prepared, self._repeats, self._with_ledger)

        # Decoding stays outside the transaction where it can: SQLite has only one writer.
        readings = [translator.read(batch) for batch in batches] if translator else []
        write = prepare([] if translator else batches)
        with self._database.write() as connection:
            # Take this lock before any row lock, or an erasure could deadlock with this step.
            lock(connection, "erasure", shared=True)
            for batch in batches:
                _advance(connection, batch, tally)
            if translator:
                translation = translator.translate(connection, batches, readings)
                new_rejects = [
                    reject
                    for reject in translation.rejects
                    if not intake.router.is_set_aside(reject.position)
                ]
                store_rejects(connection, new_rejects, tally)
                store_deferred(connection, translation.deferred, tally)
                write = prepare(translation.batches)
            write.store(connection, tally)
            store_tally(connection, tally)
        self._after_commit(write, tally)

    def _after_commit(self, write: PendingWrite, tally: Tally) -> None:
        write.committed()
        for model_id in write.undecided_ids:
            self._retry_at.setdefault(model_id, self._clock.monotonic() + RETRY_SECONDS)
        report_tally(tally, self._intake.catalog.deployed())

    def _resume(self, model: Deployed) -> int:
        """Count a model's oldest deferred events, and return how many those were."""
        if not self._backlogs[model.id].deferred:
            self._retry_at.pop(model.id, None)
            self.scoring_failures.pop(model.id, None)
            return 0
        if self._clock.monotonic() < self._retry_at.get(model.id, -math.inf):
            return 0
        with self._database.read() as connection:
            # Take more than a poll can add, or a busy model would never catch up.
            rows = deferred.oldest(
                connection, model.id, _RESUMED_EVENTS_PER_STEP + self._last_poll_size
            )
        translator = self._translator or Translator(LogFormat(exchanges=True), self._intake.router)
        translations = [
            translator.translate_deferred(batch, are_exchanges)
            for batch, are_exchanges in _by_stream(rows.values())
        ]
        settings = IntakeSettings(self._common_rate, self._with_ledger)
        try:
            prepared = [
                self._intake.prepare_deferred(model, translation.batches[0], settings)
                for translation in translations
            ]
        except CannotScore as error:
            if model.id not in self.scoring_failures:
                log.error("%s: %s", model.title, error)
            self.scoring_failures[model.id] = Failure(MODEL_FAILING, str(error))
            self._retry_at[model.id] = self._clock.monotonic() + RETRY_SECONDS
            return 0
        if self.scoring_failures.pop(model.id, None):
            del self._retry_at[model.id]
        write = PendingWrite(prepared, self._repeats, self._with_ledger)
        tally = Tally(Counter)
        tally[model.id]["deferred"] -= len(rows)
        try:
            with self._database.write() as connection:
                lock(connection, "erasure", shared=True)
                deferred.remove(connection, rows)
                for translation in translations:
                    store_rejects(connection, translation.rejects, tally)
                    store_deferred(connection, translation.deferred, tally)
                write.store(connection, tally)
                store_tally(connection, tally)
        except WriteConflict:
            # These events were taken by another transaction meanwhile.
            return 0
        if write.undecided_ids:
            self._retry_at.pop(model.id, None)
        self._after_commit(write, tally)
        if write.undecided_ids and self.finished:
            raise SkewlightError(
                f"Some events of {model.title} may be repeats, and the ledger's files cannot be "
                "read to tell. Nothing is lost: run again when the files are back."
            )
        return len(rows)

    def _expire_halves(self) -> None:
        """Set aside the requests and responses whose other half has not come in time."""
        tally = Tally(Counter)
        model_id = self._intake.router.only_model()
        with self._database.write() as connection:
            lock(connection, "erasure", shared=True)
            expired = pairing.expire(connection, self._format.pair_timeout, model_id)
            store_rejects(connection, expired, tally)
            store_tally(connection, tally)
        report_tally(tally, self._intake.catalog.deployed())
        if not expired:
            self._undisturbed_since = self._clock.monotonic()

    def close(self) -> None:
        self._repeats.close()
        self._source.close()


def _by_stream(rows: Iterable[DeferredEvent]) -> Iterator[tuple[Batch, list[bool]]]:
    """Deferred events as a batch for each stream, and which of them are exchanges."""
    by_stream = attrgetter("stream_id")
    for stream_id, group in groupby(sorted(rows, key=by_stream), by_stream):
        events = list(group)
        batch = Batch(
            stream_id,
            start=0,
            end=0,
            messages=[event.payload for event in events],
            positions=[event.position for event in events],
            arrivals=[event.arrival for event in events],
            partitions=events[-1].partitions,
        )
        yield batch, [event.is_exchange for event in events]


def _advance(connection: Transaction, batch: Batch, tally: Tally) -> None:
    """Move the stream's position past the batch, and remove the rejects that it feeds again."""
    arrival = float(np.max(batch.arrivals)) if len(batch) else clock_of(connection).now()
    stream_ids = batch.readers.streams_by_name.values() if batch.readers else [batch.stream]
    # In order of id, so that two consumers cannot deadlock.
    for stream_id in sorted(stream_ids):
        streams.advance(
            connection,
            stream_id,
            batch.start,
            batch.end,
            batch.fingerprint,
            arrival,
            activate=stream_id == batch.stream,
        )
    if batch.after_gap is not None:
        streams.record_gap(connection, batch.stream, batch.start, batch.after_gap)
    if batch.replaces:
        fed_lines.remember(connection, batch.replaces, OTHER_MODEL_REASON)
        model_ids = rejects.withdraw(connection, batch.replaces)
        if len(model_ids) < len(batch.replaces):
            raise WriteConflict
        tally_withdrawn(model_ids, tally)
