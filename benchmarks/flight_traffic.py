"""The flights model, its events and fresh databases, for the benchmarks of the whole service."""

import itertools
import logging
import uuid
from contextlib import contextmanager

import msgspec
import sqlalchemy as sa

from benchmarks.command_line import work_folder
from benchmarks.measuring import timed_call
from benchmarks.training import shuffled_case
from harness.running import event_lines
from skewlight.demo import flights
from skewlight.monitors.findings import Policy
from skewlight.service.plan import Plan
from skewlight.service.runner import Service
from skewlight.store import tables

logging.getLogger("skewlight").setLevel(logging.ERROR)

DISTINCT_FLIGHTS = 100_000
#: Every id in the template starts with this character, which each copy replaces.
_ID_MARK = "@"


class FlightTraffic:
    def __init__(self, work, postgres):
        self.work = work
        self.bundle, _, live = shuffled_case("flights", "network", None, work)
        rows = live.features[flights.FEATURES][:DISTINCT_FLIGHTS]
        self._template = [line + b"\n" for line in event_lines(self.bundle, rows, _ID_MARK)]
        self._copy_numbers = itertools.count()
        self._postgres = postgres

    def new_database_url(self):
        if self._postgres:
            return self._postgres.new_database()
        return f"sqlite:///{self.work}/{uuid.uuid4().hex}.db"

    def chunks(self, event_count):
        """Yield chunks of JSON Lines: the same flights again and again, under new ids."""
        for start in range(0, event_count, DISTINCT_FLIGHTS):
            chunk = b"".join(self._template[: event_count - start])
            yield chunk.replace(f'"{_ID_MARK}'.encode(), b'"%d-' % next(self._copy_numbers))

    def lines(self, event_count):
        return b"".join(self.chunks(event_count)).splitlines(keepends=True)

    def write_file(self, event_count, convert=None):
        """Write events to a file and return its path. `convert` turns an event into other lines."""
        path = self.work / "events.jsonl"
        with open(path, "wb") as file:
            for chunk in self.chunks(event_count):
                if convert:
                    file.writelines(map(convert, map(msgspec.json.decode, chunk.splitlines())))
                else:
                    file.write(chunk)
        return str(path)

    def run_service(self, database, path, roles, **settings):
        """Run the roles until they have finished with the file, and return the seconds taken."""
        plan = Plan([path], roles, policy=Policy(silent_after=0), **settings)
        return timed_call(lambda: Service(database, [self.bundle], plan).run())[1]


def add_postgres_option(parser):
    parser.add_argument("--postgres", action="store_true", help="start PostgreSQL and use it")


@contextmanager
def flight_traffic(options):
    postgres = None
    if options.postgres:
        from harness.servers import Postgres

        postgres = Postgres()
    try:
        yield FlightTraffic(work_folder(options), postgres)
    finally:
        if postgres:
            postgres.close()


def count_unsealed(database):
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(tables.unsealed))
