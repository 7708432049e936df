"""Unpack stored cells, and the records that were sampled from them, into blocks.

A *group* is the cells of one block.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.histograms import count_events, time_span
from skewlight.explainers import details
from skewlight.monitors.answer_gaps import answer_gaps
from skewlight.monitors.history import Block, ExplainedSample, SampledRows
from skewlight.schema.arrays import Array
from skewlight.store import binned_events, blobs, monitored_records
from skewlight.store.block_cells import Cell
from skewlight.store.database import Transaction
from skewlight.store.monitored_records import RecordColumns

Group = Sequence[Cell]
_Rows = TypeVar("_Rows", bound=SampledRows)


def to_explained(bundle: Bundle, records: RecordColumns, blocks: Sequence[int]) -> ExplainedSample:
    """Unpack stored records. `blocks` has the block of each."""
    width = bundle.output.width
    attributions = records.watched_attributions if width > 1 else records.attributions
    attribution_shape = len(bundle.schema.players), len(bundle.manifest.watched)
    summaries = [details.unpack_head(head) for head in records.detail_heads if head]
    aspect_count = bundle.reference.sample.summaries.shape[1]
    sampled = _to_sampled(bundle, records.event_ids, records.bins, records.predictions, blocks)
    scores = blobs.unpack_rows(records.scores, (width,))
    decisions = np.array(records.decisions, int)
    return ExplainedSample(
        **vars(sampled),
        attributions=blobs.unpack_rows(attributions, attribution_shape),
        weights=1 / np.array(records.inclusion_probabilities, float),
        scores=scores,
        summaries=np.reshape(summaries, (len(records.event_ids), aspect_count)),
        decisions=decisions,
        faithful=np.array([names == "[]" for names in records.substituted], bool),
        gaps=answer_gaps(bundle.output, scores, sampled.served, decisions),
    )


def block_of(bundle: Bundle, events: Array) -> Block:
    """Some binned events as a block of their own, without a sample."""
    times = events["time"]
    return Block(count_events(events), float(times[0]), float(times[-1]), _no_rows(bundle))


def _no_rows(bundle: Bundle) -> ExplainedSample:
    return to_explained(bundle, monitored_records.as_columns([]), blocks=[])


def _to_sampled(
    bundle: Bundle,
    event_ids: Sequence[str],
    bins: Sequence[bytes],
    predictions: Sequence[bytes],
    blocks: Sequence[int],
) -> SampledRows:
    return SampledRows(
        bins=blobs.unpack_rows(bins, (len(bundle.reference.tracks.edges),), "u1"),
        served=blobs.unpack_rows(predictions, (bundle.output.width,)),
        ids=np.array(event_ids, object),
        blocks=np.array(blocks, int),
    )


class CellReader:
    def __init__(self, model_id: int, bundle: Bundle):
        self._model_id = model_id
        self._bundle = bundle
        self._shape = bundle.reference.distributions.counts.shape
        scopes, tracks, _ = self._shape
        self._event_type = binned_events.event_type(scopes, tracks, len(bundle.manifest.segments))
        self.no_explained_rows = _no_rows(bundle)

    def without_old_events(self, cell: Cell, horizon: float | None) -> Cell:
        """The cell as it would be if the events from before the horizon had never come."""
        if horizon is None:
            return cell
        events = self._unpack_events(cell)
        is_current = events["time"] >= horizon
        if is_current.all() and (len(events) or cell.latest >= horizon):
            return cell
        cell = cell._replace(horizon=horizon)
        if not is_current.any():
            return cell._replace(events=0, counts=b"", binned=None)
        events = events[is_current]
        earliest, latest = time_span(np.sort(events["time"]).tolist())
        return cell._replace(
            events=len(events),
            counts=blobs.pack_counts(count_events(events), blobs.CELL_COUNTS),
            binned=binned_events.pack(events),
            earliest=earliest,
            latest=latest,
        )

    def binned_events(self, cells: Sequence[Cell]) -> Array:
        """The events of one stream stay in their order. Those of several are merged by time."""
        events = binned_events.concatenate(list(map(self._unpack_events, cells)), self._event_type)
        if len({cell.stream_id for cell in cells}) > 1:
            return events[np.argsort(events["time"], kind="stable")]
        return events

    def counted_block(self, group: Group, sample: SampledRows) -> Block:
        return self._block(group, self.no_explained_rows, sample, self.binned_events(group))

    def explained_block(self, group: Group, sample: ExplainedSample) -> Block:
        return self._block(group, sample, sample, None)

    def sampled_rows(self, transaction: Transaction, groups: Sequence[Group]) -> list[SampledRows]:
        cells = [cell for group in groups for cell in group]
        columns = monitored_records.read_sampled(transaction, self._model_id, cells)
        return _split(_to_sampled(self._bundle, *columns), groups)

    def explained_rows(
        self, transaction: Transaction, groups: Sequence[Group]
    ) -> list[ExplainedSample]:
        cells = [cell for group in groups for cell in group]
        records, blocks = monitored_records.read_explained(transaction, self._model_id, cells)
        return _split(to_explained(self._bundle, records, blocks), groups)

    def _block(
        self, group: Group, explained: ExplainedSample, sample: SampledRows, binned: Array | None
    ) -> Block:
        counts = [
            blobs.unpack_counts(cell.counts, blobs.CELL_COUNTS, self._shape) for cell in group
        ]
        return Block(
            counts=sum(counts[1:], counts[0]),
            earliest=min(cell.earliest for cell in group),
            latest=max(cell.latest for cell in group),
            explained=explained,
            sample=sample,
            binned=binned,
        )

    def _unpack_events(self, cell: Cell) -> Array:
        return binned_events.unpack(cell.binned, self._event_type, cell.events)


def _split(rows: _Rows, groups: Sequence[Group]) -> list[_Rows]:
    """The rows of each group's block."""
    starts = np.searchsorted(rows.blocks, [group[0].block or 0 for group in groups]).tolist()
    return [rows[start:end] for start, end in pairwise([*starts, len(rows)])]
