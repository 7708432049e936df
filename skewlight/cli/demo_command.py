"""`demo`: a year of flights through the ordinary commands, with two upstream changes."""

import contextlib
import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skewlight.cli.options import config_option, db_option, option
from skewlight.schema import defaults

if TYPE_CHECKING:
    import pandas as pd

#: The stretches of the replay in which the harmless and the harmful change are live.
HARMLESS, HARMFUL = (0.3, 0.5), (0.7, 1.0)
_FLAGGED_SHARE = 0.025
_MARKER, _FED = ".skewlight-demo", ".fed"
_DISPLAY_NAMES = {
    "carrier": "Airline",
    "origin": "Origin",
    "dest": "Destination",
    "weekday": "Weekday",
    "hour": "Departure hour",
    "distance": "Distance (mi)",
    "temp": "Temperature (°F)",
    "humid": "Humidity (%)",
    "wind_speed": "Wind (mph)",
    "precip": "Precipitation (in)",
    "pressure": "Pressure (mbar)",
    "visib": "Visibility (mi)",
}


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
    from skewlight.cli.console import say

    # A database knows a version by its bundle, so one that was fed before must stay as it is.
    if not (feed and (folder / "bundle").exists()):
        _clear(folder)
        with contextlib.chdir(folder):
            _command(
                "register model.keras training.parquet --out bundle --name flights "
                f"--label cancelled --time time --threshold {_prepare()} --classes flown,cancelled"
            )
    if feed:
        _feed(folder, feed, rate, kafka, db)
        return
    with contextlib.chdir(folder):
        database = f"--db {defaults.DATABASE_URL}"
        _command(f"run bundle --source events.jsonl {database}")
        _declare_public()
        _command(f"alerts {database}")
        _show_a_record()
        say(f"All of it is in {folder}. There, try `skewlight status` or `skewlight audit export`.")
        names = (f'{name} = "{shown}"' for name, shown in _DISPLAY_NAMES.items())
        Path("skewlight.toml").write_text("\n".join(["[serve.display-name]", *names, ""]), "utf-8")
        if no_serve:
            say(
                f"For the review pages, run `skewlight serve` there and open "
                f"http://{defaults.LISTEN_ADDRESS}"
            )
        else:
            _command(f"serve {database} --log-format text")


def _clear(folder: Path) -> None:
    if not (folder / _MARKER).exists() and folder.exists() and any(folder.iterdir()):
        raise click.ClickException(f"{folder} holds other files. Choose another --dir.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    for name in "bundle", "skewlight-keys":
        shutil.rmtree(folder / name, ignore_errors=True)
    for path in *folder.glob(f"{defaults.DATABASE_FILE}*"), folder / _FED:
        path.unlink(missing_ok=True)


def _command(line: str) -> None:
    from skewlight.cli.console import say

    say(f"\n$ skewlight {line}", "bold cyan")
    root = click.get_current_context().find_root().command
    root.main(shlex.split(line), "skewlight", standalone_mode=False)


def _prepare() -> float:
    """Write the model, its training table and its server's log. Returns the threshold."""
    import numpy as np

    from skewlight.cli.console import progress_bar, say
    from skewlight.demo import flights
    from skewlight.schema.outputs import logit

    with progress_bar() as progress:
        progress("Training a cancellation model on the even weeks of 2013", None)
        training, live = flights.split_flights()
        # The last two days belong to the first week of 2014.
        live = live[live["time"].dt.isocalendar().year == 2013].copy()
        model = flights.train_network(training, training[flights.LABEL])
        model.save("model.keras")
        training.drop(columns="outcome").to_parquet("training.parquet")
        progress("Replaying the odd weeks as its predictions", None)
        trial = training.iloc[::8]
        served = flights.serve(model, trial)
        logits = logit(served)
        harm = {
            name: np.abs(
                logit(flights.serve(model, trial.assign(**{name: np.nan}))) - logits
            ).mean()
            / logits.std()
            for name in flights.NUMBERS
        }
        harmless = min(harm, key=harm.__getitem__)
        first, second = _stretch(live, HARMLESS), _stretch(live, HARMFUL)
        live.loc[first[live["origin"][first] == "LGA"], harmless] = np.nan
        live.loc[second, "humid"] /= 100
        with open("events.jsonl", "wb") as file:
            flights.write_events(
                file, live[flights.FEATURES], flights.serve(model, live), live["time"], "flight-"
            )
    say(
        f"Trained on {len(training):,} flights. {len(live):,} others are replayed, and upstream "
        "changes twice:"
    )
    say(
        f"- From event {first[0]:,} to {first[-1]:,}, {harmless} is missing at LGA. Of all the "
        "numbers the model "
        f"feels it least: losing it everywhere moves the output by {harm[harmless]:.3f} of a "
        "standard deviation."
    )
    say(f"- From event {second[0]:,} on, humid is sent as a fraction instead of a percentage.")
    return round(float(np.quantile(served, 1 - _FLAGGED_SHARE)), 3)


def _feed(folder: Path, address: str, rate: int, kafka: Sequence[str], db: str) -> None:
    """As a model server would, for a deployment that is already running."""
    import msgspec
    from kafka import KafkaProducer

    from skewlight.cli.console import say
    from skewlight.cli.model_commands import add
    from skewlight.consumer.publisher import Publisher
    from skewlight.consumer.sources.kafka_settings import parse_settings

    if (folder / _FED).exists():
        say("The flights were sent before. Sending them again would count them twice.")
        return
    settings = parse_settings(kafka, KafkaProducer.DEFAULT_CONFIG)
    publisher = Publisher(address, model="flights", buffer=1_000_000, **settings)
    click.get_current_context().invoke(add, bundle=str(folder / "bundle"), stage="live", db=db)
    say(f"Sending {rate:,} flights a second to {address}.")
    with (folder / "events.jsonl").open("rb") as file:
        began = time.monotonic()
        for number, line in enumerate(file):
            publisher.publish(**msgspec.json.decode(line))
            if number % 50 == 0:
                time.sleep(max(began + number / rate - time.monotonic(), 0))
    if lost := publisher.close(120):
        raise click.ClickException(f"{lost:,} flights did not reach Kafka.")
    (folder / _FED).touch()


def _stretch(table: "pd.DataFrame", shares: tuple[float, float]) -> Any:
    return table.index[int(len(table) * shares[0]) : int(len(table) * shares[1])]


def _declare_public() -> None:
    """The flights are public data, so their pages need no token."""
    from skewlight.audit import owner
    from skewlight.bundle.storage import read_manifest
    from skewlight.store.database import Database

    _, digest = read_manifest(Path("bundle"), None)
    with contextlib.closing(Database()) as database:
        owner.declare_public(database, digest)


def _show_a_record() -> None:
    from skewlight.audit.export import read_records
    from skewlight.cli import views
    from skewlight.store.database import Database
    from skewlight.store.listings import Selection

    with contextlib.closing(Database()) as database:
        views.show_record(next(read_records(database, Selection(reason="rare"))))
