"""Turns one model's decoded events into bins, rows for the ledger, and records of a sample."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.consumer import sampler
from skewlight.consumer.batch_reading import BatchReader, DecodedEvents
from skewlight.consumer.envelopes import record_bytes
from skewlight.consumer.events import EventDecoder
from skewlight.consumer.refusals import Refused
from skewlight.consumer.segments import segment_values
from skewlight.schema.arrays import Array
from skewlight.store import images
from skewlight.store.blobs import pack_rows
from skewlight.store.catalog import Deployed
from skewlight.store.ledger import columns, id_filters, row_hashes
from skewlight.store.ledger.parts import MICROSECONDS
from skewlight.store.ledger.row_search import HashedRows
from skewlight.store.rejects import Reject


@dataclass
class CountedEvents:
    """One model's valid events in a batch, ready to be stored."""

    model: Deployed
    reader: BatchReader
    decoder: EventDecoder
    events: DecodedEvents
    #: Each event's bin in each histogram, shape (events, tracks).
    bins: Array
    #: Which events belong to each subset that is counted, shape (scopes, events).
    scopes: Array
    #: Seconds, rounded to the microsecond as in the ledger.
    times: Array
    #: Whether each prediction is rare, and so is always sampled.
    rare: Array
    #: Each event's value in each segment field.
    segments: list[Array]
    #: None if the ledger is off.
    ledger_rows: HashedRows | None
    #: The records of the sampled events, by their row.
    records: dict[int, dict[str, Any]] = field(default_factory=dict)
    #: The contents of those records' images, by row.
    images: dict[int, list[bytes]] = field(default_factory=dict)
    #: By row, why a sampled event was refused when its record was made.
    refused: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def places(self) -> Array:
        return self.events.predictions.places

    def rejects(self, reasons_by_row: dict[int, str]) -> list[Reject]:
        reasons = {int(self.places[row]): reason for row, reason in reasons_by_row.items()}
        return self.reader.rejects(reasons, self.model.id, self.decoder)


def count_events(
    model: Deployed,
    reader: BatchReader,
    decoder: EventDecoder,
    events: DecodedEvents,
    rate: float,
    with_ledger: bool,
) -> CountedEvents:
    """`rate` is the share of the common predictions that is sampled."""
    bundle = model.bundle
    predictions = events.predictions
    microseconds = columns.to_microseconds(predictions.times)
    id_hashes = id_filters.hash_ids(events.ids)
    # Histograms use the decision by the threshold, as the reference does. Sampling uses the
    # decision that was acted on, because the audit log is about what was done.
    rarity = bundle.manifest.rarity
    threshold_decisions = predictions.counted_decisions(bundle.output)
    rare_by_threshold = rarity.flags(predictions.served, threshold_decisions)
    table = _ledger_table(events, decoder) if with_ledger or bundle.manifest.segments else None
    counted = CountedEvents(
        model=model,
        reader=reader,
        decoder=decoder,
        events=events,
        bins=bundle.binner.bins(predictions.rows, predictions.counted_answers(bundle.output)),
        scopes=bundle.binner.scopes(predictions.rows, rare_by_threshold),
        times=microseconds / MICROSECONDS,
        rare=rarity.flags(predictions.served, predictions.decisions),
        segments=segment_values(bundle.manifest, table),
        ledger_rows=HashedRows(table, id_hashes) if with_ledger else None,
    )
    names = row_hashes.name_hashes(id_hashes, events.indexes)
    seeds = sampler.seeds_of(names, microseconds, events.timed, predictions.served, bundle.digest)
    is_sampled, probabilities = sampler.draw(seeds, counted.rare, rate)
    if is_sampled.any():
        _add_records(counted, np.flatnonzero(is_sampled), probabilities)
    return counted


def _ledger_table(events: DecodedEvents, decoder: EventDecoder) -> pa.Table:
    predictions = events.predictions
    return columns.prediction_table(
        ids=events.ids,
        indexes=events.indexes,
        times=predictions.times,
        rows=predictions.rows,
        output=decoder.output,
        served=predictions.served,
        decisions=predictions.decisions,
        context=events.context,
        timed=events.timed,
        versioned=events.versioned,
    )


def _add_records(counted: CountedEvents, rows: Array, probabilities: Array) -> None:
    """Make the records of these rows. `probabilities` has an entry for every row."""
    events = counted.events
    predictions = events.predictions
    batch = counted.reader.batch
    unpacker = counted.decoder.unpacker
    sampled = zip(
        rows.tolist(),
        events.ids.take(rows).to_pylist(),
        counted.reader.record_events(counted.decoder, events, rows),
        pack_rows(counted.bins[rows], "u1"),
        pack_rows(predictions.served[rows]),
        strict=True,
    )
    for row, event_id, event, bins, answer in sampled:
        try:
            if unpacker:
                one_row = predictions.rows[row : row + 1]
                event, counted.images[row] = unpacker.to_record(event, one_row)
            event = record_bytes(event)
        except Refused as refusal:
            counted.refused[row] = str(refusal)
            continue
        counted.records[row] = {
            "model_id": counted.model.id,
            "event_id": event_id,
            "item": int(events.indexes[row]),
            "time": float(counted.times[row]),
            "event": event,
            "decision": int(predictions.decisions[row]),
            "reason": "rare" if counted.rare[row] else "sampled",
            "inclusion_probability": float(probabilities[row]),
            "stream_id": batch.stream,
            "position": int(batch.positions[predictions.places[row]]),
            "bins": bins,
            "prediction": answer,
        }
        if contents := counted.images.get(row):
            counted.records[row]["images"] = b"".join(map(images.digest_of, contents))
