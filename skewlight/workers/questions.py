"""Answering people's questions about a model, on threads that never wait behind the queue."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from skewlight.bundle.bundle import Bundle
from skewlight.consumer.feature_readers import reader_for
from skewlight.schema.base import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.schema.text import storable
from skewlight.store import images, questions, record_lookups
from skewlight.store.catalog import Catalog, Deployed
from skewlight.store.database import Database
from skewlight.store.record_lookups import Record
from skewlight.workers.timeouts import TimedCalls

log = logging.getLogger(__name__)

_AT_ONCE = 4


@dataclass(frozen=True)
class Asked:
    database: Database
    model: Deployed
    body: dict[str, Any]

    @property
    def bundle(self) -> Bundle:
        return self.model.bundle

    def record(self, number: int) -> Record:
        with self.database.read() as connection:
            found = record_lookups.by_id(connection, number)
        if found is None:
            raise SkewlightError(f"There is no record {number}.")
        return found

    def features(self, number: int) -> dict[str, Any]:
        """A record's value for each of the model's features."""
        record = self.record(number)
        given = msgspec.json.decode(record.event)["features"]
        with self.database.read() as connection:
            stored = images.of_records(connection, [record]) if record.images else {}
        return {
            feature.name: reader_for(feature).from_record(given.get(feature.name), stored)
            for feature in self.bundle.schema.features
        }


#: Returns what JSON can hold, or raises SkewlightError with a message for whoever asked.
Answer = Callable[[Asked], Any]


class Answerer:
    def __init__(self, database: Database, catalog: Catalog, answers: Mapping[str, Answer]):
        self._database, self._catalog, self._answers = database, catalog, answers
        self._running: dict[int, list[threading.Thread]] = defaultdict(list)
        self._calls: dict[int, TimedCalls] = defaultdict(TimedCalls)

    def step(self) -> bool:
        """Each model has places of its own, so that one that hangs keeps no other waiting."""
        for threads in self._running.values():
            threads[:] = [thread for thread in threads if thread.is_alive()]
        free = {
            model.id: model
            for model in self._catalog.deployed()
            if len(self._running[model.id]) < _AT_ONCE
        }
        question = questions.take(self._database, list(free))
        if question:
            arguments = question, free[question.model_id]
            thread = threading.Thread(None, self._answer, "answerer", arguments, daemon=True)
            self._running[question.model_id].append(thread)
            thread.start()
        return bool(question)

    def _answer(self, question: questions.Question, model: Deployed) -> None:
        try:
            asked = Asked(self._database, model, msgspec.json.decode(question.body))
            compute = partial(self._answers[question.kind], asked)
            answer = self._calls[model.id].call(compute, questions.ANSWER_SECONDS)
            questions.settle(self._database, question.id, answer)
        except (SkewlightError, Unavailable) as error:
            questions.settle(self._database, question.id, refusal=storable(str(error)))
        except Exception as error:
            # Its message may quote a row.
            log.error("A %s question failed with %s.", question.kind, type(error).__name__)
            refusal = f"The model failed on this question with {type(error).__name__}."
            questions.settle(self._database, question.id, refusal=refusal)
