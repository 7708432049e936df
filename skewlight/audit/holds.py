"""Legal holds, which block erasure and retention. They exist only as entries of the log."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.audit.database import Database, lock
from skewlight.audit.tables import models, records
from skewlight.audit.tombstones import Tombstones, ids_in
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import format_time, parse_time

_ALL = 2**31 - 1


@dataclass(frozen=True)
class Scope:
    """What a hold covers: all that meets every part that is given. Times are event times."""

    id: str | None = None
    model: str | None = None
    since: float | None = None
    until: float | None = None


def place(database: Database, scope: Scope, actor: str, note: str) -> int:
    with database.write() as connection:
        lock(connection, "erasure")
        if scope.model and not connection.scalar(
            sa.select(models.c.id).filter_by(name=scope.model)
        ):
            raise SkewlightError(f"The database has no model {scope.model!r}.")
        if scope.since is not None and scope.until is not None and scope.since >= scope.until:
            raise SkewlightError("The hold's period ends before it begins, so it covers nothing.")
        facts: dict[str, Any] = {"model": scope.model or None, "id_mark": None}
        for name, time in ("since", scope.since), ("until", scope.until):
            facts[name] = None if time is None else format_time(time)
        if scope.id is not None:
            # The entry outlives the hold, so it names the id only by its keyed hash.
            facts["id_mark"] = Tombstones.for_marking(connection).id_mark(scope.id).hex()
            own = sa.select(records.c.id).filter_by(event_id=entries.storable(scope.id))
            facts["records"] = connection.scalars(own.order_by(records.c.id)).all()
        return entries.append(connection, "hold", actor, facts, note)


def release(database: Database, hold: int, actor: str, note: str) -> None:
    with database.write() as connection:
        lock(connection, "erasure")
        if hold not in {own["entry"] for own in in_force(connection)}:
            raise SkewlightError(f"There is no hold {hold} in force.")
        entries.append(connection, "release", actor, {"hold": hold}, note)


def in_force(connection: sa.Connection) -> list[dict[str, Any]]:
    found = entries.read(connection, ["hold", "release"], _ALL)
    released = {own["hold"] for own in found if own["kind"] == "release"}
    return [own for own in found if own["kind"] == "hold" and own["entry"] not in released]


class Holds:
    """The holds in force. Each method returns the number of one that applies, or None."""

    def __init__(self, connection: sa.Connection, marks: Tombstones):
        self._marks = marks
        self._names: dict[int, str] = dict(
            connection.execute(sa.select(*models.c["id", "name"])).all()
        )
        self._by_mark: dict[str | None, list[tuple[int, str | None, float, float]]] = {}
        for own in in_force(connection):
            since = parse_time(own["since"]) if own["since"] else float("-inf")
            until = parse_time(own["until"]) if own["until"] else float("inf")
            scope = own["entry"], own["model"], since, until
            self._by_mark.setdefault(own["id_mark"], []).append(scope)

    def on_record(self, record: Any) -> int | None:
        return self._find({record.event_id}, self._names[record.model_id], record.time)

    def on_reject(self, reject: Any) -> int | None:
        return self._find(ids_in(reject.payload), self._names.get(reject.model_id))

    def on_id(self, event_id: str, model: str | None = None) -> int | None:
        return self._find({event_id}, model)

    def _find(self, ids: set[str], model: str | None, time: float | None = None) -> int | None:
        """What is not known of a thing may well be what a hold names."""
        for mark in [None, *(self._marks.id_mark(id).hex() for id in ids)] if self._by_mark else ():
            for number, own_model, since, until in self._by_mark.get(mark, ()):
                same_model = not (model and own_model) or model == own_model
                if same_model and (time is None or since <= time < until):
                    return number
        return None
