"""`make_report`, which answers `skewlight validation-report`, the API and Python alike."""

from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from skewlight.analysis.validation import findings
from skewlight.analysis.validation.incidents import read_incidents
from skewlight.analysis.validation.versions import VersionEvidence, read_version
from skewlight.audit import entries, export
from skewlight.audit.protection import Protection
from skewlight.audit.reconciliation import reconcile
from skewlight.audit.sealing import signed_document, verification
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.proofs import seal_if_able
from skewlight.audit.sealing.verification import Verification
from skewlight.drawing.environment import environment
from skewlight.quality import presentation, reading
from skewlight.quality.fairness.groups import MIN_GROUP_EVENTS
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.times import format_time
from skewlight.store.database import Database
from skewlight.store.model_versions import StoredVersion


@dataclass(frozen=True)
class ReportRequest:
    """The options of `skewlight validation-report`. None leaves a choice open."""

    model: str | None = None
    since: float | None = None
    until: float | None = None
    #: Without fairness, the document has only what a reviewer may see.
    fairness: bool = True


class SignedReport(NamedTuple):
    html: bytes
    #: How many problems the check of the log found. With any, the document does not verify.
    log_problems: int


def make_report(
    database: Database,
    keys: Keys,
    actor: str,
    request: ReportRequest,
    shared_bundles: Path | None = None,
) -> SignedReport:
    """Gather the evidence, check the log, and sign the document in an entry of the log."""
    since = request.since
    until = request.until
    if since is not None and until is not None and since >= until:
        raise SkewlightError("The period ends before it begins.")
    stored_versions = _versions_of_one_model(database, request.model)
    name = stored_versions[0].name
    with database.read() as transaction:
        models = export.known_models(transaction)
    protection = Protection() if request.fairness else Protection.of(models.values(), name)
    versions: list[VersionEvidence] = []
    for stored in stored_versions:
        history = reading.open_history(database, stored, None, shared_bundles)
        if version := read_version(history, models[stored.id], since, until, protection):
            versions.append(version)
    if not versions:
        raise SkewlightError(f"The ledger has no prediction of {name} in this period.")
    intake = reconcile(database, since, until)
    log_check = _check_log(database, keys)
    body = _template().render(
        name=name,
        request=request,
        actor=actor,
        made_at=database.clock.now(),
        versions=versions,
        is_reviewers_copy=bool(protection),
        intake={row["version"]: row for row in intake["models"] if row["model"] == name},
        gaps=intake["gaps"],
        incidents=read_incidents(database, name, since, until, protection),
        log_check=log_check,
    )
    facts = {
        "model": name,
        "versions": [version.model.version for version in versions],
        "since": None if since is None else format_time(since),
        "until": None if until is None else format_time(until),
        "fairness": any(version.fairness for version in versions),
        "log_problems": log_check.problem_count,
    }
    html = signed_document.sign(database, keys, "validation", actor, facts, body)
    return SignedReport(html, log_check.problem_count)


def _versions_of_one_model(database: Database, model: str | None) -> list[StoredVersion]:
    versions = reading.versions_with_predictions(database, model, None)
    names = list(dict.fromkeys(version.name for version in versions))
    if len(names) > 1:
        raise SkewlightError(f"The database has the models {quoted(names)}. Name one.")
    if not names:
        raise SkewlightError("The ledger has no predictions to report on.")
    return versions


def _check_log(database: Database, keys: Keys) -> Verification:
    """A process without the public keys compares only the members with their seals."""
    seal_if_able(database, keys)
    trusted = keys.public()
    outside = keys.checkpoint()
    if trusted and outside:
        return verification.verify(database, trusted, outside, erasures_file=keys.erasures_file)
    return Verification(problem_count=verification.count_problems(database))


@cache
def _template() -> jinja2.Template:
    templates = environment("skewlight.analysis.validation", "skewlight.quality")
    # The document names each feature by its column, as the model's own documentation does.
    templates.filters |= {"display": str, "in_words": entries.in_words}
    stylesheet = (resources.files(__package__) / "static/validation.css").read_text("utf-8")
    templates.globals |= {
        "validation_stylesheet": Markup(stylesheet),
        "titles": presentation.METRIC_TITLES,
        "presentation": presentation,
        "findings": findings,
        "fewest_events": MIN_GROUP_EVENTS,
        "release": metadata.version("skewlight"),
    }
    return templates.get_template("validation.html")
