"""`demo`: a year of flights through the ordinary commands, with two upstream changes."""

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
    """Train a model on flights, break its inputs, and see which change pages."""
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
    from skewlight.demo.folder import BUNDLE_FOLDER, MODEL_FILE, MODEL_NAME, TRAINING_FILE, clear
    from skewlight.demo.scenario import write_scenario

    clear(folder)
    with progress_bar() as progress:
        scenario = write_scenario(folder, progress)
    _show_scenario(scenario)
    with contextlib.chdir(folder):
        _run_command(
            f"register {MODEL_FILE} {TRAINING_FILE} --out {BUNDLE_FOLDER} --name {MODEL_NAME} "
            f"--label cancelled --time time --threshold {scenario.threshold} "
            "--classes flown,cancelled"
        )


def _show_scenario(scenario: "Scenario") -> None:
    from skewlight.cli.console import say

    say(
        f"Trained on {scenario.training_flights:,} flights. {scenario.replayed_flights:,} others "
        "are replayed, and upstream changes twice:"
    )
    say(
        f"- From event {scenario.harmless_events[0]:,} to {scenario.harmless_events[-1]:,}, "
        f"{scenario.harmless_feature} is missing at LGA. Of all the numbers the model feels it "
        f"least: losing it everywhere moves the output by {scenario.harmless_effect:.3f} of a "
        "standard deviation."
    )
    say(
        f"- From event {scenario.harmful_events[0]:,} on, humid is sent as a fraction instead of "
        "a percentage."
    )


def _replay(folder: Path, serve: bool) -> None:
    from skewlight.cli.console import say
    from skewlight.cli.views import show_record
    from skewlight.demo.folder import (
        BUNDLE_FOLDER,
        EVENTS_FILE,
        declare_public,
        first_rare_record,
        write_settings,
    )

    database = f"--db {defaults.DATABASE_URL}"
    with contextlib.chdir(folder):
        _run_command(f"run {BUNDLE_FOLDER} --source {EVENTS_FILE} {database}")
        declare_public()
        _run_command(f"alerts {database}")
        show_record(first_rare_record())
        say(f"All of it is in {folder}. There, try `skewlight status` or `skewlight audit export`.")
        write_settings(DEFAULT_FILE)
        if serve:
            _run_command(f"serve {database} --log-format text")
        else:
            say(
                "For the review pages, run `skewlight serve` there and open "
                f"http://{defaults.LISTEN_ADDRESS}"
            )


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
