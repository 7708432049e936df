"""The ledger's upkeep as a role of the service, with a heartbeat that says when it is stuck."""

import logging

from skewlight.audit import erasure, ledger_erasure
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.audit.retention import Retention
from skewlight.metrics import definitions as metrics
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import LEDGER_STUCK, Failure
from skewlight.store.database import Database
from skewlight.store.heartbeats import NO_MODEL, Heartbeat

log = logging.getLogger(__name__)

#: After a failure, the next attempt waits this long.
_RETRY_SECONDS = 5


class LedgerRole:
    """Folds the ledger and finishes erasures.

    A store that is away is reported, but does not make the process unready. The process must go on
    taking events, which wait in the database.
    """

    def __init__(self, database: Database, retention: Retention | None):
        self._database = database
        self._folder = LedgerFolder(database)
        self._retention = retention
        self._problems: list[str] = []
        self._retry_at = 0.0
        self.heartbeat = Heartbeat(database, "ledger")

    def step(self, final: bool = False) -> bool:
        """Return whether there is more to fold. `final` says that the input has ended."""
        has_more = False
        if final or self._database.clock.monotonic() >= self._retry_at:
            has_more = self._work(final)
        retention_problem = self._retention and self._retention.ledger.problem
        problems = [*self._problems, *([retention_problem] if retention_problem else [])]
        failure = Failure(LEDGER_STUCK, " ".join(problems)) if problems else None
        self.heartbeat.report(NO_MODEL, failure)
        self.heartbeat.beat("finished" if final else "running")
        return has_more

    def finish(self) -> bool:
        """At the end of a run on files, apply retention and fold all that is left."""
        if retention := self._retention:
            while retention.step(final=True):
                pass
            for name in sorted(retention.removed + retention.ledger.removed):
                log.warning(
                    "Retention erased what is too old of %s; predictions: %s, records: %s.",
                    name,
                    f"{retention.ledger.removed[name]:,}",
                    f"{retention.removed[name]:,}",
                )
        while self.step(final=True):
            pass
        return False

    def _work(self, final: bool) -> bool:
        problems = []
        has_more = False
        try:
            if ledger_erasure.finish_erasures(self._database):
                erasure.flush(self._database)
        except SkewlightError as error:
            problems.append(f"An erasure is not complete. {error.__cause__ or error}")
        try:
            has_more = self._folder.step(final)
        except SkewlightError as error:
            problems.append(f"Folding is stuck. {error}")
        if problems:
            metrics.FAILURES.labels("ledger").inc()
            self._retry_at = self._database.clock.monotonic() + _RETRY_SECONDS
            if not self._problems:
                log.error("%s", " ".join(problems))
        self._problems = problems
        return has_more
