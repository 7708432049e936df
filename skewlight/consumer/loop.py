"""The consumer: one transaction stores a poll's counts, records and positions."""

import logging
import time
from collections import Counter

import sqlalchemy as sa

from skewlight.audit import queue, streams
from skewlight.audit.database import Database, Overtaken, among, lock
from skewlight.audit.tables import gaps, rejects
from skewlight.consumer.formats import pairing
from skewlight.consumer.formats.translator import LogFormat, Translator
from skewlight.consumer.intake import Intake
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.source import Batch, Source
from skewlight.consumer.tally import Tally, store_rejects, store_tally
from skewlight.metrics import definitions as metrics

log = logging.getLogger(__name__)

#: Halves expire only after intake has run undisturbed for this long, in seconds.
_EXPIRY_INTERVAL = 60


class Consumer:
    def __init__(
        self,
        database: Database,
        source: Source,
        intake: Intake,
        sampling: Sampling,
        format: LogFormat,
    ):
        self._database, self._source, self._intake, self._sampling = (
            database,
            source,
            intake,
            sampling,
        )
        self._translator = None if format.is_plain else Translator(format, intake)
        self._format, self._paused, self._steady_since = format, False, time.monotonic()

    @property
    def finished(self) -> bool:
        return self._source.finished

    @property
    def problem(self) -> str | None:
        """Why the source is not ready."""
        return getattr(self._source, "problem", None)

    def step(self) -> bool:
        """Returns False when there is nothing to do until later."""
        try:
            return self._step()
        except Overtaken:
            log.info("Another consumer has stored these events; going on from its position.")
            self._source.rewind()
            return True
        except BaseException:
            self._steady_since = time.monotonic()
            self._source.rewind()
            raise

    def _step(self) -> bool:
        ours = [own.id for own in self._intake.catalog.deployed()]
        if not ours:
            # Every event would be set aside. Kafka holds them until a model is added.
            return False
        with self._database.read() as connection:
            backlog = queue.backlog(connection, ours)
        paused = backlog >= self._sampling.max_backlog
        if paused and not self._paused:
            log.warning("%d records wait for workers; intake pauses until they catch up.", backlog)
        self._paused = paused
        metrics.PAUSED.set(paused)
        if paused:
            self._steady_since = time.monotonic()
            return False
        if batches := sorted(self._source.poll(), key=lambda batch: batch.stream):
            self._store(batches, self._sampling.common_rate(backlog))
            self._source.stored(batches)
        steady = time.monotonic() - self._steady_since
        if self._format.exchanges and steady > min(_EXPIRY_INTERVAL, self._format.pair_timeout):
            self._expire_halves()
        return not self.finished

    def _store(self, batches: list[Batch], rate: float) -> None:
        """Raises Overtaken, and stores nothing, if a batch's stream has moved on."""
        intake, translator, tally = self._intake, self._translator, Tally(Counter)
        # Decoding stays outside the transaction where it can: SQLite has only one writer.
        found = [translator.read(batch) for batch in batches] if translator else []
        prepared = [] if translator else [intake.prepare(batch, rate) for batch in batches]
        with self._database.write() as connection:
            # Before any row lock, or an erasure and this would wait for each other.
            lock(connection, "erasure", shared=True)
            for batch in batches:
                _advance(connection, batch, tally)
            if translator:
                translated, refused = translator.translate(connection, batches, found)
                store_rejects(connection, refused, tally)
                prepared = [intake.prepare(batch, rate) for batch in translated]
            for own in prepared:
                intake.store(connection, own, tally)
            store_tally(connection, tally)
        intake.report(tally)

    def _expire_halves(self) -> None:
        tally, model = Tally(Counter), self._intake.only_model()
        with self._database.write() as connection:
            lock(connection, "erasure", shared=True)
            expired = pairing.expire(connection, self._format.pair_timeout, model)
            store_rejects(connection, expired, tally)
            store_tally(connection, tally)
        self._intake.report(tally)
        if not expired:
            self._steady_since = time.monotonic()

    def close(self) -> None:
        self._source.close()


def _advance(connection: sa.Connection, batch: Batch, tally: Tally) -> None:
    arrival = max(batch.arrivals, default=time.time())
    streams.advance(connection, batch.stream, batch.start, batch.end, batch.fingerprint, arrival)
    if batch.after_gap is not None:
        gap = {"expected": batch.start, "found": batch.after_gap, "found_at": time.time()}
        connection.execute(gaps.insert().values(stream_id=batch.stream, **gap))
    if batch.replaces:
        removal = rejects.delete().where(among(connection, rejects.c.id, batch.replaces))
        owners = connection.scalars(removal.returning(rejects.c.model_id)).all()
        if len(owners) < len(batch.replaces):
            raise Overtaken
        for model_id in owners:
            tally[model_id]["withdrawn"] += 1
