"""The worker: claim pending records, explain them as one batch, store the result."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from skewlight.audit import images, queue
from skewlight.audit.blobs import pack_rows
from skewlight.audit.catalog import Catalog, Deployed
from skewlight.audit.database import Database
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.events import MAX_MEDIA_EVENT_BYTES, EventDecoder, open_envelope
from skewlight.consumer.media_events import with_images
from skewlight.explainers.explanations import Explanations
from skewlight.metrics import definitions as metrics
from skewlight.models.backend import is_out_of_memory
from skewlight.schema.seeds import identity_seeds

log = logging.getLogger(__name__)

#: A record that was claimed this often, the last times alone, is what kills its workers.
MOST_ATTEMPTS = 6
#: Batches are sized to take about this long, so that a rare record never waits long behind one.
_BATCH_SECONDS = 0.5
_RELOAD_SECONDS = 30
_FIRST_BATCH, _LARGEST_BATCH = 16, 4_096
#: An image may take this many times the work of a first pass.
_MOST_REFINEMENT = 100


def explain_records(
    bundle: Bundle,
    decoder: EventDecoder,
    records: Sequence[Any],
    stored: Mapping[str, bytes] | None = None,
) -> Explanations:
    """Explain stored records as the audit log does. The result does not depend on the batch."""
    found, refused = decoder.decode(
        [open_envelope(r.event, MAX_MEDIA_EVENT_BYTES) for r in records],
        np.zeros(len(records)),
        stored,
    )
    if refused:
        raise ValueError(next(iter(refused.values())))
    manifest, several = bundle.manifest, bundle.output.task == "multiclass"
    question = replace(
        bundle.question,
        classes=found.decisions if several else None,
        watched=manifest.watched if several else (),
    )
    seeds = identity_seeds([r.event_id for r in records], [r.item for r in records], bundle.digest)
    return bundle.explainer.explain(found.rows, question, seeds)


@dataclass
class _Loaded:
    decoder: EventDecoder
    batch_size: int
    lease: float
    #: The labels of its device's metric.
    device: tuple[str, str, str]


class Worker:
    def __init__(self, database: Database, catalog: Catalog, lease: float):
        self._database, self._catalog, self._lease = database, catalog, lease
        self._loaded: dict[int, _Loaded] = {}
        self._next_load: dict[int, float] = {}
        self._unstored: SimpleQueue[Any] = SimpleQueue()

    def step(self) -> bool:
        """One batch for each model. Returns whether there was any."""
        with suppress(Empty):
            self._store(*self._unstored.get_nowait())
        return sum(self._work(model) for model in self._catalog.deployed()) > 0

    def _work(self, model: Deployed) -> bool:
        loaded, retired = self._loaded.get(model.id), model.stage == "retired"
        if loaded and retired:
            metrics.DEVICE.remove(*loaded.device)
        elif loaded:
            metrics.DEVICE.labels(*loaded.device).set(1)
        if model.dormant:
            self._loaded.pop(model.id, None)
            return False
        with self._database.read() as connection:
            waiting = queue.backlog(connection, [model.id])
        if not loaded and (waiting or not retired):
            if time.monotonic() < self._next_load.get(model.id, 0):
                return False
            # A version that fails to load must not hold up the others.
            self._next_load[model.id] = time.monotonic() + _RELOAD_SECONDS
            loaded = self.warm_up(model)
        if not (loaded and waiting):
            return False
        with self._database.write() as connection:
            records = queue.claim(connection, model.id, loaded.batch_size, loaded.lease)
        if records and records[0].attempts > MOST_ATTEMPTS:
            self._set_aside(model, records[0], "Workers stopped each time they tried this event.")
        elif records:
            self._explain(model, loaded, records)
        return bool(records)

    def warm_up(self, model: Deployed) -> _Loaded:
        """Load and compile before the first lease starts to run."""
        bundle = model.bundle
        _try_model(bundle)
        decoder = EventDecoder(bundle.schema.features, bundle.output)
        device = bundle.name, bundle.version, bundle.explainer.device
        loaded = _Loaded(decoder, _FIRST_BATCH, self._lease, device)
        if bundle.schema.media:
            # One record may outlast a usual lease.
            started = time.perf_counter()
            _try_model(bundle)
            longest = (time.perf_counter() - started) * _MOST_REFINEMENT
            loaded.batch_size, loaded.lease = 1, max(self._lease, longest)
        log.info("Explaining %s version %s on %s.", *device)
        self._loaded[model.id] = loaded
        return loaded

    def _explain(self, model: Deployed, loaded: _Loaded, records: Sequence[Any]) -> None:
        bundle, started = model.bundle, time.perf_counter()
        stored_images = self._images(records)
        try:
            explained = explain_records(bundle, loaded.decoder, records, stored_images)
        except Exception as error:
            self._isolate(model, loaded, records, error)
            return
        seconds, labels = time.perf_counter() - started, (bundle.name, bundle.version)
        size = min(4 * loaded.batch_size, len(records) * _BATCH_SECONDS / seconds)
        if len(records) == loaded.batch_size or seconds > _BATCH_SECONDS:
            loaded.batch_size = int(np.clip(size, 1, _LARGEST_BATCH))
        rows = _explanation_rows(records, explained)
        if bundle.schema.media:
            details = explained.packed_details(bundle.schema)
            rows = [row | {"detail": own} for row, own in zip(rows, details, strict=True)]
        metrics.EXPLAIN_SECONDS.labels(*labels).observe(seconds)
        metrics.EXPLAIN_ERROR.labels(*labels).observe(explained.error.max())
        self._store(model, records, rows)

    def _store(self, model: Deployed, records: Sequence[Any], rows: list[dict[str, Any]]) -> None:
        try:
            with self._database.write() as connection:
                stored = queue.complete(connection, model.id, records, rows)
        except sa.exc.OperationalError:
            # Claiming them again would count against the records, until they were set aside.
            self._unstored.put((model, records, rows))
            raise
        metrics.EXPLAINED.labels(model.bundle.name, model.bundle.version).inc(stored)

    def _images(self, records: Sequence[Any]) -> dict[str, bytes]:
        if not records[0].images:
            return {}
        with self._database.read() as connection:
            return images.of_records(connection, records)

    def _isolate(
        self, model: Deployed, loaded: _Loaded, records: Sequence[Any], error: Exception
    ) -> None:
        """Halve a failed batch until the record to blame is alone, unless the model is to blame."""
        try:
            _try_model(model.bundle)
        except Exception:
            # The device or the model is broken. Setting records aside would empty the audit log.
            with self._database.write() as connection:
                queue.release(connection, [record.id for record in records])
            raise
        if len(records) > 1:
            self._explain(model, loaded, records[: len(records) // 2])
            self._explain(model, loaded, records[len(records) // 2 :])
        elif not is_out_of_memory(error):
            self._set_aside(model, records[0], str(error).replace("for row 1", "for this event"))

    def _set_aside(self, model: Deployed, record: Any, reason: str) -> None:
        payload = with_images(record.event, self._images([record])) if record.images else None
        with self._database.write() as connection:
            queue.set_aside(connection, model.id, record, reason, payload)
        metrics.REJECTED.labels(model.bundle.name, model.bundle.version).inc()


def _try_model(bundle: Bundle) -> None:
    """On rows that it is known to take; an image or a text gets only a first pass."""
    bundle.explain(bundle.examples[:2], budget=1 if bundle.schema.media else None)


def _explanation_rows(records: Sequence[Any], explained: Explanations) -> list[dict[str, Any]]:
    substituted = ["[]"] * len(records)
    for row in np.flatnonzero(explained.substituted.any(axis=1)).tolist():
        substituted[row] = msgspec.json.encode(explained.substituted_names(row)).decode()
    output, baseline_output = np.array(
        [explained.output, explained.baseline_output], np.float32
    ).tolist()
    error, approximation = np.round([explained.error, explained.approximation_error], 6).tolist()
    columns = {
        "record_id": [record.id for record in records],
        "attributions": pack_rows(explained.attributions),
        "watched": pack_rows(explained.watched),
        "scores": pack_rows(explained.scores),
        "output": output,
        "baseline_output": baseline_output,
        "explained_class": explained.classes.tolist(),
        "error": error,
        "approximation_error": approximation,
        "substituted": substituted,
        "leading": np.abs(explained.attributions).argmax(axis=1).tolist(),
        "explained_at": [time.time()] * len(records),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
