"""Legal holds, which keep data from being erased on request or by retention.

Holds have no table. A hold is an entry of the log, and a later `release` entry ends it. The number
of a hold is the number of its entry. Because entries are sealed, nobody can remove a hold
unnoticed.
"""

import math
import re
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from skewlight.audit import entries, ledger_erasure
from skewlight.audit.id_search import rejects_naming
from skewlight.audit.ledger_erasure import IdSearch
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.seal_check import SealCheck
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.text import storable
from skewlight.schema.times import format_time, parse_time
from skewlight.store import event_ids, model_versions, record_lookups
from skewlight.store.database import Database, Transaction, lock
from skewlight.store.entries import EntryRow
from skewlight.store.ledger.columns import distinct_values
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.reject_lookup import RejectedMessage
from skewlight.store.tombstones import Tombstones, ids_in

#: Spaces, and the invisible characters that come along when text is copied from a page or a sheet.
_PADDING = r"[\s\u200b-\u200f\u202a-\u202e\u2060\ufeff]+"
_PADDED_ENDS = re.compile(f"^{_PADDING}|{_PADDING}$")
_UNLIMITED_SCOPE = dict.fromkeys(["id_mark", "model", "since", "until"])


@dataclass(frozen=True)
class HoldScope:
    """What a hold covers: the data that meets every condition given. Times are event times."""

    id: str | None = None
    model: str | None = None
    since: float | None = None
    until: float | None = None


def place(
    database: Database, scope: HoldScope, actor: str, note: str, in_advance: bool = False
) -> int:
    """Place a hold and return its number.

    A hold on an id must cover something that is stored, which catches a mistyped id. Pass
    `in_advance` to hold an id whose events have not arrived yet.
    """
    # The ledger is searched before the lock is taken, since intake waits for that lock.
    searches = {
        spelling: ledger_erasure.search(database, spelling) for spelling in _spellings(scope.id)
    }
    with database.write() as transaction:
        lock(transaction, "erasure")
        if scope.model and scope.model not in model_versions.names_by_id(transaction).values():
            raise SkewlightError(f"The database has no model {scope.model!r}.")
        if scope.since is not None and scope.until is not None and scope.since >= scope.until:
            raise SkewlightError("The hold's period ends before it begins, so it covers nothing.")
        facts: dict[str, Any] = {
            "model": scope.model or None,
            "id_mark": None,
            "since": None if scope.since is None else format_time(scope.since),
            "until": None if scope.until is None else format_time(scope.until),
        }
        if scope.id is not None:
            event_id = _resolve_id(transaction, searches, in_advance)
            facts |= _facts_about_id(transaction, event_id, searches[event_id], scope, in_advance)
        return entries.append(transaction, "hold", actor, facts, note)


def _facts_about_id(
    transaction: Transaction, event_id: str, search: IdSearch, scope: HoldScope, in_advance: bool
) -> dict[str, Any]:
    model_names = model_versions.names_by_id(transaction)
    limits = _HoldLimits.of(0, scope.model, scope.since, scope.until)
    records = record_lookups.by_event_id(transaction, event_id)
    covered = sorted(
        record.id
        for record in records
        if limits.cover(model_names.get(record.model_id), record.time, record.time)
    )
    predictions = [
        limits.cover(model_names.get(model_id), earliest, latest)
        for model_id, earliest, latest in search.places()
    ]
    if (records or predictions) and not (covered or any(predictions) or in_advance):
        raise SkewlightError(
            f"No prediction with the id {event_id!r} is of that model and period, so the hold "
            "would protect nothing. Leave the model and the period out."
        )
    marks = Tombstones.for_marking(transaction)
    return {
        # The entry stays after the hold is released, so it names the id only by a keyed hash.
        "id_mark": marks.id_mark(event_id).hex(),
        "tombstone_key": marks.fingerprint,
        "records": covered,
    }


def _spellings(typed_id: str | None) -> list[str]:
    """Return the id as it was typed, and then without padding."""
    if typed_id is None:
        return []
    return list(dict.fromkeys([storable(typed_id), _PADDED_ENDS.sub("", storable(typed_id))]))


def _resolve_id(transaction: Transaction, searches: dict[str, IdSearch], in_advance: bool) -> str:
    """Return the id to hold: exactly as typed if that is stored, and otherwise without padding."""
    for event_id, search in searches.items():
        is_in_ledger = search.times_by_part or search.unreachable
        if event_id and (is_in_ledger or _is_stored(transaction, event_id)):
            return event_id
    trimmed_id = list(searches)[-1]
    if trimmed_id and in_advance:
        return trimmed_id
    raise SkewlightError(
        f"Nothing stored has the id {trimmed_id!r}, so the hold would protect nothing. Check the "
        "id. If its events are yet to come, place the hold in advance (--in-advance)."
    )


