"""Why a role, such as a worker, cannot do its work, in words that are safe to log and to store."""

from dataclasses import dataclass

#: The kinds of failure that a role reports about a model. Each is also a kind of alert.
BUNDLE_MISSING = "bundle-missing"
BUNDLE_OUTDATED = "bundle-outdated"
LEDGER_STUCK = "ledger-stuck"
MODEL_FAILING = "model-failing"
STALE = "stale"
UNSEALED = "unsealed"


class Unavailable(Exception):
    """Something that the work needs cannot be reached just now. The message is safe to log."""


@dataclass(frozen=True)
class Failure:
    """Why a role cannot serve one model."""

    #: One of the kinds above.
    kind: str
    #: Whole sentences for the on-call engineer. They never quote a row.
    cause: str
