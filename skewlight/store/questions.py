"""Questions for a model, such as a what-if. The web role loads no model, so workers answer."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.store.database import Database
from skewlight.store.tables import questions

#: A worker must take a question within this time.
_UPTAKE_SECONDS = 5
#: It must answer within this time, which allows for loading a model.
ANSWER_SECONDS = 120


class Question(NamedTuple):
    id: int
    model_id: int
    kind: str
    #: The question's arguments, as JSON.
    body: str


def ask(
    database: Database,
    model_id: int,
    kind: str,
    body: dict[str, Any],
    uptake_seconds: float = _UPTAKE_SECONDS,
) -> Any:
    """Blocks until the answer is there. Raises the worker's refusal, or Unavailable."""
    began = database.clock.monotonic()
    row = {"model_id": model_id, "kind": kind, "body": msgspec.json.encode(body).decode()}
    with database.write() as connection:
        add = questions.insert().values(**row, asked_at=database.clock.now(), taken=False)
        id = connection.scalar(add.returning(questions.c.id))
    state = sa.select(*questions.c["taken", "answer", "refusal"]).filter_by(id=id)
    try:
        while (waited := database.clock.monotonic() - began) < ANSWER_SECONDS:
            database.clock.sleep(min(0.005 + waited / 20, 0.25))
            with database.read() as connection:
                question = connection.execute(state).first()
            if question is None:
                raise Unavailable("An erasure cleared this question. Ask again.")
            if question.refusal is not None:
                raise SkewlightError(question.refusal)
            if question.answer is not None:
                return msgspec.json.decode(question.answer)
            if waited > uptake_seconds and not question.taken:
                raise Unavailable(
                    "No worker that has this model's bundle is free. Start one with "
                    "`skewlight run --role worker`."
                )
        raise Unavailable(f"The worker did not answer within {ANSWER_SECONDS} seconds.")
    finally:
        with database.write() as connection:
            connection.execute(questions.delete().filter_by(id=id))


def take(
    database: Database, model_ids: Sequence[int], kinds: Collection[str], least_age: float = 0
) -> Question | None:
    """The oldest open question of these kinds about these models, or None."""
    with database.read() as connection:
        columns = questions.c["id", "model_id", "kind", "asked_at", "taken"]
        waiting = sorted(connection.execute(sa.select(*columns)))
    # A process removes its own questions, so the process that asked these has died.
    abandoned_ids = [
        row.id for row in waiting if row.asked_at < database.clock.now() - 2 * ANSWER_SECONDS
    ]
    open_ids = [
        row.id
        for row in waiting
        if row.model_id in model_ids
        and row.kind in kinds
        and not row.taken
        and (not least_age or row.asked_at <= database.clock.now() - least_age)
    ]
    if not (abandoned_ids or open_ids):
        return None
    with database.write() as connection:
        connection.execute(questions.delete().where(questions.c.id.in_(abandoned_ids)))
        first = questions.update().where(questions.c.id.in_(open_ids[:1]), ~questions.c.taken)
        taking = first.values(taken=True).returning(*questions.c[Question._fields])
        taken = connection.execute(taking).first()
    return Question(*taken) if taken else None


def settle(database: Database, id: int, answer: Any = None, refusal: str | None = None) -> None:
    """Store a question's answer, or the reason why there is none."""
    values = {"answer": msgspec.json.encode(answer).decode(), "refusal": refusal}
    with database.write() as connection:
        connection.execute(questions.update().filter_by(id=id).values(values))
