"""Known ways in which a server answers otherwise than its bundle, tried on the rows that differ."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import sqlalchemy as sa

from skewlight.bundle import storage
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.envelopes import open_envelope
from skewlight.consumer.events import EventDecoder
from skewlight.models.imports import import_modules
from skewlight.models.untouched.base import UntouchedModel
from skewlight.monitors.history import ExplainedSample
from skewlight.schema.base import Array
from skewlight.store.database import Database
from skewlight.store.tables import records

log = logging.getLogger(__name__)

#: The stored events that have these ids.
EventReader = Callable[[Sequence[str]], list[bytes]]

_TRIED_ROWS = 50
#: A cause is named if it accounts for this share of the rows that were tried.
_ENOUGH = 0.9


def read_events(database: Database, model_id: int, ids: Sequence[str]) -> list[bytes]:
    query = sa.select(records.c.event).where(
        records.c.model_id == model_id, records.c.event_id.in_(ids)
    )
    with database.read() as connection:
        return list(connection.scalars(query.order_by(records.c.id.desc()).limit(_TRIED_ROWS)))


def name_cause(
    bundle: Bundle, differing: ExplainedSample, tolerance: float, events_of: EventReader
) -> str:
    """A sentence on why the served predictions of these rows are not the bundle's."""
    output, stopping = bundle.output, bundle.manifest.early_stopping
    latest = differing[-_TRIED_ROWS:]
    scores = latest.scores.astype(float)
    if output.task == "binary" and _agree(1 - output.predictions(scores), latest.served, tolerance):
        negative, positive = output.classes
        return (
            f"The server sends the probability of class {negative}, but the bundle's positive "
            f"class is {positive}. Send both probabilities, or register the model with "
            f"--positive {negative}."
        )
    if bundle.manifest.rarity.anomalies and _agree(scores, latest.served, tolerance):
        return (
            "The server sends the outlier detector's decision_function, not -1 or 1. Register the "
            "model with --task regression."
        )
    if stopping and _is_other_reading(bundle, events_of(latest.ids.tolist()), tolerance):
        return (
            f"The model was early-stopped. The bundle uses {stopping.describe(stopping.trees)}, "
            f"but the server uses {stopping.describe(stopping.other_trees)}. Register the model "
            f"with --trees {stopping.other_trees}, or change the server."
        )
    return "Another model, calibration or preprocessing is live."


def _agree(candidate: Array, served: Array, tolerance: float) -> bool:
    return bool(np.mean(np.abs(candidate - served).max(axis=1) <= tolerance) >= _ENOUGH)


def _is_other_reading(bundle: Bundle, events: list[bytes], tolerance: float) -> bool:
    output = bundle.output
    decoder = EventDecoder(bundle.schema.features, output)
    logged, _ = decoder.decode(list(map(open_envelope, events)), np.zeros(len(events)))
    if not len(logged.rows):
        return False
    try:
        answers = _other_reading(bundle).predict(logged.rows.to_pandas())[:, -output.width :]
    except Exception as error:
        # A monitor's host need not have the model's library, and the alert must go out anyway.
        log.warning("Cannot try the other reading of %s: %s", bundle.name, error)
        return False
    return _agree(1 - answers if output.positive_first else answers, logged.served, tolerance)


@lru_cache(maxsize=4)
def _other_reading(bundle: Bundle) -> UntouchedModel:
    manifest = bundle.manifest
    assert manifest.early_stopping
    storage.verify_files(bundle.folder, manifest)
    import_modules(manifest.imports)
    file = replace(manifest.model, trees=manifest.early_stopping.other_trees)
    untouched = file.open_untouched(bundle.folder)
    assert untouched
    return untouched
