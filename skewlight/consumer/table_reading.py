"""Reading a batch of a table's rows, column by column.

Only the rows that are sampled, set aside or deferred are ever written as JSON.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.consumer import table_cells, table_decoding
from skewlight.consumer.batch_reading import BatchReader, DecodedEvents, Labels
from skewlight.consumer.envelopes import MAX_ID_LENGTH, decode_shallow
from skewlight.consumer.events import EventDecoder
from skewlight.consumer.refusals import Refused
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.table_cells import Problems, encode_json, json_values
from skewlight.schema.arrays import Array
from skewlight.schema.errors import quoted
from skewlight.schema.features import Feature
from skewlight.schema.json_text import nan_as_null
from skewlight.schema.times import format_time
from skewlight.store.catalog import Deployed
from skewlight.store.ledger import context
from skewlight.store.ledger.columns import distinct_values, from_seconds, to_numpy
from skewlight.store.ledger.labels import RECEIVED

_FIELDS = ("id", "index", "time", "model", "version", "prediction", "decision", "label")
_FEATURE_PREFIX = "features."
_CONTEXT_PREFIX = "context."


class TableReader(BatchReader):
    """`served_features` has the features of each model here, or None if its bundle is missing."""

    def __init__(self, batch: Batch, served_features: Sequence[tuple[Feature, ...] | None]):
        super().__init__(batch)
        table = batch.table
        assert table is not None
        self._count = table.num_rows
        columns = dict(zip(table.column_names, map(table_cells.plain, table.columns), strict=True))
        self._fields = {name: columns.pop(name) for name in _FIELDS if name in columns}
        #: The features and the context. Which is which depends on the row's model.
        self._others = columns

        self._ids, id_problems = table_cells.read_ids(self._field("id"))
        self._indexes, index_problems = table_cells.read_indexes(self._field("index"))
        times, time_problems = table_cells.read_seconds(
            self._field("time"), table_cells.event_seconds
        )
        self._timed = ~np.isnan(times)
        self._times = np.where(self._timed, times, self.arrivals)
        self._models = self._texts("model")
        is_too_long = pc.greater(pc.utf8_length(self._models), MAX_ID_LENGTH)
        long_names = dict.fromkeys(
            np.flatnonzero(to_numpy(is_too_long)).tolist(), "The model's name is too long."
        )
        self.unreadable = long_names | time_problems | index_problems | id_problems
        self._names_version = np.zeros(self._count, bool)
        readable_places = np.delete(np.arange(self._count), list(self.unreadable))
        if "label" in self._fields:
            self.labels = self._read_labels(readable_places)
        if not self._holds_only_labels(served_features):
            self._group_by_address(readable_places)

    def decode(
        self, model: Deployed, decoder: EventDecoder, places: Array, with_context: bool
    ) -> tuple[DecodedEvents, dict[int, str]]:
        feature_columns, context_columns = self._split_others(decoder.features)
        feature_columns = {name: _at(cells, places) for name, cells in feature_columns.items()}
        rows, problems = table_decoding.read_features(decoder, feature_columns, len(places))
        decisions = _at(self._field("decision"), places)
        is_scored = "prediction" not in self._fields
        if is_scored:
            problems = _unscorable(decoder.features, feature_columns, len(places)) | problems
            answers, problems = table_decoding.score(model.bundle, rows, decisions, problems)
        else:
            cells = _at(self._fields["prediction"], places)
            answers, answer_problems = table_decoding.read_answers(decoder, cells, decisions)
            problems = answer_problems | problems
        predictions, problems = decoder.combine(rows, self._times[places], answers, problems)
        valid = places[predictions.places]
        context_columns = context_columns if with_context else {}
        events = DecodedEvents(
            predictions=replace(predictions, places=valid),
            ids=_at(self._ids, valid),
            indexes=self._indexes[valid],
            timed=self._timed[valid],
            # Another version would score the same row differently, so that is no repeat.
            versioned=self._names_version[valid] | is_scored,
            context=context.from_arrow(
                {name: _at(cells, valid) for name, cells in context_columns.items()}
            ),
        )
        return events, {int(places[row]): reason for row, reason in problems.items()}

    def messages(self, places: Sequence[int], decoder: EventDecoder | None = None) -> list[bytes]:
        """A row that lacks its model or its prediction is kept as a row, for `as_table_batches`."""
        if decoder and "prediction" in self._fields:
            return list(map(encode_json, self._events(places, decoder.features)))
        fields = _objects(self._fields, places, keep_nulls={"prediction"})
        others = _objects(self._others, places, keep_nulls=set(self._others))
        return [
            encode_json(event | {"table_row": row})
            for event, row in zip(fields, others, strict=True)
        ]

    def event_ids(self, places: Sequence[int]) -> list[str]:
        return list(self._ids.take(np.array(places, int)).to_pylist())

    def record_events(self, decoder: EventDecoder, events: DecodedEvents, rows: Array) -> list[Any]:
        """Where a cell had to be interpreted, the record has the value that was read from it."""
        predictions = events.predictions
        places = predictions.places[rows]
        records = self._events(places.tolist(), decoder.features)
        feature_columns, _ = self._split_others(decoder.features)
        sampled_rows = predictions.rows[rows]
        for column, feature in enumerate(decoder.features):
            cells = feature_columns.get(feature.name)
            is_parsed = feature.kind == "numeric" and cells and cells.type == pa.string()
            if is_parsed and not feature.is_time:
                values = sampled_rows.column(column).tolist()
                for record, value in zip(records, values, strict=True):
                    record["features"][feature.name] = value
        output = decoder.output
        served = predictions.served[rows]
        answers = (served if output.width > 1 else served[:, 0]).tolist()
        for record, row, answer in zip(records, rows.tolist(), answers, strict=True):
            is_class_only = np.isnan(predictions.served[row, 0])
            record["prediction"] = None if is_class_only else answer
            if is_class_only or "decision" in record:
                record["decision"] = output.class_value(predictions.decisions[row])
            if events.timed[row]:
                record["time"] = format_time(predictions.times[row])
            else:
                record.pop("time", None)
            if "index" in record:
                record["index"] = int(events.indexes[row])
        return list(map(encode_json, records))

    def _events(self, places: Sequence[int], features: tuple[Feature, ...]) -> list[dict[str, Any]]:
        feature_columns, context_columns = self._split_others(features)
        texts = {name: self._texts(name) for name in ("model", "version") if name in self._fields}
        fields = self._fields | texts | {"id": self._ids}
        events = _objects(fields, places)
        feature_objects = _objects(feature_columns, places, keep_nulls=set(feature_columns))
        contexts = _objects(context_columns, places)
        for event, feature_values, row_context in zip(
            events, feature_objects, contexts, strict=True
        ):
            for name in texts:
                if not event[name]:
                    del event[name]
            event["features"] = feature_values
            if row_context:
                event["context"] = row_context
        return events

    def _field(self, name: str) -> pa.Array:
        return self._fields[name] if name in self._fields else pa.nulls(self._count)

    def _texts(self, name: str) -> pa.Array:
        """A field as text, which is empty where a row does not give it."""
        return context.as_text(context.from_any_type(self._field(name))).fill_null("")

    def _split_others(
        self, features: tuple[Feature, ...]
    ) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """The columns of a model's features and those of the context, each by name."""
        others = dict(self._others)
        feature_columns = {}
        for name in table_decoding.input_names(features):
            column_name = _FEATURE_PREFIX + name if _FEATURE_PREFIX + name in others else name
            if column_name in others:
                feature_columns[name] = others.pop(column_name)
            elif name in ("id", "time") and name in self._fields:
                feature_columns[name] = self._fields[name]
        context_columns = {
            name.removeprefix(_CONTEXT_PREFIX): cells
            for name, cells in others.items()
            if not name.startswith(_FEATURE_PREFIX)
        }
        return feature_columns, context_columns

    def _holds_only_labels(self, served_features: Sequence[tuple[Feature, ...] | None]) -> bool:
        """A table of labels may have further columns, but not all of a model's features."""
        if "label" not in self._fields or not {"prediction", "decision"}.isdisjoint(self._fields):
            return False

        def may_score(features: tuple[Feature, ...] | None) -> bool:
            if features is None:
                return bool(self._others)
            columns, _ = self._split_others(features)
            return bool(columns) and not table_decoding.absent_features(features, columns)

        return not any(map(may_score, served_features))

    def _read_labels(self, places: Array) -> Labels:
        """A row with an empty label has none yet."""
        texts = table_cells.read_labels(self._fields["label"])
        places = places[to_numpy(texts.is_valid())[places]]
        columns = {
            "id": _at(self._ids, places),
            "index": self._indexes[places],
            "model": pc.replace_substring(_at(self._models, places), "\0", ""),
            "label": _at(texts, places),
            "time": from_seconds(self._times[places]),
            "timed": self._timed[places],
        }
        return Labels(places, pa.table(columns, RECEIVED))

    def _group_by_address(self, places: Array) -> None:
        if not len(places):
            return
        names, name_of_row = distinct_values(self._models)
        versions, version_of_row = distinct_values(self._texts("version"))
        self._names_version = np.array([bool(version) for version in versions])[version_of_row]
        codes = name_of_row[places].astype(np.int64) * len(versions) + version_of_row[places]
        order = np.argsort(codes, kind="stable")
        for group in np.split(places[order], np.flatnonzero(np.diff(codes[order])) + 1):
            name = names[name_of_row[group[0]]]
            version = versions[version_of_row[group[0]]]
            self.places_by_address[name or None, version or None] = group


