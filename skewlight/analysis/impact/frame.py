"""`skewlight.impact`: an alert's changed decisions as a data frame."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skewlight.analysis.decision_tables import to_frame
from skewlight.analysis.impact.listing import changed_decisions
from skewlight.analysis.log_reading import open_log
from skewlight.audit.accounts import system_user
from skewlight.schema import defaults
from skewlight.store.database import Database

if TYPE_CHECKING:
    import pandas as pd


def impact(
    alert: int,
    db: str | Database = defaults.DATABASE_URL,
    *,
    corrected: Any = None,
    bundles: str | PathLike[str] | None = None,
) -> "pd.DataFrame":
    """Repair an alert's rows, score them again, and list each decision that would have differed.

    `corrected` is a path or a data frame with `id` and the right values of some features. Without
    it, the repair is the diagnosed one. `bundles` is a folder that has the alert's bundle, if that
    has moved. The frame's `attrs` hold the headline and the counts. It is logged as an export.
    """
    with open_log(db) as database:
        folder = None if bundles is None else Path(bundles)
        listing = changed_decisions(database, alert, system_user(), corrected, folder)
        frame = to_frame(listing)
    frame.attrs = listing.summary()
    return frame
