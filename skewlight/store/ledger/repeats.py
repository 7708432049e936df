"""Telling new predictions from those that the ledger already has.

A prediction's identity is its id, its index and its time. A row with a known identity is a repeat
if its content is the same, and otherwise a conflict. A row without a time of its own is also a
repeat if an earlier row has its id, index and content. A row that names no version is compared too
with such rows of the model's other versions, since another one may have been live before.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from skewlight.schema.arrays import Array
from skewlight.store.database import Database, Transaction
from skewlight.store.ledger import parts
from skewlight.store.ledger.columns import TIMED, VERSIONED, feature_column, to_numpy
from skewlight.store.ledger.reading import PartGone
from skewlight.store.ledger.row_search import UNTIMED_HORIZON, Comparison, HashedRows, RowSearch
from skewlight.store.tables import ledger_heads, models

_HEADS = (
    sa.select(models.c.id, sa.func.coalesce(ledger_heads.c.serial, 0))
    .outerjoin(
        ledger_heads,
        (ledger_heads.c.model_id == models.c.id) & (ledger_heads.c.kind == "predictions"),
    )
    .where(models.c.name == sa.bindparam("name"))
    .order_by(models.c.id.desc())
)


class Verdicts(NamedTuple):
    """Masks of the rows that are not new. A row is in at most one of them."""

    repeated: Array
    conflicting: Array
    #: Only a file that cannot be read now could tell whether these rows are new.
    unknown: Array


@dataclass
class RepeatCheck:
    """Some rows for one model version, and what the ledger has said of them so far."""

    model_id: int
    model_name: str
    rows: HashedRows
    #: By version, the serial up to which the ledger has been searched.
    searched_until: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.has_known_identity = np.zeros(len(self.rows), bool)
        self.is_repeat = np.zeros(len(self.rows), bool)
        self.is_unknown = np.zeros(len(self.rows), bool)
        self.is_untimed = ~to_numpy(self.rows.table[TIMED])
        self.is_versionless = ~to_numpy(self.rows.table[VERSIONED])

    def verdicts(self, is_candidate: Array) -> Verdicts:
        """Also compare the candidates with each other. The other rows get no verdict."""
        repeated = is_candidate & self.is_repeat
        unknown = is_candidate & self.is_unknown & ~repeated
        conflicting = is_candidate & self.has_known_identity & ~repeated & ~unknown
        is_new = is_candidate & ~(repeated | unknown | conflicting)
        if self.is_untimed.any():
            _, is_copy = self._after_equal_rows(is_new, by_time=False)
            repeated |= is_copy & self.is_untimed
        is_later, is_copy = self._after_equal_rows(is_new & ~repeated, by_time=True)
        return Verdicts(repeated | is_copy, conflicting | (is_later & ~is_copy), unknown)

    def _after_equal_rows(self, among: Array, by_time: bool) -> tuple[Array, Array]:
        """Which rows follow one with the same identity or answer, and which are copies of it."""
        is_later = np.zeros(len(among), bool)
        is_copy = np.zeros(len(among), bool)
        if np.diff(np.sort(self.rows.id_hashes[among])).all():
            return is_later, is_copy
        rows = self.rows[among]
        comparison = Comparison(self.model_id, by_time)
        own_places = np.arange(len(rows))
        first_places = _first_places(rows.hashes(comparison))
        is_later[among] = first_places < own_places
        if is_later.any():
            contents = rows.hashes(comparison._replace(with_content=True))
            if by_time:
                # Only the first row of an identity is stored, so only it can be repeated.
                is_copy[among] = is_later[among] & (contents == contents[first_places])
            else:
                is_copy[among] = _first_places(contents) < own_places
        return is_later, is_copy


class RepeatFinder:
    """Searches the ledger in two steps, so that other consumers wait only for the short one.

    Call `search` before the transaction. In it, call `search_rest`, and append the new rows. Once
    it is committed, call `remember`.
    """

    def __init__(self, database: Database):
        self._database = database
        self._search = RowSearch(database)
        #: By version, the kind of each feature by its column.
        self._feature_kinds: dict[int, dict[str, str]] = {}

    def search(self, checks: Iterable[RepeatCheck]) -> None:
        """Search all that has been committed so far. This may read files."""
        for check in checks:
            while True:
                with suppress(PartGone), self._database.read() as transaction:
                    self._search_new_parts(transaction, check)
                    break

    def search_rest(self, transaction: Transaction, checks: Iterable[RepeatCheck]) -> None:
        """Keep others from adding to these models, and search what they have added meanwhile."""
        checks = list(checks)
        # The lock of a model's oldest version stands for all of its versions.
        oldest_ids = {min(check.searched_until) for check in checks}
        for model_id in sorted(oldest_ids | {check.model_id for check in checks}):
            parts.lock_head(transaction, model_id, "predictions")
        for check in checks:
            while True:
                with suppress(PartGone):
                    self._search_new_parts(transaction, check)
                    break

    def remember(self, model_id: int, rows: HashedRows, first_serial: int) -> None:
        """Take note of committed rows. This only saves reading them later."""
        self._search.prepare_for(Comparison(model_id, by_time=True))
        if not to_numpy(rows.table[TIMED]).all():
            self._search.prepare_for(Comparison(model_id, by_time=False))
        self._search.remember(model_id, rows, first_serial)

    def close(self) -> None:
        self._search.close()

    def _search_new_parts(self, transaction: Transaction, check: RepeatCheck) -> None:
        heads = transaction.execute(_HEADS, {"name": check.model_name}).all()
        horizon = UNTIMED_HORIZON
        for model_id, head in heads:
            searched_until = check.searched_until.setdefault(model_id, 0)
            if head > searched_until:
                is_compared = check.is_versionless | (model_id == check.model_id)
                shared = self._shared_features(transaction, check.model_id, model_id)
                comparison = Comparison(model_id, by_time=True, shared_features=shared)
                self._compare(transaction, check, comparison, is_compared, searched_until, head)
                # The version that takes the events is searched even if newer ones fill the horizon.
                depth = UNTIMED_HORIZON if model_id == check.model_id else horizon
                self._compare(
                    transaction,
                    check,
                    comparison._replace(by_time=False),
                    is_compared & check.is_untimed & (depth > 0),
                    max(searched_until, head - depth),
                    head,
                )
                check.searched_until[model_id] = head
            horizon -= head

    def _compare(
        self,
        transaction: Transaction,
        check: RepeatCheck,
        comparison: Comparison,
        is_compared: Array,
        after_serial: int,
        head: int,
    ) -> None:
        """Look for the cheap hash first, and for the content only where that is found."""

        def find(comparison: Comparison, rows: Array) -> Array:
            is_present = np.zeros(len(rows), bool)
            if rows.any():
                matches = self._search.find(
                    transaction, comparison, check.rows[rows], after_serial, head
                )
                is_present[rows] = matches.is_present
                check.is_unknown[rows] |= matches.is_unknown
            return is_present

        is_suspect = find(comparison, is_compared & ~check.is_repeat)
        if comparison.by_time:
            check.has_known_identity |= is_suspect
        check.is_repeat |= find(comparison._replace(with_content=True), is_suspect)

    def _shared_features(
        self, transaction: Transaction, model_id: int, other_id: int
    ) -> frozenset[str] | None:
        """The columns of the features that two versions read alike, or None if they are one."""
        if model_id == other_id:
            return None
        for version_id in {model_id, other_id} - set(self._feature_kinds):
            query = sa.select(models.c.description).filter_by(id=version_id)
            features = transaction.execute(query).scalar_one()["features"]
            self._feature_kinds[version_id] = {
                feature_column(name): feature["kind"] for name, feature in features.items()
            }
        shared = self._feature_kinds[model_id].items() & self._feature_kinds[other_id].items()
        return frozenset(column for column, _ in shared)


def _first_places(hashes: Array) -> Array:
    """For each hash, where it first occurs."""
    _, first_places, distinct_of_place = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(first_places[distinct_of_place])
