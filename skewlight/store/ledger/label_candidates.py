"""Finding, in the whole ledger, the predictions that some labels are for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.arrays import Array
from skewlight.store import model_versions
from skewlight.store.database import Database
from skewlight.store.ledger import context, label_matching, parts
from skewlight.store.ledger.label_matching import Labels, Timeline, Version
from skewlight.store.ledger.parts import microseconds_of
from skewlight.store.ledger.reading import Ledger, parts_without

#: The columns that tell one prediction from another.
IDENTITY = ("serial", "id", "index", "time")
#: A join takes this many rows at a time. Fewer would build its hash table too often.
_JOIN_ROWS = 4_000_000
#: Where ids are reused, a few labels may have the ids of all predictions. Beyond this many
#: candidates, those that cannot matter are dropped.
_MOST_CANDIDATES = 2_000_000


class Pairs(NamedTuple):
    """Labels and their predictions of one version, row for row."""

    label_rows: Array
    serials: Array
    times: pa.ChunkedArray


class Outcome(NamedTuple):
    pairs_by_version: dict[int, Pairs]
    #: For each label, the id of a version for which it is ambiguous, or 0.
    ambiguous_for: Array


def inner_join(tables: Iterable[pa.Table], keys: pa.Table) -> Iterator[pa.Table]:
    """Join a stream of tables with a table that has `id` and `index`, in bounded memory."""
    for stack in context.stacked(tables, _JOIN_ROWS):
        yield stack.join(keys, ["id", "index"], join_type="inner")


def number_keys(labels: pa.Table) -> tuple[pa.Table, Array]:
    """The distinct pairs of `id` and `index`, each with a number as `key`; and each row's key."""
    id_numbers = pc.dictionary_encode(labels["id"].combine_chunks()).indices.to_numpy()
    pairs = id_numbers.astype(np.int64) << 32 | labels["index"].to_numpy()
    _, first_rows, key_of_row = np.unique(pairs, return_index=True, return_inverse=True)
    keys = labels.select(["id", "index"]).take(first_rows)
    return keys.append_column("key", pa.array(np.arange(len(keys)))), key_of_row


def find_predictions(database: Database, received: pa.Table) -> Outcome:
    """Match received labels with the predictions of every version, retired ones included."""
    keys, key_of_row = number_keys(received)
    with database.read() as transaction:
        stored_versions = model_versions.read(transaction)
        spans = parts.spans(transaction)
        excluded = parts_without(transaction, keys["id"])
    versions_by_name = defaultdict(list)
    for stored in stored_versions:
        if stored.id in spans:
            version = Version(stored.id, stored.stage == "retired", *spans[stored.id])
            versions_by_name[stored.name].append(version)
    all_labels = Labels(key_of_row, microseconds_of(received["time"]), received["timed"].to_numpy())
    outcome = Outcome({}, np.zeros(len(received), int))
    for name, versions in versions_by_name.items():
        rows = np.flatnonzero(pc.is_in(received["model"], pa.array(["", name])))
        if len(rows):
            labels = Labels(*(column[rows] for column in all_labels))
            candidates = {
                version.id: table
                for version in versions
                if (table := _candidates(Ledger(database), version.id, keys, labels, excluded))
            }
            _add_matches(outcome, rows, labels, versions, candidates)
    return outcome


def _candidates(
    ledger: Ledger, model_id: int, keys: pa.Table, labels: Labels, excluded: set[int]
) -> pa.Table | None:
    """The `key`, `serial` and `time` of the version's predictions that have these keys."""
    predictions = ledger.each_row_once(
        model_id, "predictions", lambda part: ledger.read(part, IDENTITY), excluded
    )
    candidates = None
    for joined in inner_join(predictions, keys):
        joined = joined.select(["key", "serial", "time"])
        candidates = joined if candidates is None else pa.concat_tables([candidates, joined])
        if len(candidates) > _MOST_CANDIDATES:
            candidates = candidates.take(_timeline(candidates).rows_that_matter(labels))
    return candidates


def _timeline(candidates: pa.Table) -> Timeline:
    return Timeline(candidates["key"].to_numpy(), microseconds_of(candidates["time"]))


def _add_matches(
    outcome: Outcome,
    rows: Array,
    labels: Labels,
    versions: list[Version],
    candidates: dict[int, pa.Table],
) -> None:
    """Match one model's labels, which are at `rows` among all of them."""
    versions = [version for version in versions if version.id in candidates]
    if not versions:
        return
    timelines = {model_id: _timeline(table) for model_id, table in candidates.items()}
    matches = label_matching.match(labels, versions, timelines)
    outcome.ambiguous_for[rows[matches.is_ambiguous]] = versions[-1].id
    for model_id, (label_rows, candidate_rows) in matches.rows.items():
        if len(label_rows):
            predictions = candidates[model_id].take(candidate_rows)
            outcome.pairs_by_version[model_id] = Pairs(
                rows[label_rows], predictions["serial"].to_numpy(), predictions["time"]
            )
