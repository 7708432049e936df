"""Statements that SQLite and PostgreSQL spell differently, and each one's fastest way for bulk."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

#: From this many rows on, the bulk path is faster than an ordinary INSERT.
_FEWEST_ROWS_FOR_BULK = 32


def insert(connection: sa.Connection, table: sa.Table) -> Any:
    """An INSERT that can take ON CONFLICT."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)


def upsert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows, and overwrite any row that has the same primary key."""
    if rows:
        connection.execute(_upsert(connection.dialect.name, table, tuple(rows[0]), False), rows)


def add_up(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows, and add their numbers to any row that has the same primary key."""
    if rows:
        connection.execute(_upsert(connection.dialect.name, table, tuple(rows[0]), True), rows)


@cache
def _upsert(dialect: str, table: sa.Table, names: tuple[str, ...], adds: bool) -> Any:
    """Building such a statement takes several times as long as running it, so it is kept."""
    statement = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    keys = table.primary_key.columns.keys()
    new = statement.excluded
    changed = {
        name: table.c[name] + new[name] if adds else new[name] for name in names if name not in keys
    }
    return statement.on_conflict_do_update(index_elements=keys, set_=changed)


class _Integers(sa.types.UserDefinedType[str]):
    """An array that is sent as text. Given a list, the driver would inspect every element."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "BIGINT[]"


def among(
    connection: sa.Connection, column: sa.Column[Any], values: Sequence[Any]
) -> sa.ColumnElement[bool]:
    """The condition `column IN values`, with all the values in one parameter.

    With a parameter for each value, every length of list would be a new statement to cache.
    """
    if connection.dialect.name == "sqlite" and isinstance(column.type, sa.LargeBinary):
        # JSON cannot hold bytes, so the values are joined and SQLite cuts them apart again.
        # They must all have the same size.
        size = len(values[0]) if values else 0
        offsets = [1 + size * number for number in range(len(values))]
        start = sa.func.json_each(json.dumps(offsets)).table_valued("value")
        return column.in_(sa.select(sa.func.substr(b"".join(values), start.c.value, size)))
    if connection.dialect.name == "sqlite":
        return column.in_(sa.select(sa.func.json_each(json.dumps(values)).table_valued("value")))
    if isinstance(column.type, sa.Integer):
        return column == sa.any_(sa.cast("{" + json.dumps(values)[1:-1] + "}", _Integers()))
    return column == sa.any_(sa.cast(list(values), postgresql.ARRAY(column.type)))


def insert_all(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows that all have the same keys."""
    if len(rows) >= _FEWEST_ROWS_FOR_BULK and not any(isinstance(c.type, sa.JSON) for c in table.c):
        names = list(rows[0])
        insert_tuples(connection, table, names, [tuple(map(row.get, names)) for row in rows])
    elif rows:
        connection.execute(table.insert(), rows)


def insert_tuples(
    connection: sa.Connection, table: sa.Table, names: Sequence[str], rows: list[tuple[Any, ...]]
) -> None:
    """Insert by the database's fastest way. The values must need no conversion."""
    target = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.quote, names))})"
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        marks = ", ".join("?" * len(names))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks})", rows)
        return
    with _driver_cursor(connection) as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


@contextmanager
def _driver_cursor(connection: sa.Connection) -> Iterator[Any]:
    """psycopg's own cursor, with a lost connection reported as it is everywhere else."""
    import psycopg

    try:
        with connection.connection.cursor() as cursor:  # type: ignore[attr-defined]
            yield cursor
    except psycopg.OperationalError as error:
        connection.invalidate()
        raise sa.exc.OperationalError(None, None, error) from error


def tuples(connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """A query's rows as the driver's plain tuples, which is twice as fast as SQLAlchemy's rows."""
    if connection.dialect.name == "sqlite":
        with connection.execute(query) as result:
            return list(result.cursor.fetchall())
    compiled = query.compile(connection, compile_kwargs={"render_postcompile": True})
    if not connection.in_transaction():
        connection.begin()
    with _driver_cursor(connection) as cursor:
        # As text, every byte would travel as two hexadecimal digits.
        return list(cursor.execute(str(compiled), compiled.params, binary=True).fetchall())
