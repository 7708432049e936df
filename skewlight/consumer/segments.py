"""Which segment each event belongs to, for each field that was registered with --segment."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.bundle.manifest import Manifest
from skewlight.schema.arrays import Array
from skewlight.store.binned_events import SEGMENT_BYTES, SEGMENT_TYPE
from skewlight.store.ledger.columns import feature_column, to_numpy
from skewlight.store.ledger.context import as_text, context_column


def segment_column(manifest: Manifest, field: str) -> str:
    """The ledger's column for a segment field. A feature goes before a context field."""
    return feature_column(field) if field in manifest.schema.names else context_column(field)


def segment_values(manifest: Manifest, predictions: pa.Table) -> list[Array]:
    """For each segment field, the values of these rows of the ledger's form, as bytes."""
    values_by_field = []
    for field in manifest.segments:
        name = segment_column(manifest, field)
        if name in predictions.column_names:
            texts = as_text(predictions[name]).fill_null("").cast(pa.binary())
            values = to_numpy(pc.binary_slice(texts, 0, SEGMENT_BYTES))
            values_by_field.append(values.astype(SEGMENT_TYPE))
        else:
            values_by_field.append(np.zeros(predictions.num_rows, SEGMENT_TYPE))
    return values_by_field
