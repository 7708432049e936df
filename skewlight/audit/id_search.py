"""Finding the rejected messages that name an id, so that erasures and holds reach them too.

A rejected message may not be valid JSON, so the search looks at its raw text.
"""

import json

from skewlight.audit.notes import as_word
from skewlight.store import reject_lookup
from skewlight.store.database import Transaction
from skewlight.store.reject_lookup import RejectedMessage
from skewlight.store.tombstones import ids_in

#: An id of this many characters is recognised anywhere in a message. A shorter id, or one made
#: of digits, could equal some other value by chance, so it counts only in an id field.
_DISTINCTIVE_LENGTH = 12


def rejects_naming(transaction: Transaction, event_id: str) -> list[RejectedMessage]:
    """Return the rejected messages that belong to this id."""
    is_distinctive = len(event_id) >= _DISTINCTIVE_LENGTH and not event_id.isdigit()
    return [
        reject
        for reject in reject_lookup.containing_any(transaction, _json_spellings(event_id))
        if event_id in ids_in(reject.payload)
        or (is_distinctive and as_word(event_id).search(reject.payload.decode(errors="replace")))
    ]


def _json_spellings(event_id: str) -> set[str]:
    """Return the id as it is, and with each kind of escaping that JSON writers use."""
    spellings = {
        event_id,
        json.dumps(event_id, ensure_ascii=False)[1:-1],
        json.dumps(event_id, ensure_ascii=True)[1:-1],
    }
    return spellings | {spelling.replace("/", r"\/") for spelling in spellings}