def _is_stored(transaction: Transaction, event_id: str) -> bool:
    if event_ids.has_record_label_or_half(transaction, event_id):
        return True
    return any(event_id in ids_in(row.payload) for row in rejects_naming(transaction, event_id))


def release(database: Database, hold: int, actor: str, note: str, keys: Keys | None = None) -> None:
    """End a hold by appending a `release` entry."""
    with database.write() as transaction:
        _lock_the_log(transaction)
        holds = in_force(transaction, SealCheck(transaction, keys))
        if hold not in {entry["entry"] for entry in holds}:
            raise SkewlightError(f"There is no hold {hold} in force.")
        entries.append(transaction, "release", actor, {"hold": hold}, note)


def _lock_the_log(transaction: Transaction) -> None:
    """Stop sealing and erasing, so that the seals do not change while they are checked.

    The erasure lock also blocks intake. It is taken second, to keep that wait short.
    """
    lock(transaction, "sealing")
    lock(transaction, "erasure")


def in_force(transaction: Transaction, check: SealCheck | None = None) -> list[dict[str, Any]]:
    """Describe the holds in force, the newest first, each with the state of its `seal`.

    Nobody can tell what a damaged or missing hold covered. Such a hold therefore covers everything
    until it is released, and its `fault` says why.
    """
    check = check or SealCheck(transaction, None)
    logged = {
        entry["entry"]: entry
        for entry in entries.read(transaction, ["hold", "release"], entries.ALL)
    }
    states = check.of_entries(list(logged))
    damaged = check.damaged_holds() | {
        number for number, state in states.items() if state == "broken"
    }
    intact = [entry for number, entry in logged.items() if number not in damaged]
    released = {entry.get("hold") for entry in intact if entry["kind"] == "release"}
    marks = Tombstones.for_reading(transaction)
    holds = []
    unreleased = [
        entry for entry in intact if entry["kind"] == "hold" and entry["entry"] not in released
    ]
    for hold in check.with_seals(unreleased):
        if not has_its_key(transaction, hold, marks):
            hold |= _as_damaged("The tombstone key was changed, so its id cannot be recognised.")
        holds.append(hold)
    for number in damaged - released:
        unknown = {"entry": number, "kind": "hold", "actor": None, "time": None, "note": None}
        holds.append(unknown | _as_damaged("Its entry in the log is not as it was sealed."))
    return sorted(holds, key=lambda hold: -hold["entry"])


def _as_damaged(fault: str) -> dict[str, Any]:
    return _UNLIMITED_SCOPE | {"seal": "broken", "sealed": False, "fault": fault}


def has_its_key(transaction: Transaction, hold: dict[str, Any], marks: Tombstones) -> bool:
    """Return whether the database still has the key with which the hold's id was hashed."""
    if not hold.get("id_mark"):
        return True
    if "tombstone_key" in hold:
        return bool(hold["tombstone_key"] == marks.fingerprint)
    # The first release stored no fingerprint of the key. Its holds list their records, so the
    # key is right if those records' ids still hash to the hold's mark.
    listed = record_lookups.by_ids(transaction, hold.get("records", []))
    return bool(marks.secret) and all(
        marks.id_mark(record.event_id).hex() == hold["id_mark"] for record in listed
    )


def holds_on_id(transaction: Transaction, id_mark: bytes) -> list[int]:
    """Return the numbers of the entries that placed or released a hold on one id."""
    logged = entries.read(transaction, ["hold", "release"], entries.ALL)
    placed = [entry["entry"] for entry in logged if entry.get("id_mark") == id_mark.hex()]
    return placed + [entry["entry"] for entry in logged if entry.get("hold") in placed]


class _HoldLimits(NamedTuple):
    """The model and the period to which a hold is limited."""

    number: int
    model: str | None
    since: float
    until: float

    @classmethod
    def of(
        cls, number: int, model: str | None, since: float | None, until: float | None
    ) -> "_HoldLimits":
        since = -math.inf if since is None else since
        return cls(number, model, since, math.inf if until is None else until)

    def cover(self, model: str | None, earliest: Any, latest: Any) -> Any:
        """Whether they include some time from `earliest` to `latest`, which may be arrays."""
        model_matches = not model or not self.model or model == self.model
        return model_matches & (self.since <= latest) & (earliest < self.until)


