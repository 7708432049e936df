"""Running a plan from start to stop. One process runs any of the roles, on any store."""

import gc
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from skewlight.audit.sealing.proofs import seal_if_able
from skewlight.bundle.bundle import Bundle
from skewlight.monitors.fairness.watch import check_limits
from skewlight.schema.errors import SkewlightError
from skewlight.service import file_run
from skewlight.service.plan import Plan
from skewlight.service.roles import Roles
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database, DatabaseError
from skewlight.store.errors import safe_cause
from skewlight.store.ledger import location

_OBJECTS_PER_COLLECTION = 200_000
_POLL_SECONDS = 0.05
_PROGRESS_SECONDS = 0.25

#: Takes a description of the work so far, and the share that is done if that is known.
ShowProgress = Callable[[str, float | None], None]


class Service:
    def __init__(self, database: Database, bundles: Sequence[Bundle], plan: Plan):
        plan.check_sources()
        if plan.ledger is not None:
            location.choose(database, plan.ledger)
        catalog = Catalog(database, bundles, plan.shared_bundles)
        plan.check_policy(bundles)
        check_limits(database, plan.policy.fairness_limits)
        plan.retention.check_names({model.name for model in catalog.versions()})
        self._database = database
        self._plan = plan
        #: Set this to make `run` return.
        self.stop = threading.Event()
        self.roles = Roles(database, catalog, plan, self.stop)

    def run(self, progress: ShowProgress | None = None) -> bool:
        """Run until the work is done, which returns True, or until `stop` is set."""
        with ExitStack() as cleanup:
            self._start(cleanup)
            finished = self._wait(progress)
        if finished:
            file_run.finish(self.roles)
        elif "monitor" in self._plan.roles or self._plan.self_reliant:
            # Seal what the other loops stored on their way out.
            with suppress(DatabaseError):
                seal_if_able(self._database, self.roles.keys)
        return finished

    def _start(self, cleanup: ExitStack) -> None:
        cleanup.callback(self.roles.close)
        if self._plan.listen or not self._plan.finite:
            # The web framework is slow to import, and most runs on a file do not need it.
            from skewlight.service.http_server import start_server

            cleanup.callback(start_server(self.roles).stop)
        # Batches make many short-lived objects, and each collection would walk the frameworks too.
        cleanup.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        self.roles.start()

    def _wait(self, progress: ShowProgress | None) -> bool:
        """Return True when the input has ended, or False when `stop` is set."""
        clock = self._database.clock
        next_progress = 0.0
        while not self.stop.wait(_POLL_SECONDS):
            if self._plan.finite and file_run.is_drained(self.roles):
                break
            if progress and clock.monotonic() >= next_progress:
                next_progress = clock.monotonic() + _PROGRESS_SECONDS
                progress(
                    file_run.describe_progress(self._database), file_run.share_read(self.roles)
                )
            for loop in self.roles.loops:
                if loop.fatal:
                    raise SkewlightError(
                        f"The {loop.name} gave up: {safe_cause(loop.fatal)}\n"
                        "Nothing is lost: run again to go on."
                    )
        return not self.stop.is_set()
