"""The versions of a model that served before one, so that it can carry on their history."""

from skewlight.store import model_versions
from skewlight.store.database import Transaction
from skewlight.store.ledger import parts
from skewlight.store.model_versions import StoredVersion

#: This bounds the work of a page that shows a model which is retrained every day.
_MOST_EARLIER_VERSIONS = 24


def earlier_versions(transaction: Transaction, model_id: int) -> list[StoredVersion]:
    """The versions that were in use before this one, the oldest first.

    A version that only ran beside another one, as a shadow does, is not among them. Without the
    ledger's times, the order is that in which the versions were added.
    """
    [version] = model_versions.read(transaction, id=model_id)
    others = [
        other
        for other in model_versions.read(transaction, name=version.name)
        if other.id != model_id and other.stage != "shadow"
    ]
    spans = parts.spans(transaction)
    if not any(other.id in spans for other in others):
        earlier = sorted(other for other in others if other.id < model_id)
        return earlier[-_MOST_EARLIER_VERSIONS:]
    began = spans[model_id][0] if model_id in spans else float("inf")
    earlier = []
    served_until = float("-inf")
    for other in sorted(
        (other for other in others if other.id in spans), key=lambda o: spans[o.id]
    ):
        first, last = spans[other.id]
        if first < began and last > served_until:
            earlier.append(other)
            served_until = last
    return earlier[-_MOST_EARLIER_VERSIONS:]
