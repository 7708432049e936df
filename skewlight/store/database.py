"""Opening the database, and its transactions."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa

from skewlight.schema import defaults
from skewlight.schema.clock import SYSTEM_CLOCK, Clock
from skewlight.schema.errors import SkewlightError
from skewlight.store import tables
from skewlight.store.sql import insert, upsert
from skewlight.tables.private_files import PRIVATE_FILE_MODE

#: The newest migration. Knowing it spares every command the import of Alembic.
REVISION = "0012"
#: The numbers of PostgreSQL's advisory locks are arbitrary, but must never change.
LockName = Literal["migration", "sealing", "erasure"]
_LOCKS: dict[LockName, int] = {
    "migration": 0x536B6577,
    "sealing": 0x536B6578,
    "erasure": 0x536B6579,
}

#: What `Database.read` and `Database.write` yield. Code outside the store only passes it on.
Transaction = sa.Connection
#: The database refused a statement, or could not be reached.
DatabaseError = sa.exc.DBAPIError
#: The database is away, locked or full, so the same work may succeed later.
DatabaseUnavailable = sa.exc.OperationalError


class WriteConflict(Exception):
    """Another process has already done this work. The transaction is rolled back."""


class Database:
    """A SQLite file or a PostgreSQL database. Opening it migrates its tables. Thread-safe."""

    def __init__(
        self, url: str = defaults.DATABASE_URL, create: bool = True, clock: Clock = SYSTEM_CLOCK
    ):
        self.clock = clock
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        if self.is_sqlite and not create and not Path(self.url.database or "").exists():
            raise SkewlightError(
                f"There is no database at {self.url.database}. Name one with --db."
            )
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgres_engine(self.url)
        self.engine.update_execution_options(clock=clock)
        # SQLite allows one writer and makes the others poll. Threads wait faster on a lock.
        self._writer: AbstractContextManager[Any] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )
        try:
            self._migrate()
        except sa.exc.DBAPIError as error:
            raise SkewlightError(f"Cannot open the database {self.url}: {error.orig}") from error

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction that sees one moment of the database."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that is committed at the end, or rolled back on an exception."""
        with self._writer, self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def ping(self) -> None:
        """Raise `DatabaseError` unless the database answers a query."""
        with self.read() as connection:
            connection.execute(sa.select(tables.settings.c.name).limit(1))

    def identity(self) -> str:
        """A random name, made once, that tells this database from any other."""
        with self.read() as connection:
            if identity := setting(connection, "identity"):
                return identity
        with self.write() as connection:
            return random_setting(connection, "identity", 6)

    def _migrate(self) -> None:
        with self.read() as connection:
            if sa.inspect(connection).has_table("alembic_version"):
                stored_revision = connection.scalar(
                    sa.text("SELECT version_num FROM alembic_version")
                )
                if stored_revision == REVISION:
                    return
                if stored_revision > REVISION:
                    raise SkewlightError(f"{self.url} is from a newer Skewlight. Upgrade this one.")
        from alembic import command, config

        with self.write() as connection:
            if not self.is_sqlite:
                # Migrating a large database may take hours.
                connection.connection.dbapi_connection.answer_timeout = None  # type: ignore[union-attr]
            lock(connection, "migration")
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "skewlight.store:migrations")
            command.upgrade(settings, "head")


def clock_of(transaction: Transaction) -> Clock:
    """The clock of the database that this transaction belongs to."""
    return transaction.get_execution_options()["clock"]


def walk_indexes(connection: sa.Connection, wanted: bool = True) -> None:
    """Make PostgreSQL read pages along an index. It may otherwise sort a whole table for each."""
    if connection.dialect.name != "sqlite":
        connection.exec_driver_sql(
            f"SET LOCAL enable_sort = {not wanted}; SET LOCAL enable_seqscan = off; "
            "SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan"
        )


def lock(connection: sa.Connection, name: LockName, shared: bool = False) -> None:
    """Wait for a named lock, and hold it until the transaction ends.

    SQLite needs no such lock, because it has only one writer at a time.
    """
    if connection.dialect.name != "sqlite":
        take = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
        connection.execute(sa.select(take(_LOCKS[name])))


def setting(connection: sa.Connection, name: str) -> str | None:
    return connection.scalar(sa.select(tables.settings.c.value).filter_by(name=name))


def save_setting(connection: sa.Connection, name: str, value: str) -> None:
    upsert(connection, tables.settings, [{"name": name, "value": value}])


def random_setting(connection: sa.Connection, name: str, size: int) -> str:
    """A setting of `size` random bytes, which is made when it is first asked for."""
    row = {"name": name, "value": secrets.token_hex(size)}
    connection.execute(insert(connection, tables.settings).on_conflict_do_nothing(), row)
    return str(setting(connection, name))


def _parse(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise SkewlightError(
            "--db takes a URL, such as sqlite:///audit.db or postgresql://user@host/name."
        ) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SkewlightError(f"--db must be a SQLite file or a PostgreSQL database, not {url}.")
    return url


def _create_private_file(path: Path) -> None:
    """SQLite gives the -wal and -shm files the mode of the database file.

    A file that exists is not opened: closing it would drop the locks that SQLite holds on it.
    """
    try:
        path.resolve().touch(PRIVATE_FILE_MODE, exist_ok=False)
    except FileExistsError:
        pass
    except OSError as error:
        raise SkewlightError(f"Cannot open the database {path}: {error.strerror}.") from error


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    _create_private_file(Path(url.database or ""))
    options = {"timeout": 60, "isolation_level": None}
    engine = sa.create_engine(url, connect_args=options, hide_parameters=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-16000;"
            "PRAGMA wal_autocheckpoint=8000; PRAGMA journal_size_limit=67108864;"
            "PRAGMA secure_delete=ON"
        )

    return engine


def _postgres_engine(url: sa.URL) -> sa.Engine:
    try:
        from skewlight.store import postgres
    except ImportError as error:
        raise SkewlightError('PostgreSQL needs its driver: pip install ".[postgres]"') from error
    return postgres.create_engine(url)
