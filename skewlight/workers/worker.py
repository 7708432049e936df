"""The worker's loop: claim a model's pending records, explain them as a batch, store the result.

Much of this module decides what is to blame when a batch fails. If one record is, that record is
set aside as a rejected message and the others go on. If the model is, its records stay in the queue
until it works again.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from skewlight.consumer.media_events import with_images
from skewlight.metrics import definitions as metrics
from skewlight.models.backend import is_out_of_memory
from skewlight.schema import defaults
from skewlight.schema.failures import BUNDLE_OUTDATED, MODEL_FAILING, Failure
from skewlight.store import images, queue
from skewlight.store.catalog import Catalog, Deployed
from skewlight.store.database import Database, DatabaseUnavailable
from skewlight.store.errors import safe_cause
from skewlight.store.heartbeats import Heartbeat
from skewlight.store.record_lookups import SampledRecord
from skewlight.workers.explaining import explain_records, explanation_rows
from skewlight.workers.loaded_model import LoadedModel, load_model, try_model
from skewlight.workers.model_tasks import ModelTasks
from skewlight.workers.timeouts import ModelTimeout, TimedCalls

log = logging.getLogger(__name__)

#: A record that was claimed more often than this, the last times in a batch of its own, is taken
#: to be what crashes the workers. It is set aside.
MOST_ATTEMPTS = 6
#: Loading is reported as a failure after one timeout, but is given up only after this many.
_LOADING_TIMEOUTS = 10
#: A model that fails on this many records in a row is broken, whatever it does on other rows.
_FAILED_RECORDS_IN_A_ROW = 5
#: A run that ends with its input stops waiting for a model that has failed this often in a row.
_FAILURES_BEFORE_GIVING_UP = 3
#: At shutdown, the batches that are under way get this long to finish.
_CLOSING_SECONDS = 10

#: A model, a batch of its records, and their explanations as rows for the store.
_ExplainedBatch = tuple[Deployed, Sequence[SampledRecord], list[dict[str, Any]]]


class Worker:
    """Explains the pending records of every deployed model.

    `lease` is the number of seconds after which another worker may take over a claimed batch.
    `model_timeout` is the number of seconds that one call of a model may take.
    """

    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        lease: float,
        model_timeout: float = defaults.MODEL_TIMEOUT_SECONDS,
    ):
        self._database = database
        self._clock = database.clock
        self._catalog = catalog
        self._lease = lease
        self._model_timeout = model_timeout
        self._loaded: dict[int, LoadedModel] = {}
        self._loading_since: dict[int, float] = {}
        self._calls: dict[int, TimedCalls] = defaultdict(TimedCalls)
        #: Batches that were explained while the database was unavailable.
        self._unstored_batches: SimpleQueue[_ExplainedBatch] = SimpleQueue()
        self._tasks = ModelTasks("worker", database.clock)
        self._gpu_tasks = ModelTasks("worker", database.clock)
        self.heartbeat = Heartbeat(database, "worker")

    def step(self) -> bool:
        """Explain one batch for each model, and return whether there was any work."""
        with suppress(Empty):
            model, records, rows = self._unstored_batches.get_nowait()
            self._store(model, records, rows)
        deployed = self._catalog.deployed()
        with self._database.read() as transaction:
            backlogs = queue.backlogs(transaction)
        worked = False
        for model in deployed:
            if self._needs_attention(model, backlogs[model.id].pending):
                worked |= self._tasks.run(model.id, model.title, partial(self._work, model))
            self.heartbeat.report(model.id, self._failure(model))
            self.heartbeat.beat()
        for missing in self._catalog.missing():
            self.heartbeat.report(missing.id, missing.failure)
        self.heartbeat.beat()
        return worked

    def gpu_step(self) -> bool:
        """Explain a second batch for each model on a GPU, to keep the GPU busy during storing."""
        worked = False
        for model in self._catalog.deployed():
            loaded = self._loaded.get(model.id)
            if loaded and loaded.on_gpu and model.id not in self._tasks.failures:
                worked |= self._gpu_tasks.run(model.id, model.title, partial(self._work, model))
        return worked

    def gave_up_on(self, model_id: int) -> bool:
        """Return whether a run that ends with its input should stop waiting for this model."""
        failure = self._tasks.failures.get(model_id)
        if failure:
            return failure.count >= _FAILURES_BEFORE_GIVING_UP
        return self._seconds_loading(model_id) > _FAILURES_BEFORE_GIVING_UP * self._model_timeout

    def is_busy_with(self, model_id: int) -> bool:
        return self._tasks.is_running(model_id)

    def close(self) -> None:
        """Let the batches that are under way be stored."""
        self._tasks.finish(_CLOSING_SECONDS)
        self._gpu_tasks.finish(_CLOSING_SECONDS)

    def _needs_attention(self, model: Deployed, pending: int) -> bool:
        """Return whether the model has a task to run or to collect.

        It also unloads a dormant model, and keeps the metric of the model's device up to date.
        """
        loaded = self._loaded.get(model.id)
        is_retired = model.stage == "retired"
        if loaded and is_retired:
            metrics.DEVICE.remove(*loaded.device)
        elif loaded:
            metrics.DEVICE.labels(*loaded.device).set(1)
        if self._tasks.is_running(model.id):
            return True
        if model.dormant:
            self._loaded.pop(model.id, None)
            self._tasks.failures.pop(model.id, None)
            return False
        return pending > 0 or model.id in self._tasks.failures or not (loaded or is_retired)

    def _seconds_loading(self, model_id: int) -> float:
        """Return for how long the model has been loading. It is negative if it is not loading."""
        return self._clock.monotonic() - self._loading_since.get(model_id, math.inf)

    def _failure(self, model: Deployed) -> Failure | None:
        """Return what keeps this model's records from being explained correctly, if anything."""
        loaded = self._loaded.get(model.id)
        if task := self._tasks.failures.get(model.id):
            cause = f"The model fails, so its records wait. The cause: {task.cause}"
        elif self._seconds_loading(model.id) > self._model_timeout:
            cause = f"The model has not loaded within {self._model_timeout:.0f} seconds."
        elif loaded and loaded.failed_in_a_row >= _FAILED_RECORDS_IN_A_ROW:
            cause = (
                "The model fails on every record, and each is set aside. Once that is mended, "
                f"`skewlight run --source rejects` takes them in. The cause: {loaded.last_cause}"
            )
        elif loaded and loaded.outdated:
            return Failure(BUNDLE_OUTDATED, loaded.outdated)
        else:
            return None
        return Failure(MODEL_FAILING, cause)

    def _work(self, model: Deployed) -> bool:
        """Claim and explain one batch, and return whether there was one."""
        loaded = self._loaded.get(model.id)
        if loaded is None:
            loaded = self.warm_up(model)
        elif model.id in self._tasks.failures:
            # Each claim counts against a record, so none is made until the model works again.
            self._calls[model.id].call(partial(try_model, model.bundle), loaded.timeout)
        with self._database.write() as transaction:
            records = queue.claim(transaction, model.id, loaded.batch_size, loaded.lease)
        if records and records[0].attempts > MOST_ATTEMPTS:
            self._set_aside(model, records[0], "Workers stopped each time they tried this event.")
        elif records:
            self._explain(model, loaded, records)
        return bool(records)

    def warm_up(self, model: Deployed) -> LoadedModel:
        """Load and compile the model. This comes before any claim, so it uses up no lease."""
        self._loading_since[model.id] = self._clock.monotonic()
        try:
            load = partial(load_model, model.bundle, self._lease, self._model_timeout, self._clock)
            loaded = self._calls[model.id].call(load, _LOADING_TIMEOUTS * self._model_timeout)
        finally:
            del self._loading_since[model.id]
        log.info("Explaining %s version %s on %s.", *loaded.device)
        if loaded.outdated:
            log.error("%s", loaded.outdated)
        self._loaded[model.id] = loaded
        return loaded

    def _explain(
        self, model: Deployed, loaded: LoadedModel, records: Sequence[SampledRecord]
    ) -> None:
        bundle = model.bundle
        started = self._clock.monotonic()
        explain = partial(explain_records, bundle, loaded.decoder, records, self._images(records))
        try:
            explained = self._calls[model.id].call(explain, loaded.timeout)
        except ModelTimeout as timeout:
            self._handle_timeout(model, records, timeout)
            raise
        except Exception as error:
            self._isolate_failure(model, loaded, records, error)
            return
        loaded.failed_in_a_row = 0
        seconds = self._clock.monotonic() - started
        loaded.adapt_batch_size(len(records), seconds)
        rows = explanation_rows(bundle, records, explained, self._clock.now())
        metrics.EXPLAIN_SECONDS.labels(model.name, model.version).observe(seconds)
        metrics.EXPLAIN_ERROR.labels(model.name, model.version).observe(explained.error.max())
        self._store(model, records, rows)

    def _store(
        self, model: Deployed, records: Sequence[SampledRecord], rows: list[dict[str, Any]]
    ) -> None:
        try:
            with self._database.write() as transaction:
                stored = queue.complete(transaction, model.id, records, rows)
        except DatabaseUnavailable:
            # The result is kept for the next step. Claiming the records again would raise their
            # count of attempts, and a long outage would get them set aside.
            self._unstored_batches.put((model, records, rows))
            raise
        metrics.EXPLAINED.labels(model.bundle.name, model.bundle.version).inc(stored)

    def _images(self, records: Sequence[SampledRecord]) -> dict[str, bytes]:
        if not records[0].images:
            return {}
        with self._database.read() as transaction:
            return images.of_records(transaction, records)

    def _isolate_failure(
        self,
        model: Deployed,
        loaded: LoadedModel,
        records: Sequence[SampledRecord],
        error: Exception,
    ) -> None:
        """Halve a failed batch until the record to blame is alone, unless the model is to blame."""
        try:
            self._calls[model.id].call(partial(try_model, model.bundle), loaded.timeout)
        except Exception:
            # The device or the model is broken. Setting records aside would empty the audit log.
            with self._database.write() as transaction:
                queue.release(transaction, [record.id for record in records])
            raise
        if len(records) > 1:
            middle = len(records) // 2
            self._explain(model, loaded, records[:middle])
            self._explain(model, loaded, records[middle:])
        elif not is_out_of_memory(error):
            loaded.failed_in_a_row += 1
            loaded.last_cause = safe_cause(error)
            self._set_aside(model, records[0], str(error).replace("for row 1", "for this event"))

    def _handle_timeout(
        self, model: Deployed, records: Sequence[SampledRecord], timeout: Exception
    ) -> None:
        """Return a batch that timed out to the queue, to be tried one record at a time.

        Halving the batch would cost a whole timeout at each step. A record is set aside only if it
        hangs alone, on a model that has answered a trial call since its last timeout.
        """
        if len(records) == 1 and records[0].attempts > queue.SUSPECT_AFTER:
            self._set_aside(model, records[0], str(timeout))
        else:
            with self._database.write() as transaction:
                queue.release_as_suspects(transaction, [record.id for record in records])

    def _set_aside(self, model: Deployed, record: SampledRecord, reason: str) -> None:
        payload = with_images(record.event, self._images([record])) if record.images else None
        with self._database.write() as transaction:
            queue.set_aside(transaction, model.id, record, reason, payload)
        metrics.REJECTED.labels(model.bundle.name, model.bundle.version).inc()
