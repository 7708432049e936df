"""The stretches of time in which a version's rows were broken. No estimate holds for those."""

import math
from typing import NamedTuple

from skewlight.schema.times import parse_time
from skewlight.store import quality
from skewlight.store.database import Transaction


class Break(NamedTuple):
    alert_id: int
    #: In the events' own time. Both ends are included. The end is infinite while the alert lasts.
    since: float
    until: float


def read_breaks(transaction: Transaction, model_id: int) -> list[Break]:
    """A change that someone accepted as the new normal is no break."""
    breaks = []
    for alert in quality.read_alert_times(transaction, model_id):
        # The first release stored no cause. Its pages about data were the ones with a start.
        is_old_break = alert["severity"] == "page" and alert["since"] and alert["kind"] != "meaning"
        is_break = alert["cause"] == "break" if alert["cause"] else is_old_break
        if is_break and not alert["accepted"]:
            since = parse_time(alert["since"]) if alert["since"] else alert["raised"]
            until = math.inf if alert["resolved"] is None else alert["resolved"]
            # An alert resolves long after its fault has ended. The ledger tells the true span.
            if alert["last_affected"]:
                since = parse_time(alert["first_affected"])
                until = parse_time(alert["last_affected"])
            breaks.append(Break(alert["id"], since, until))
    return breaks
