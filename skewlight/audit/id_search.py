"""Finding the set-aside messages that name an id, even if they are not valid JSON."""

import json

from skewlight.audit.notes import as_word
from skewlight.store import reject_lookup
from skewlight.store.database import Transaction
from skewlight.store.reject_lookup import RejectedMessage
from skewlight.store.tombstones import ids_in

#: A shorter id, or one of digits alone, counts only in an id field: it could be any value.
_DISTINCTIVE_LENGTH = 12


def rejects_naming(transaction: Transaction, event_id: str) -> list[RejectedMessage]:
    spellings = {event_id, *(json.dumps(event_id, ensure_ascii=a)[1:-1] for a in (False, True))}
    spellings |= {own.replace("/", r"\/") for own in spellings}
    distinctive = len(event_id) >= _DISTINCTIVE_LENGTH and not event_id.isdigit()
    return [
        row
        for row in reject_lookup.containing_any(transaction, spellings)
        if event_id in ids_in(row.payload)
        or (distinctive and as_word(event_id).search(row.payload.decode(errors="replace")))
    ]
