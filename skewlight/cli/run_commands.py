"""The commands `run` and `serve`, which start a service."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import click

from skewlight.cli.options import (
    Duration,
    FairnessLimit,
    RetentionPeriod,
    bundles_option,
    config_option,
    db_option,
    duration_text,
    json_option,
    keys_option,
    option,
    options,
)
from skewlight.schema import defaults
from skewlight.schema.clock import SYSTEM_CLOCK

if TYPE_CHECKING:
    from skewlight.bundle.bundle import Bundle
    from skewlight.service.plan import Plan
    from skewlight.service.runner import Service

#: An error exits with 1 and a wrong option with 2, so a scheduler can tell the three apart.
_ALERT_EXIT_STATUS = 3

_web_options = options(
    option(
        "--listen",
        metavar="HOST:PORT",
        help=f"For pages, metrics and health checks; {defaults.LISTEN_ADDRESS} unless the source "
        "is a file.",
    ),
    option(
        "--trusted-proxy",
        "trusted_proxies",
        multiple=True,
        metavar="CIDR",
        help="A proxy that signs people in and names them in --user-header.",
    ),
    option("--user-header", default=defaults.USER_HEADER),
    option(
        "--proxy-role",
        type=click.Choice(["none", "viewer", "reviewer", "admin"]),
        default=defaults.PROXY_ROLE,
        help="The role of those whom the proxy names and who have no account.",
    ),
    option(
        "--display-name",
        "display_names",
        multiple=True,
        metavar="COL=NAME",
        help="What the pages call a feature or a context field.",
    ),
    keys_option,
)
_log_option = option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    help="By default JSON, unless on a terminal or a file.",
)


@click.command()
@click.argument("bundles", nargs=-1, metavar="BUNDLE...")
@option(
    "--source",
    "sources",
    multiple=True,
    help="A table, a file of events, a folder, a quoted glob, s3://BUCKET/PATH, -, "
    "kafka://HOST:PORT/TOPIC, http, or rejects.",
)
@option("--watch", is_flag=True, help="Keep running, and read new files as they appear.")
@option(
    "--fail-on",
    type=click.Choice(["page", "notice"]),
    help=f"Exit with {_ALERT_EXIT_STATUS} if a run on files raises or leaves such an alert.",
)
@db_option
@option(
    "--ledger",
    metavar="FOLDER|URL|off|on",
    help="Where every prediction is kept, such as s3://bucket/prefix. The database remembers it.",
)
@option(
    "--sample-rate",
    default=defaults.SAMPLE_RATE,
    help="The share of common predictions that is explained.",
)
@option("--role", "roles", multiple=True, type=click.Choice(defaults.ROLES), help="By default all.")
@option("--kafka", multiple=True, metavar="KEY=VALUE", help="A kafka-python setting.")
@option(
    "--start",
    default=defaults.KAFKA_START,
    help="Where a new partition starts: earliest, latest or a time.",
)
@option(
    "--input-format",
    type=click.Choice(["events", "kserve", "seldon", "tfserving", "sagemaker"]),
    default="events",
)
@option(
    "--map",
    "mapping",
    multiple=True,
    metavar="FIELD=PATH",
    help="Where a field is in other JSON, or which column of a table holds it.",
)
@option(
    "--response-fields",
    metavar="ROLE,...",
    help="What each part of a response is, such as label,probability or probability=NAME.",
)
@option(
    "--node", "nodes", multiple=True, metavar="NAME", help="The model's node in a Seldon graph."
)
@option(
    "--first-index", type=click.IntRange(0, 1), help="The first feature's index in LIBSVM requests."
)
@option("--schema-registry", metavar="URL", help="Read Avro, with the schemas from here.")
@option("--as-model", metavar="NAME", help="The model that all messages are for.")
@option(
    "--ignore-other-models", is_flag=True, help="Skip their events instead of setting them aside."
)
@option(
    "--pair-timeout",
    type=Duration(),
    default=duration_text(defaults.PAIR_TIMEOUT_SECONDS),
    help="How long a request waits for its response.",
)
@option(
    "--ingest-token",
    "ingest_tokens",
    multiple=True,
    help="The secret that callers of --source http give.",
)
@option(
    "--max-backlog",
    type=click.IntRange(1),
    default=defaults.MAX_BACKLOG,
    help="Pending records at which the backlog pages.",
)
@option("--shed", is_flag=True, help="Lower the sample rate as the backlog grows.")
@option(
    "--lease",
    type=Duration(0.1),
    default=duration_text(defaults.LEASE_SECONDS),
    help="How long a dead worker holds its records.",
)
@option(
    "--model-timeout",
    type=Duration(0.1),
    default=duration_text(defaults.MODEL_TIMEOUT_SECONDS),
    help="How long one call of a model may take before it counts as hung.",
)
@bundles_option
@option(
    "--digest",
    "digests",
    multiple=True,
    help="Each BUNDLE's digest, in order; any other is refused.",
)
@option(
    "--tolerance",
    multiple=True,
    metavar="[COL.]NAME=X",
    help="floor, flips, values, missing, unseen or step.",
)
@option(
    "--silent-after",
    type=Duration(),
    default=duration_text(defaults.SILENT_AFTER_SECONDS),
    help="The shortest silence that pages; a model's rhythm may allow more. 0 for never.",
)
@option(
    "--label-maturity",
    type=Duration(),
    default=duration_text(defaults.LABEL_MATURITY_SECONDS),
    help="How long until a prediction's label is final.",
)
@option("--default-label", help="The label of a mature prediction that got none.")
@option(
    "--fairness-limit",
    type=FairnessLimit(),
    multiple=True,
    metavar="[COL=]RATIO",
    help="Page when a protected group's decision rate is below this share of another's.",
)
@option("--alertmanager", multiple=True, metavar="URL")
@option("--webhook", multiple=True, metavar="URL")
@option("--notify", multiple=True, metavar="URL", help="Chat or mail, as an Apprise URL.")
@option("--public-url", metavar="URL", help="Where people reach the pages, for links in alerts.")
@option(
    "--retention",
    type=RetentionPeriod(),
    multiple=True,
    metavar="[MODEL=]DURATION",
    help="Erase predictions this long after their events' time; by default never.",
)
@_web_options
@_log_option
@json_option
@config_option
def run(
    bundles: Sequence[str],
    db: str,
    digests: Sequence[str],
    log_format: str | None,
    as_json: bool,
    fail_on: str | None,
    **settings: Any,
) -> None:
    """Read predictions, explain a sample of them, and raise alerts.

    On files it finishes all work and exits; run again, it goes on where it stopped. Without
    BUNDLE it serves every model in the database.
    """
    import skewlight

    if digests and len(digests) != len(bundles):
        raise click.UsageError("Give one --digest for each BUNDLE, or none.")
    if data_files := [path for path in bundles if settings["sources"] and os.path.isfile(path)]:
        raise click.UsageError(
            f"{data_files[0]} is a file, but a BUNDLE is a folder. If the shell has expanded a "
            "glob of --source, put the glob in quotes."
        )
    plan = _plan(settings)
    if fail_on and not (plan.finite and "monitor" in plan.roles):
        raise click.UsageError("--fail-on needs a run that ends, and the role monitor.")
    loaded = [skewlight.load(path, digest) for path, digest in zip_longest(bundles, digests)]
    _run(db, loaded, plan, log_format, as_json, fail_on)


def _plan(settings: dict[str, Any]) -> "Plan":
    """Gather the options into a plan. Those that are not taken out here keep their names."""
    from dataclasses import replace

    from skewlight.alerts.targets import TARGET_CLASSES
    from skewlight.audit.retention_periods import RetentionPeriods
    from skewlight.consumer.formats.translator import LogFormat
    from skewlight.consumer.sampler import Sampling
    from skewlight.monitors.findings import Policy, parse_overrides
    from skewlight.service.plan import Plan

    take = settings.pop
    sampling = Sampling(take("sample_rate"), take("max_backlog"), take("shed"))
    plan = Plan(
        roles=take("roles") or defaults.ROLES,
        sampling=sampling,
        policy=Policy(
            parse_overrides(take("tolerance")),
            take("silent_after"),
            sampling.max_backlog,
            take("label_maturity"),
            take("default_label"),
            dict(take("fairness_limit")),
        ),
        format=LogFormat(
            take("input_format") != "events",
            take("mapping"),
            take("schema_registry"),
            take("as_model"),
            take("pair_timeout"),
            take("response_fields"),
            take("nodes"),
            take("first_index"),
        ),
        retention=RetentionPeriods.from_pairs(take("retention")),
        targets=[target(url) for target in TARGET_CLASSES for url in take(target.kind)],
        **settings,
    )
    # A file that has ended is not a stream that has gone silent.
    return replace(plan, policy=replace(plan.policy, silent_after=0)) if plan.finite else plan


def _run(
    db: str,
    bundles: Sequence["Bundle"],
    plan: "Plan",
    log_format: str | None,
    as_json: bool,
    fail_on: str | None = None,
) -> None:
    from dataclasses import replace

    from skewlight.cli import console
    from skewlight.service.loops import while_database_starts

    logs_json = log_format == "json" if log_format else not (plan.finite or sys.stderr.isatty())
    console.start_logging(logs_json)
    plan = replace(plan, show_token=not logs_json)
    if plan.finite:
        _run_on_files(db, bundles, plan, as_json, fail_on)
    else:
        while_database_starts(lambda: _run_until_stopped(db, bundles, plan))


@contextmanager
def _open_service(db: str, bundles: Sequence["Bundle"], plan: "Plan") -> Iterator["Service"]:
    """Yield a service that Ctrl-C and SIGTERM stop."""
    from skewlight.service.runner import Service
    from skewlight.store.database import Database

    with closing(Database(db)) as database:
        service = Service(database, bundles, plan)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: service.stop.set())
        yield service


def _run_until_stopped(db: str, bundles: Sequence["Bundle"], plan: "Plan") -> None:
    with _open_service(db, bundles, plan) as service:
        service.run()


def _run_on_files(
    db: str, bundles: Sequence["Bundle"], plan: "Plan", as_json: bool, fail_on: str | None
) -> None:
    from skewlight.cli import console, status_views
    from skewlight.service.file_run import read_outcome
    from skewlight.service.run_alerts import FailingAlerts

    started = SYSTEM_CLOCK.monotonic()
    with _open_service(db, bundles, plan) as service:
        failing_alerts = FailingAlerts(service.roles.database, fail_on) if fail_on else None
        with console.progress_bar() as progress:
            finished = service.run(progress if sys.stderr.isatty() else console.progress_in_log())
        outcome = read_outcome(service.roles, finished)
        model_names = {model.name for model in service.roles.catalog.versions()}
        alerts = failing_alerts.read(model_names) if failing_alerts else []
    if as_json:
        console.print_json(outcome.statuses)
    else:
        status_views.show_run(outcome.statuses, SYSTEM_CLOCK.monotonic() - started)
    for alert in alerts:
        click.echo(f"Alert {alert['id']} ({alert['severity']}): {alert['summary']}", err=True)
    if outcome.failures:
        raise click.ClickException("\n".join(outcome.failures))
    if alerts:
        sys.exit(_ALERT_EXIT_STATUS)


@click.command()
@db_option
@bundles_option
@_web_options
@_log_option
@config_option
def serve(db: str, log_format: str | None, **settings: Any) -> None:
    """Serve a database's review pages and API, and answer their what-ifs."""
    from skewlight.service.plan import Plan
    from skewlight.store.database import Database

    Database(db, create=False).close()
    _run(db, [], Plan(roles=["web"], self_reliant=True, **settings), log_format, False)


COMMANDS = (run, serve)
