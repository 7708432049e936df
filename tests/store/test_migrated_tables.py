"""The migrations build exactly the tables that the code declares."""

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

import skewlight
from skewlight.store import tables
from skewlight.store.database import REVISION


def test_the_migrations_make_the_tables(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    assert (
        ScriptDirectory(skewlight.__path__[0] + "/store/migrations").get_current_head() == REVISION
    )
