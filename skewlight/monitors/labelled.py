"""Sampled predictions joined with the labels that came for them, as far as those are mature."""

from dataclasses import dataclass

import msgspec
import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.monitors.cell_reader import to_explained
from skewlight.monitors.constants import MAX_LABELLED_RECORDS
from skewlight.monitors.findings import Policy
from skewlight.monitors.history import ExplainedSample
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import MAX_MAGNITUDE
from skewlight.store import monitored_records
from skewlight.store.database import Transaction


@dataclass(frozen=True)
class Labelled:
    """The rows are in time order."""

    sample: ExplainedSample
    times: Array
    #: Class indexes, or the values of a regression.
    labels: Array
    #: How many labels were left out because they are no class of the model, or no number.
    unreadable: int


def read_labelled(
    transaction: Transaction, model_id: int, bundle: Bundle, policy: Policy, now: float
) -> Labelled:
    """`now` is the stream's event time, so that a replay sees the same labels as mature."""
    records, texts = monitored_records.read_with_labels(
        transaction,
        model_id,
        until=now - policy.maturity if policy.maturity else None,
        include_unlabelled=policy.default_label is not None,
        limit=MAX_LABELLED_RECORDS,
    )
    value_of = {text: _parse_label(bundle, text, policy.default_label) for text in set(texts)}
    values = np.array([value_of[text] for text in texts], float)
    readable = ~np.isnan(values)
    return Labelled(
        sample=to_explained(bundle, records, blocks=[0] * len(texts))[readable],
        times=np.array(records.times)[readable],
        labels=values[readable],
        unreadable=int((~readable).sum()),
    )


def _parse_label(bundle: Bundle, text: str | None, default: str | None) -> float:
    """NaN if the label cannot be read."""
    label = default if text is None else msgspec.json.decode(text)
    try:
        value = bundle.output.class_index(label) if bundle.output.classes else float(label or 0)
    except (SkewlightError, ValueError, OverflowError):
        return np.nan
    return value if abs(value) <= MAX_MAGNITUDE else np.nan
