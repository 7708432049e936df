"""`demo`: a year of flights through the ordinary commands, with three injected changes."""

import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skewlight.cli.options import DEFAULT_FILE, config_option, db_option, option
from skewlight.schema import defaults

if TYPE_CHECKING:
    from skewlight.demo.scenario import Scenario
    from skewlight.demo.tour import Tour


@click.command()
@option("--no-serve", is_flag=True, help="Exit at the end instead of serving the review pages.")
@option(
    "--dir",
    "folder",
    type=Path,
    default="skewlight-demo",
    metavar="DIR",
    help="Where to put its files.",
)
@option("--feed", metavar="URL", help="Send the flights to kafka://HOST:PORT/TOPIC, for --db.")
@option("--rate", type=click.IntRange(1), default=600, help="Events a second, with --feed.")
@option("--kafka", multiple=True, metavar="KEY=VALUE", help="A kafka-python setting.")
@db_option
@config_option
def demo(
    no_serve: bool, folder: Path, feed: str | None, rate: int, kafka: Sequence[str], db: str
) -> None:
    """Replay a year of flights with a shift, a decay and a break, and see what pages."""
    from skewlight.demo.folder import BUNDLE_FOLDER

    # A database knows a version by its bundle, so one that was fed before must stay as it is.
    if not (feed and (folder / BUNDLE_FOLDER).exists()):
        _train_and_register(folder)
    if feed:
        _feed(folder, feed, rate, kafka, db)
    else:
        _replay(folder, serve=not no_serve)


def _run_command(line: str) -> None:
    """Show a command as if it had been typed, and run it."""
    from skewlight.cli.console import say

    say(f"\n$ skewlight {line}", "bold cyan")
    root = click.get_current_context().find_root().command
    root.main(shlex.split(line), "skewlight", standalone_mode=False)


def _train_and_register(folder: Path) -> None:
    from skewlight.cli.console import progress_bar
    from skewlight.demo.folder import (
        BUNDLE_FOLDER,
        MODEL_FILE,
        MODEL_NAME,
        TRAINING_FILE,
        VALIDATION_FILE,
        clear,
    )
    from skewlight.demo.scenario import write_scenario

    clear(folder)
    with progress_bar() as progress:
        scenario = write_scenario(folder, progress)
    _show_scenario(scenario)
    with contextlib.chdir(folder):
        _run_command(
            f"register {MODEL_FILE} {TRAINING_FILE} --out {BUNDLE_FOLDER} --name {MODEL_NAME} "
            f"--label cancelled --time time --threshold {scenario.threshold} "
            f"--classes flown,cancelled --validation {VALIDATION_FILE}"
        )


def _show_scenario(scenario: "Scenario") -> None:
    from skewlight.cli.console import say
    from skewlight.demo.scenario import LABEL_DELAY

    say(
        f"A network predicts which of New York's flights of 2013 are cancelled. It is trained on "
        f"{scenario.training_flights:,} flights and validated on {scenario.validation_flights:,}, "
        f"drawn at random, so it knows the year's weather. {scenario.replayed_flights:,} others "
        f"are replayed in order of time. Their labels are held back for {LABEL_DELAY.days} days."
    )
    _show_injections()


def _show_injections() -> None:
    from skewlight.cli.console import say
    from skewlight.demo.scenario import INJECTIONS

    say("\nThe demo injects three changes, and tells Skewlight nothing about them:", "bold")
    for injection in INJECTIONS:
        say(f"- {injection}")


def _replay(folder: Path, serve: bool) -> None:
    from skewlight.cli.console import say
    from skewlight.demo.folder import (
        BUNDLE_FOLDER,
        EVENTS_FILE,
        LABELS_FILE,
        declare_public,
        write_settings,
    )
    from skewlight.demo.tour import Tour

    database = f"--db {defaults.DATABASE_URL}"
    with contextlib.chdir(folder):
        _run_command(
            f"run {BUNDLE_FOLDER} --source {EVENTS_FILE} --source {LABELS_FILE} {database}"
        )
        declare_public()
        tour = Tour.read()
        _run_command(f"alerts {database}")
        if tour.break_alert:
            _run_command(f"impact {tour.break_alert['id']} {database}")
        _run_command(f"quality --every 1mo {database}")
        write_settings(DEFAULT_FILE)
        _show_injections()
        _show_tour(tour, folder)
        if serve:
            _run_command(f"serve {database} --log-format text")
        else:
            say("For the pages, run `skewlight serve` in that folder.")


def _show_tour(tour: "Tour", folder: Path) -> None:
    from skewlight.cli.console import say

    say("\nWhat to look at:", "bold")
    for number, stop in enumerate(tour.stops(), 1):
        say(f"{number}. {stop.text}")
        say(f"   http://{defaults.LISTEN_ADDRESS}{stop.path}  or  skewlight {stop.command}", "cyan")
    say("Any other alert comes from those changes too, or from the real data.")
    say(f"Run the commands in the folder {folder}.")


def _feed(folder: Path, address: str, rate: int, kafka: Sequence[str], db: str) -> None:
    """Add the model to a deployment that is already running, and send it the flights."""
    from skewlight.cli.console import say
    from skewlight.cli.model_commands import add
    from skewlight.demo import feeding
    from skewlight.demo.folder import BUNDLE_FOLDER

    if feeding.was_fed(folder):
        say("The flights were sent before. Sending them again would count them twice.")
        return
    publisher = feeding.open_publisher(address, kafka)
    click.get_current_context().invoke(add, bundle=str(folder / BUNDLE_FOLDER), stage="live", db=db)
    say(f"Sending {rate:,} flights a second to {address}.")
    feeding.feed(folder, publisher, rate)
