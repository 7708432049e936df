"""Tables of the payment model's predictions, and reading them through the real consumer."""

from contextlib import closing

import pandas as pd

from skewlight.analysis.notebook.connection import Connection
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources.file_addresses import open_files
from tests.support.models import payment_risk, payments

START = pd.Timestamp("2026-03-01", tz="UTC")


def predictions(count, seed=0, first=0, step="10s"):
    """Ids are the rows' numbers with leading zeros, counted from `first`."""
    features = payments(count, seed).round(3)
    numbers = range(first, first + count)
    identities = {
        "id": [f"{number:06}" for number in numbers],
        "time": [START + number * pd.Timedelta(step) for number in numbers],
        "prediction": payment_risk(features).round(6),
    }
    customers = [f"{number % 50:03}" for number in numbers]
    return pd.DataFrame(identities).join(features).assign(customer=customers)


def open_consumer(pipeline, address, watch=False, **format):
    """Returns the source and its consumer."""
    database = pipeline.database
    source, log_format = open_files(
        database, pipeline.catalog, str(address), LogFormat(**format), watch
    )
    intake = Intake(pipeline.catalog)
    return source, Consumer(database, source, intake, pipeline.sampling, log_format)


def read(pipeline, address, **format):
    """Read all that an address names, and return the source."""
    source, consumer = open_consumer(pipeline, address, **format)
    with closing(consumer):
        while not consumer.finished:
            consumer.step()
    while pipeline.labels.step():
        pass
    return source


def assert_ledger_holds(pipeline, expected):
    stored = Connection(pipeline.database).predictions()
    pd.testing.assert_frame_equal(
        stored[list(expected)], expected.reset_index(drop=True), check_dtype=False, rtol=1e-9
    )
