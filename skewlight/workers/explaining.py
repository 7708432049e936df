"""Explaining stored records, and turning the explanations into rows for the store.

The worker and `replay` both explain through this module, so a replay computes what the worker
computed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import msgspec
import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.envelopes import MAX_MEDIA_EVENT_BYTES, open_envelope
from skewlight.consumer.events import EventDecoder
from skewlight.explainers.explanations import Explanations
from skewlight.schema.seeds import identity_seeds
from skewlight.store.blobs import pack_rows
from skewlight.store.record_lookups import SampledRecord

#: An error is only an estimate, so further digits would mean nothing.
_ERROR_DECIMALS = 6


class StoredEvent(Protocol):
    """The part of a record that its explanation depends on."""

    @property
    def event(self) -> bytes: ...

    @property
    def event_id(self) -> str: ...

    @property
    def item(self) -> int: ...


def explain_records(
    bundle: Bundle,
    decoder: EventDecoder,
    records: Sequence[StoredEvent],
    stored_images: Mapping[str, bytes] | None = None,
) -> Explanations:
    """Explain stored records. Raises ValueError if one of them cannot be decoded.

    Each record has a seed of its own, so its explanation does not depend on the rest of the batch.
    """
    envelopes = [open_envelope(record.event, MAX_MEDIA_EVENT_BYTES) for record in records]
    events, refusals = decoder.decode(envelopes, np.zeros(len(records)), stored_images)
    if refusals:
        raise ValueError(next(iter(refusals.values())))
    is_multiclass = bundle.output.task == "multiclass"
    config = replace(
        bundle.explain_config,
        classes=events.decisions if is_multiclass else None,
        watched=bundle.manifest.watched if is_multiclass else (),
    )
    event_ids = [record.event_id for record in records]
    items = [record.item for record in records]
    seeds = identity_seeds(event_ids, items, bundle.digest)
    return bundle.explainer.explain(events.rows, config, seeds)


def explanation_rows(
    bundle: Bundle, records: Sequence[SampledRecord], explained: Explanations, now: float
) -> list[dict[str, Any]]:
    """Return one row for each record, in the form that `queue.complete` stores."""
    substituted = ["[]"] * len(records)
    for row in np.flatnonzero(explained.substituted.any(axis=1)).tolist():
        substituted[row] = msgspec.json.encode(explained.substituted_names(row)).decode()
    output = np.array(explained.output, np.float32).tolist()
    baseline_output = np.array(explained.baseline_output, np.float32).tolist()
    error, approximation_error = np.round(
        [explained.error, explained.approximation_error], _ERROR_DECIMALS
    ).tolist()
    columns = {
        "record_id": [record.id for record in records],
        "attributions": pack_rows(explained.attributions),
        "watched": pack_rows(explained.watched),
        "scores": pack_rows(explained.scores),
        "output": output,
        "baseline_output": baseline_output,
        "explained_class": explained.classes.tolist(),
        "error": error,
        "approximation_error": approximation_error,
        "substituted": substituted,
        "leading": np.abs(explained.attributions).argmax(axis=1).tolist(),
        "explained_at": [now] * len(records),
    }
    if explained.details:
        columns["detail"] = explained.packed_details(bundle.schema)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
