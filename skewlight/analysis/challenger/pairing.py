"""Two answers to each row: the champion's as it was served, and the challenger's.

The challenger's come from its shadow traffic, or from scoring the champion's ledger.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.analysis.impact.rescoring import ModelScorer
from skewlight.analysis.impact.traffic import BEGINNING, END, Position, Traffic, in_order
from skewlight.bundle.bundle import Bundle
from skewlight.quality.chunks import stacked
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.rows import Rows
from skewlight.store.ledger import columns, context, parts
from skewlight.store.ledger.reading import Ledger
from skewlight.tables.columns import to_rows

#: A shadow's prediction is looked for this near in time first, and then as far as a label is.
_REACHES_SECONDS = (300, 12 * 3_600)
#: The wider search is made if more than this share of the shadow's rows are still unpaired.
_UNPAIRED_SHARE = 0.01


@dataclass(frozen=True)
class Pairs:
    #: The champion's rows of the ledger, with their labels.
    table: pa.Table
    #: The challenger's answers, shape (rows, outputs), and its decisions.
    predictions: Array
    decisions: Array


def scored_pairs(
    champion: Traffic, challenger: Bundle, start: Position, stop: Position, with_context: bool
) -> Iterator[Pairs]:
    """Score the champion's rows with the challenger's model."""
    inputs = _input_columns(champion.bundle, challenger)
    scorer = ModelScorer(challenger)
    names = None if with_context else [*_answer_columns(champion.bundle), *inputs.values()]
    for stack in stacked(_labelled(champion, start, stop, names)):
        for first in range(0, len(stack), champion.rows_at_once):
            table = in_order(stack.slice(first, champion.rows_at_once))
            predictions = scorer.predict(
                _challenger_rows(table, champion.bundle, challenger, inputs)
            )
            yield Pairs(table, predictions, challenger.output.decisions(predictions))


def shadow_pairs(
    champion: Traffic, shadow: Traffic, start: Position, stop: Position, with_context: bool
) -> Iterator[Pairs]:
    """Pair each of the shadow's rows with the champion's of the same id, the nearest in time."""
    output = shadow.bundle.output
    names = None if with_context else _answer_columns(champion.bundle)
    for unpaired in shadow.scan(start, stop, _answer_columns(shadow.bundle)):
        row_count = len(unpaired)
        for reach in _REACHES_SECONDS:
            if len(unpaired) <= _UNPAIRED_SHARE * row_count:
                break
            times = columns.to_seconds(unpaired["time"])
            stretch = Position.at(times.min() - reach), Position.after(times.max() + reach)
            ids = unpaired["id"].combine_chunks()
            candidates = [
                table.filter(pc.is_in(table["id"], ids))
                for table in _labelled(champion, *stretch, names)
            ]
            if not candidates:
                continue
            table = context.concat(candidates)
            rows, shadow_rows = _nearest(table, unpaired, reach)
            answers = unpaired.take(shadow_rows)
            if len(rows):
                served = columns.to_served(answers, output)
                yield Pairs(table.take(rows), served, columns.to_decisions(answers, output))
            unpaired = unpaired.filter(~np.isin(np.arange(len(unpaired)), shadow_rows))


def _nearest(champion: pa.Table, shadow: pa.Table, reach: float) -> tuple[Array, Array]:
    """The indexes of the rows that belong together, in the order of the champion's times."""
    import pandas as pd

    frames = [
        table.select(["id", "index"])
        .to_pandas()
        .assign(time=parts.microseconds_of(table["time"]), **{name: np.arange(len(table))})
        .sort_values("time", kind="stable")
        for name, table in (("shadow", shadow), ("champion", champion))
    ]
    tolerance = int(reach * parts.MICROSECONDS)
    joined = pd.merge_asof(
        *frames, on="time", by=["id", "index"], direction="nearest", tolerance=tolerance
    )
    joined = joined.dropna(subset="champion").drop_duplicates("champion")
    return joined["champion"].to_numpy(int), joined["shadow"].to_numpy(int)


def _answer_columns(bundle: Bundle) -> list[str]:
    decision = ["decision"] if bundle.output.classes else []
    return ["id", "index", *columns.prediction_columns(bundle.output), *decision]


def _labelled(
    traffic: Traffic, start: Position, stop: Position, names: Sequence[str] | None
) -> Iterator[pa.Table]:
    """The rows with their labels. Only the times of the parts within the serials are scanned."""
    listed = traffic.parts(start, stop)
    if not listed:
        return
    since = max(
        min(part.earliest for part in listed), -np.inf if start == BEGINNING else start.seconds
    )
    until = min(max(part.latest for part in listed) + 1, np.inf if stop == END else stop.seconds)
    ledger = Ledger(traffic.database)
    for table in ledger.scan(traffic.model_id, names, since, until, traffic.after_serial, True):
        table = table.filter(table["serial"].to_numpy() <= traffic.last_serial)
        if len(table):
            yield table


def _input_columns(champion: Bundle, challenger: Bundle) -> dict[str, str]:
    """For each of the challenger's features, its column: a feature, or else a context field."""
    if any(feature.kind == "image" for feature in challenger.schema.features):
        raise SkewlightError(
            "The ledger holds no images, so it cannot be scored. Run the challenger as a shadow."
        )
    return {
        name: (columns.feature_column if name in champion.schema.names else context.context_column)(
            name
        )
        for name in challenger.schema.names
    }


def _challenger_rows(
    table: pa.Table, champion: Bundle, challenger: Bundle, inputs: dict[str, str]
) -> Rows:
    features = challenger.schema.features
    kinds = {feature.name: (feature.kind, feature.is_time) for feature in champion.schema.features}
    if all(kinds.get(feature.name) == (feature.kind, feature.is_time) for feature in features):
        return columns.to_rows(table, features)
    values = {}
    for name, column in inputs.items():
        values[name] = table[column] if column in table.column_names else pa.nulls(len(table))
        if values[name].type == context.JSON:
            values[name] = context.as_text(values[name])
    absent = [
        name for name in inputs if name not in kinds and values[name].null_count == len(table)
    ]
    if absent:
        raise SkewlightError(
            f"The challenger takes {quoted(absent)}, which the champion's events have neither as a "
            "feature nor in their context. Choose a later period, or run it as a shadow."
        )
    return to_rows(pa.table(values), features)
