"""Finding what is stored under an id outside the records: rejects and waiting halves."""

import json
from typing import Any

import sqlalchemy as sa

from skewlight.audit.notes import as_word
from skewlight.store.tables import halves, rejects
from skewlight.store.tombstones import ids_in

#: A shorter id, or one of digits alone, counts only in an id field: it could be any value.
_DISTINCTIVE_LENGTH = 12


def is_half_of(event_id: str) -> sa.ColumnElement[bool]:
    ending = sa.func.substr(halves.c.pair, sa.func.length(halves.c.pair) - len(event_id))
    return ending == f"/{event_id}"


def rejects_naming(connection: sa.Connection, event_id: str) -> list[Any]:
    spellings = {event_id, *(json.dumps(event_id, ensure_ascii=a)[1:-1] for a in (False, True))}
    spellings |= {own.replace("/", r"\/") for own in spellings}

    def holds(text: str) -> sa.ColumnElement[bool]:
        if connection.dialect.name == "sqlite":
            return sa.func.instr(rejects.c.payload, text.encode()) > 0
        return sa.func.pg_catalog.position(rejects.c.payload, text.encode()) > 0

    candidates = sa.select(rejects).where(sa.or_(*map(holds, spellings)))
    distinctive = len(event_id) >= _DISTINCTIVE_LENGTH and not event_id.isdigit()
    return [
        row
        for row in connection.execute(candidates.execution_options(yield_per=200))
        if event_id in ids_in(row.payload)
        or (distinctive and as_word(event_id).search(row.payload.decode(errors="replace")))
    ]
