"""The monitor's role: it gives each deployed model's `ModelMonitor` a round in turn."""

from collections.abc import Sequence
from functools import partial

from skewlight.alerts.targets import Target
from skewlight.monitors.constants import CLOSING_SECONDS
from skewlight.monitors.findings import Policy
from skewlight.schema.failures import STALE, Failure
from skewlight.service.model_monitor import ModelMonitor
from skewlight.store.catalog import Catalog, Deployed
from skewlight.store.database import Database, WriteConflict
from skewlight.store.heartbeats import Heartbeat
from skewlight.workers.model_tasks import ModelTasks


class Monitor:
    def __init__(
        self, database: Database, catalog: Catalog, policy: Policy, targets: Sequence[Target] = ()
    ):
        self._database = database
        self._catalog = catalog
        self._policy = policy
        self._targets = targets
        self._started_at = database.clock.now()
        self._model_monitors: dict[int, ModelMonitor] = {}
        #: The ids of dormant models for which nothing is left to do.
        self._at_rest: set[int] = set()
        self._tasks = ModelTasks("monitor", database.clock)
        self.heartbeat = Heartbeat(database, "monitor")

    def step(self, final: bool = False) -> bool:
        """Run a round for each model, and say whether any had new blocks.

        `final` says that the input has ended.
        """
        progressed = False
        for model in self._catalog.deployed():
            if not model.dormant:
                self._at_rest.discard(model.id)
            elif model.id in self._at_rest:
                continue
            progressed |= self._tasks.run(model.id, model.title, partial(self._round, model, final))
            if failure := self._tasks.failures.get(model.id):
                cause = f"The monitor fails on this model. The cause: {failure.cause}"
                self.heartbeat.report(model.id, Failure(STALE, cause))
            self.heartbeat.beat()
        for missing in self._catalog.missing():
            self.heartbeat.report(missing.id, missing.failure)
        if final and not progressed:
            self.heartbeat.beat("finished", at_once=True)
        else:
            self.heartbeat.beat()
        return progressed

    def close(self) -> None:
        """Let the rounds that are under way be stored."""
        self._tasks.finish(CLOSING_SECONDS)

    def _round(self, model: Deployed, final: bool) -> bool:
        # It is put back only after a good round, so after any failure it is read from the store.
        monitor = self._model_monitors.pop(model.id, None) or ModelMonitor(
            self._database, model, self._policy, self._targets, self._started_at
        )
        try:
            had_blocks = monitor.run_round(model.stage, final)
        except WriteConflict:
            return final
        self.heartbeat.report(model.id)
        if model.dormant and not had_blocks:
            self._at_rest.add(model.id)
        else:
            self._model_monitors[model.id] = monitor
        return had_blocks
