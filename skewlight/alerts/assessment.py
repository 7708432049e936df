"""What the ledger's rows add to an alert: the diagnosis, the exact start, the changed decisions.

`analysis/impact/` makes an assessment. The monitor makes the first one, before the alert is sent.
Later ones are stored beside the alert, so that they never compete with the monitor for it.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Assessment:
    """Its field names are a stored format."""

    #: The `TrackedAlert.subject` that it is about. It is void once the alert has another.
    subject: str
    #: The ledger's last serial, and the alert's features and end, when it was made.
    basis: str
    made_at: float
    #: Whether the model scored the rows. Otherwise the counts are estimates from the bundle.
    is_rescored: bool
    #: These take the place of the finding's. They are None if the ledger could not tell more.
    summary: str | None = None
    since: str | None = None
    details: dict[str, Any] | None = None
