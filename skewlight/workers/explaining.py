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
from skewlight.consumer.events import EventDecoder, Predictions
from skewlight.explainers.explanations import Explanations
from skewlight.explainers.ranking import Ranking, rank_reasons
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.rows import Rows
from skewlight.schema.seeds import identity_seeds
from skewlight.store import images
from skewlight.store.blobs import pack_rows
from skewlight.store.database import Database
from skewlight.store.explained_records import RecordRow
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
    events = _decode(decoder, records, stored_images)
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


def _decode(
    decoder: EventDecoder, records: Sequence[StoredEvent], stored_images: Mapping[str, bytes] | None
) -> Predictions:
    envelopes = [open_envelope(record.event, MAX_MEDIA_EVENT_BYTES) for record in records]
    events, refusals = decoder.decode(envelopes, np.zeros(len(records)), stored_images)
    if refusals:
        raise ValueError(next(iter(refusals.values())))
    return events


def row_of(database: Database, bundle: Bundle, record: RecordRow) -> Rows:
    """A record's values, as its model takes them."""
    with database.read() as transaction:
        stored_images = images.of_records(transaction, [record])
    decoder = EventDecoder(bundle.schema.features, bundle.output)
    try:
        return _decode(decoder, [record], stored_images).rows
    except ValueError as error:
        raise SkewlightError(f"Record {record.event_id!r} cannot be read: {error}") from error


def reason_codes(bundle: Bundle) -> tuple[list[str], Array]:
    """The codes of a bundle's reasons, and for each player the index of its code."""
    given = bundle.manifest.wording.reasons
    code_by_player = {player: code for code in given for player in given[code].features}
    codes = [code_by_player.get(player, player) for player in bundle.schema.players]
    index_by_code = {code: index for index, code in enumerate(dict.fromkeys(codes))}
    return list(index_by_code), np.array([index_by_code[code] for code in codes])


def rank_record(
    bundle: Bundle, record: RecordRow, row: Rows, baseline: Rows | None, rival: int | None
) -> Ranking:
    """Rank what argues for a record's decision, against a baseline that gets the class `rival`."""
    config = replace(
        bundle.explain_config,
        baselines=baseline,
        classes=record.decision,
        against=rival if bundle.output.task == "multiclass" else None,
    )
    seed = identity_seeds([record.event_id], [record.item], bundle.digest)
    _, reason_of = reason_codes(bundle)
    return rank_reasons(bundle.explainer, row, config, seed, reason_of)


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
