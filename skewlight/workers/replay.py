"""Computing a record again, and comparing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from skewlight.audit import export
from skewlight.consumer.events import EventDecoder
from skewlight.explainers import details
from skewlight.schema.base import SkewlightError
from skewlight.store import images, model_versions
from skewlight.store.blobs import unpack_rows
from skewlight.store.catalog import open_bundle
from skewlight.store.database import Database
from skewlight.store.listings import Selection
from skewlight.workers.explaining import explain_records

#: What 32-bit arithmetic on another device may change, relative to the numbers' size.
_ROUNDING = 1e-3


def replay(
    database: Database, selection: Selection, shared: Path | None
) -> Iterator[dict[str, Any]]:
    """For each record: how far the new attributions and output are from the stored ones."""
    found = [stored for _, page in export.pages(database, selection) for stored in page]
    if not found:
        raise SkewlightError(
            f"No explained record has the id {selection.id!r}. It may not have been sampled, may "
            "still be pending, or was erased."
        )
    bundles = {}
    for record, model, _ in found:
        if model.id not in bundles:
            with database.read() as connection:
                [version] = model_versions.read(connection, id=model.id)
            bundles[model.id] = open_bundle(version, shared)
        bundle = bundles[model.id]
        decoder = EventDecoder(bundle.schema.features, bundle.output)
        with database.read() as connection:
            pictures = images.of_records(connection, [record])
        try:
            again = explain_records(bundle, decoder, [record], pictures)
        except ValueError as error:
            raise SkewlightError(
                f"Record {record.event_id!r} cannot be replayed: {error}"
            ) from error
        stored, new = unpack_rows([record.attributions], ()), again.attributions[0]
        if record.detail:
            # Pixel by pixel and token by token, both as they are stored.
            (packed,) = again.packed_details(bundle.schema)
            stored, new = (
                np.r_[stored, details.flat(record.detail)],
                np.r_[new, details.flat(packed)],
            )
            new = new if len(new) == len(stored) else -stored
        size = max(float(np.abs(stored).sum()), 1e-12)
        distance = float(np.abs(new - stored).sum() / size)
        ends = np.array(
            [[record.output, record.baseline_output], [again.output[0], again.baseline_output[0]]]
        )
        same_ends = np.allclose(ends[0], ends[1], rtol=_ROUNDING, atol=_ROUNDING * size)
        # Another device may round a row across the error bound, and so refine it once more.
        within = distance <= _ROUNDING + record.error + float(again.error[0])
        yield {
            "model": model.name,
            "version": model.version,
            "id": record.event_id,
            "index": record.item,
            "matches": bool(same_ends and within),
            "identical": bool(same_ends and distance <= _ROUNDING),
            "distance": distance,
            "output": record.output,
            "replayed_output": float(again.output[0]),
        }
