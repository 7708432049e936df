"""The table of model versions: reading and adding them, and changing their stages."""

from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from skewlight.schema.outputs import Output
from skewlight.store.database import Transaction, clock_of
from skewlight.store.sql import insert
from skewlight.store.tables import models, monitors

#: A shadow version never pages. A retired one is still audited, and alerts only about decay.
Stage = Literal["shadow", "live", "retired"]


class StoredVersion(NamedTuple):
    id: int
    name: str
    version: str
    digest: str
    #: Where its bundle was when a process last named it.
    path: str
    stage: Stage
    #: Whether a person chose the stage, with `skewlight models`.
    announced: bool
    sampled: int
    explained: int
    deferred: int
    heard_at: float


def read(connection: Transaction, **wanted: str | int) -> list[StoredVersion]:
    """The versions with the wanted `id`, `name` or `version`, the oldest first."""
    query = sa.select(*models.c[StoredVersion._fields]).filter_by(**wanted).order_by(models.c.id)
    return [StoredVersion(*row) for row in connection.execute(query)]


def count(connection: Transaction) -> int:
    """Return the number of model versions."""
    return connection.execute(sa.select(sa.func.count(models.c.id))).scalar_one()


def names_by_id(connection: Transaction) -> dict[int, str]:
    return dict(connection.execute(sa.select(models.c.id, models.c.name)).all())


def bundle_digests(connection: Transaction) -> set[str]:
    return set(connection.scalars(sa.select(models.c.digest)))


def best_match(connection: Transaction, name: str | None, version: str | None) -> int | None:
    """Return the id of a model with this name and version. Either may be left open.

    Among several, a live version comes first, then the first name, then the newest version.
    """
    query = sa.select(models.c.id).order_by(models.c.stage != "live", "name", models.c.id.desc())
    if name:
        query = query.filter_by(name=name)
    if version:
        query = query.filter_by(version=version)
    return connection.scalar(query)


def add_if_new(
    connection: Transaction,
    name: str,
    version: str,
    *,
    digest: str,
    path: str,
    stage: Stage,
    description: dict[str, Any],
) -> StoredVersion:
    """Return the version with this name and number. If it was there before, it is unchanged."""
    counters = dict.fromkeys(["events", "rejected", "sampled", "explained", "heard_at"], 0)
    addition = insert(connection, models).values(
        name=name,
        version=version,
        digest=digest,
        path=path,
        stage=stage,
        announced=False,
        description=description,
        **counters,
    )
    connection.execute(addition.on_conflict_do_nothing())
    [stored] = read(connection, name=name, version=version)
    return stored


def add_blank_monitor(connection: Transaction, model_id: int) -> None:
    """Give a version the row in which its monitor keeps its state, unless it has one."""
    blank = insert(connection, monitors).values(model_id=model_id, revision=0, state={})
    connection.execute(blank.on_conflict_do_nothing())


def set_path(connection: Transaction, model_id: int, path: str) -> None:
    connection.execute(models.update().filter_by(id=model_id).values(path=path))


def retire_live(connection: Transaction, name: str) -> None:
    connection.execute(models.update().filter_by(name=name, stage="live").values(stage="retired"))


def change_stage(connection: Transaction, model_id: int, stage: Stage) -> None:
    connection.execute(models.update().filter_by(id=model_id).values(stage=stage))


def announce_stage(connection: Transaction, name: str, version: str, stage: Stage) -> bool:
    """Store the stage that a person chose. Returns whether there is such a version."""
    change = models.update().filter_by(name=name, version=version)
    change = change.values(stage=stage, announced=True, heard_at=clock_of(connection).now())
    return bool(connection.execute(change).rowcount)


def output_of(connection: Transaction, model_id: int) -> Output:
    """The version's task and classes. An old version's labels are read without its bundle."""
    query = sa.select(models.c.description).filter_by(id=model_id)
    description = connection.execute(query).scalar_one()
    return Output(
        task=description["task"],
        link=description["link"],
        classes=tuple(map(str, description["classes"])),
        positive_first=description.get("positive_first", False),
        original_classes=tuple(description.get("original_classes", ())),
    )
