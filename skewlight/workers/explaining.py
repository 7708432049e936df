"""From stored records to their explanations, and from those to rows for the store."""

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
from skewlight.store.record_lookups import Record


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


def explanation_rows(
    bundle: Bundle, records: Sequence[Record], explained: Explanations, now: float
) -> list[dict[str, Any]]:
    """The explanations in the form that `queue.complete` stores."""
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
        "explained_at": [now] * len(records),
    }
    if explained.details:
        columns["detail"] = explained.packed_details(bundle.schema)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