class Holds:
    """The holds in force. Each `on_` method returns the number of a hold that applies, or None."""

    def __init__(self, transaction: Transaction, check: SealCheck):
        self._transaction = transaction
        self._holds_by_number = {hold["entry"]: hold for hold in in_force(transaction, check)}
        self.marks = Tombstones.for_marking(transaction)
        self._model_names = model_versions.names_by_id(transaction)
        #: Holds that name no id are under the key None.
        self._limits_by_id_mark: dict[str | None, list[_HoldLimits]] = {}
        for number, hold in self._holds_by_number.items():
            since = parse_time(hold["since"]) if hold["since"] else None
            until = parse_time(hold["until"]) if hold["until"] else None
            limits = _HoldLimits.of(number, hold["model"], since, until)
            self._limits_by_id_mark.setdefault(hold["id_mark"], []).append(limits)

    @classmethod
    def locked(cls, transaction: Transaction, keys: Keys | None) -> "Holds":
        """Read the holds before erasing. None can be placed or released until the commit."""
        _lock_the_log(transaction)
        check = SealCheck(transaction, keys, may_read_all=True)
        if check.end_is_wrong:
            raise SkewlightError(
                "The log does not go on from its outside checkpoint, so legal holds may be missing "
                "and nothing is erased. Run `skewlight audit verify`; after restoring a backup, "
                "`skewlight audit recover`."
            )
        return cls(transaction, check)

    def __contains__(self, number: int) -> bool:
        return number in self._holds_by_number

    @property
    def cover_more_than_ids(self) -> bool:
        """Whether any hold is on a whole model, on a period, or on everything."""
        return None in self._limits_by_id_mark

    @property
    def version(self) -> object:
        """A value that is equal for two readings only if the same data is held."""
        return self._limits_by_id_mark

    def explain(self, number: int) -> str:
        """Tell the user why this hold blocks an erasure."""
        if fault := self._holds_by_number[number].get("fault"):
            return (
                f"Legal hold {number} covers everything until it is released. {fault} Run "
                "`skewlight audit verify`."
            )
        return f"Legal hold {number} covers what was to be erased."

    def on_record(self, record: SampledRecord) -> int | None:
        return self.on_prediction(record.event_id, record.model_id, record.time, record.time)

    def on_prediction(
        self, event_id: str, model_id: int, earliest: float, latest: float
    ) -> int | None:
        """The prediction's time is known to lie from `earliest` to `latest`."""
        return self._find({event_id}, self._model_names.get(model_id), earliest, latest)

    def may_cover(self, model_id: int, earliest: float, latest: float) -> bool:
        """Whether any of a version's predictions of this period could be held."""
        model = self._model_names.get(model_id)
        all_limits = chain.from_iterable(self._limits_by_id_mark.values())
        return any(limits.cover(model, earliest, latest) for limits in all_limits)

    def rows_held(self, ids: pa.ChunkedArray, model: str | None, times: Array | None) -> Array:
        """Return for each of a model's rows whether it is held. None stands for unknown times."""
        earliest = np.full(len(ids), -math.inf) if times is None else times
        latest = np.full(len(ids), math.inf) if times is None else times
        is_held = np.zeros(len(ids), bool)
        for limits in self._limits_by_id_mark.get(None, ()):
            is_held |= limits.cover(model, earliest, latest)
        if self._limits_by_id_mark.keys() - {None}:
            # A hold names its id only by a keyed hash, so each id must be hashed.
            distinct_ids, id_of_row = distinct_values(ids)
            for index, event_id in enumerate(distinct_ids):
                for limits in self._limits_by_id_mark.get(self.marks.id_mark(event_id).hex(), ()):
                    is_held |= (id_of_row == index) & limits.cover(model, earliest, latest)
        return is_held

    def on_reject(self, reject: RejectedMessage) -> int | None:
        model = None if reject.model_id is None else self._model_names.get(reject.model_id)
        return self._find(ids_in(reject.payload), model)

    def on_id(self, event_id: str, model: str | None = None) -> int | None:
        return self._find({event_id}, model)

    def on_note(self, entry: EntryRow) -> int | None:
        """A verdict's note is held with its record. Other notes need a hold on everything."""
        if record := record_lookups.by_id(self._transaction, entry.record_id or 0):
            return self.on_record(record)
        for number, hold in self._holds_by_number.items():
            if not any(hold[part] for part in _UNLIMITED_SCOPE):
                return int(number)
        return None

    def _find(
        self,
        ids: set[str],
        model: str | None,
        earliest: float = -math.inf,
        latest: float = math.inf,
    ) -> int | None:
        """Find a hold that applies. An unknown model or time matches every hold, to be safe."""
        if not self._limits_by_id_mark:
            return None
        id_marks = [self.marks.id_mark(event_id).hex() for event_id in ids]
        for id_mark in [None, *id_marks]:
            for limits in self._limits_by_id_mark.get(id_mark, ()):
                if limits.cover(model, earliest, latest):
                    return limits.number
        return None
