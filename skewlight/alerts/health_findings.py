"""Findings about Skewlight's own work: absent roles, failing models and gaps in a stream."""

from collections import defaultdict
from collections.abc import Sequence

from skewlight.monitors import constants, operations
from skewlight.monitors.findings import Finding, Rank
from skewlight.schema.errors import quoted
from skewlight.store import health, intake_losses
from skewlight.store.database import Transaction, clock_of
from skewlight.store.heartbeats import NO_MODEL
from skewlight.store.model_progress import ModelProgress

_MOST_MODELS_NAMED = 10


def read_findings(
    transaction: Transaction, models: dict[int, ModelProgress], started_at: float, final: bool
) -> defaultdict[int, list[Finding]]:
    """Return the findings by model id. One that affects several models is under NO_MODEL.

    `started_at` is when this process began. With `final` the run is about to end, so a model's
    own problem is given no time to pass.
    """
    now = clock_of(transaction).now()

    def finding_for(problem: health.Problem, summary: str) -> Finding:
        # Roles that start together get time to show up, however long they were away before.
        age = now - max(problem.since, started_at)
        # A finding that does not hold yet raises no alert. It only keeps an open alert open.
        holds = age >= health.ALERT_DELAYS[problem.kind] or (final and not problem.is_shared)
        return Finding(problem.kind, "page", Rank.OPERATION, summary, holds=holds)

    findings: defaultdict[int, list[Finding]] = defaultdict(list)
    shared_problems: dict[str, dict[int, health.Problem]] = defaultdict(dict)
    for model_id, model_health in health.read_health(transaction, list(models.values())).items():
        for problem in model_health.problems:
            if problem.needs_attention and problem.is_shared:
                shared_problems[problem.kind][model_id] = problem
            elif problem.needs_attention:
                findings[model_id].append(finding_for(problem, problem.cause))

    for problem_by_model in shared_problems.values():
        oldest = min(problem_by_model.values(), key=lambda problem: problem.since)
        summary = oldest.cause
        if len(problem_by_model) > 1:
            names = dict.fromkeys(models[model_id].name for model_id in problem_by_model)
            summary += f" This affects {quoted(names, _MOST_MODELS_NAMED)}."
        findings[_owner(list(problem_by_model))].append(finding_for(oldest, summary))

    if gap := intake_losses.latest_gap(transaction, now - constants.GAP_SECONDS):
        active_ids = [model.id for model in models.values() if model.stage != "retired"]
        reader_ids = [model_id for model_id in active_ids if model_id in gap.model_ids]
        findings[_owner(reader_ids or active_ids)].append(operations.gap_finding(gap))
    return findings


def _owner(model_ids: Sequence[int]) -> int:
    """Return the model under which to keep an alert that affects all of these models."""
    return model_ids[0] if len(model_ids) == 1 else NO_MODEL