def as_table_batches(batch: Batch, places: Sequence[int]) -> tuple[list[Batch], Problems]:
    """Turn messages that hold a table's rows back into tables, one for each set of columns."""
    rows_by_names: dict[tuple[str, ...], dict[int, dict[str, Any]]] = defaultdict(dict)
    problems = {}
    for place in places:
        try:
            event = decode_shallow(nan_as_null(batch.messages[place]))
            if not isinstance(event["table_row"], dict):
                raise Refused("`table_row` must be an object.")
        except Refused as refusal:
            problems[place] = str(refusal)
            continue
        row = event.pop("table_row") | {name: event[name] for name in _FIELDS if name in event}
        rows_by_names[tuple(row)][place] = row
    batches = [
        replace(
            batch,
            messages=(),
            table=pa.table(dict(_columns_of(names, list(rows.values())))),
            positions=[batch.positions[place] for place in rows],
            arrivals=[batch.arrivals[place] for place in rows],
        )
        for names, rows in rows_by_names.items()
    ]
    return batches, problems


def _columns_of(names: Sequence[str], rows: list[dict[str, Any]]) -> Iterator[tuple[str, pa.Array]]:
    for name in names:
        values = [row[name] for row in rows]
        try:
            yield name, pa.array(values)
        except (pa.ArrowException, OverflowError):
            texts = [None if value is None else context.text_of(value) for value in values]
            yield name, pa.array(texts, pa.string())


def _unscorable(
    features: tuple[Feature, ...], columns: dict[str, pa.Array], count: int
) -> Problems:
    """A score that silently lacked a feature would be taken for the model's true answer."""
    absent = table_decoding.absent_features(features, columns)
    reason = f"The table has no prediction, and cannot be scored without {quoted(absent)}."
    return dict.fromkeys(range(count), reason) if absent else {}


def _at(cells: pa.Array, places: Array) -> pa.Array:
    """The cells at these places, which are in ascending order."""
    return cells if len(places) == len(cells) else cells.take(places)


def _objects(
    columns: dict[str, pa.Array], places: Sequence[int], keep_nulls: set[str] | None = None
) -> list[dict[str, Any]]:
    """The rows at these places as JSON objects. A null is left out, except in some columns."""
    indexes = pa.array(places, pa.int64())
    objects: list[dict[str, Any]] = [{} for _ in places]
    for name, cells in columns.items():
        keeps_null = name in (keep_nulls or ())
        for fields, value in zip(objects, json_values(cells.take(indexes)), strict=True):
            if value is not None or keeps_null:
                fields[name] = value
    return objects
