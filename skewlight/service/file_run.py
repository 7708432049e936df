"""A run on files: telling when its work is done, completing it, and reporting on it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from skewlight.consumer.sources.file_outcomes import describe_files_without_events
from skewlight.consumer.sources.file_sets import FileSetSource
from skewlight.consumer.sources.files import LineSource
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import BUNDLE_OUTDATED, Failure
from skewlight.service.roles import Roles
from skewlight.store import model_progress, queue
from skewlight.store.database import Database
from skewlight.store.status import read_status


class RunOutcome(NamedTuple):
    #: Why the run did not succeed. Empty if it did.
    failures: list[str]
    #: What `skewlight status` shows for each model of the run.
    statuses: list[dict[str, Any]]


def share_read(roles: Roles) -> float | None:
    """How much of the sources has been read, from 0 to 1. None if some source cannot tell."""
    shares = [getattr(source, "share_read", None) for source in roles.sources]
    known_shares = [share for share in shares if share is not None]
    return sum(known_shares) / len(shares) if shares and known_shares == shares else None


def describe_progress(database: Database) -> str:
    with database.read() as transaction:
        models = model_progress.read_all(transaction)
    events = sum(model.events for model in models)
    explained = sum(model.explained for model in models)
    return f"{events:,} events read, {explained:,} explained"


def is_drained(roles: Roles) -> bool:
    """Return whether the consumers and the worker have done all that they can."""
    # Read first: a consumer that has finished by now has stored all that the backlogs show.
    all_read = all(consumer.finished for consumer in roles.consumers)
    all_waiting = all(consumer.finished or consumer.is_paused for consumer in roles.consumers)
    if not all_waiting:
        return False
    deployed = roles.catalog.deployed()
    with roles.database.read() as transaction:
        backlogs = queue.backlogs(transaction)
    has_worker = "worker" in roles.plan.roles
    hopeless = {model.id for model in deployed if roles.worker.gave_up_on(model.id)}
    unscored = _scoring_failures(roles)
    for model in deployed:
        backlog = backlogs[model.id]
        is_explaining = has_worker and (backlog.pending or roles.worker.is_busy_with(model.id))
        is_resuming = backlog.deferred and model.id not in unscored
        if model.id not in hopeless and (is_resuming or is_explaining):
            return False
    in_use = {model.id for model in deployed if model.stage != "retired"}
    is_stuck = in_use <= hopeless and bool(hopeless or roles.catalog.missing())
    return all_read or is_stuck


def _scoring_failures(roles: Roles) -> dict[int, Failure]:
    failures: dict[int, Failure] = {}
    for consumer in roles.consumers:
        failures |= consumer.scoring_failures
    return failures


def finish(roles: Roles) -> None:
    """Complete a run whose loops have stopped. Raise if a model's work could not be done."""
    roles.worker.heartbeat.beat("finished")
    if "monitor" in roles.plan.roles:
        steps: list[Callable[[], bool]] = [
            roles.labels.step,
            lambda: roles.monitor.step(final=True),
            lambda: _judge_fairness(roles),
            lambda: _rescore(roles),
            lambda: roles.estimator.step(final=True),
            roles.ledger.finish,
            roles.quality.finish,
            # A retired version's decay is over once a later version has been judged.
            roles.quality.finish,
            roles.sealing.step,
            lambda: roles.health_alerts.step(final=True),
            *(dispatcher.step for dispatcher in roles.dispatchers),
        ]
        for step in steps:
            while step():
                pass
        roles.sealing.heartbeat.beat("finished")
    causes = _model_failures(roles)
    causes += [failure.cause for failure in roles.ledger.heartbeat.failures().values()]
    if causes:
        raise SkewlightError("\n".join([*causes, "Nothing is lost: run again to go on."]))


def _judge_fairness(roles: Roles) -> bool:
    """The monitor has a round after each step, so that it also sees a disparity that has ended."""
    has_more = roles.fairness.step(final=True)
    while has_more and roles.monitor.step(final=True):
        pass
    return has_more


def _rescore(roles: Roles) -> bool:
    has_worker = "worker" in roles.plan.roles
    return has_worker and roles.rescorer.step(final=True, skips=roles.worker.gave_up_on)


def _model_failures(roles: Roles) -> list[str]:
    """Describe each failure of a version that is live or still has work waiting."""
    failures = roles.monitor.heartbeat.failures() | roles.worker.heartbeat.failures()
    failures |= _scoring_failures(roles)
    failures |= {model.id: model.failure for model in roles.catalog.missing()}
    with roles.database.read() as transaction:
        backlogs = queue.backlogs(transaction)
    return [
        f"{model.name} version {model.version}: {failures[model.id].cause}"
        for model in roles.catalog.versions()
        if model.id in failures
        and failures[model.id].kind != BUNDLE_OUTDATED
        and (model.stage == "live" or backlogs[model.id] != queue.Backlog(0, 0))
    ]


def read_outcome(roles: Roles, finished: bool) -> RunOutcome:
    """`finished` is False if the run was stopped before the end of its files."""
    digests = {model.bundle.digest for model in roles.catalog.deployed()}
    statuses = [
        status for status in read_status(roles.database) if status["bundle_digest"] in digests
    ]
    if not finished:
        return RunOutcome(["Stopped before the end. Run again to go on."], statuses)
    files = [source for source in roles.sources if isinstance(source, LineSource)]
    failures = describe_files_without_events(roles.database, files)
    for source in roles.sources:
        failures += source.failures if isinstance(source, FileSetSource) else []
    return RunOutcome(failures, statuses)
