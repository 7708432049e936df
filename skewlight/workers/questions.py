"""Answering the questions that people ask about a model, such as a what-if.

The web role does not load models. It writes each question to the database, where a worker takes it
and writes the answer. Questions run on their own threads, so they never wait for pending records.
"""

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
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.schema.text import storable
from skewlight.store import images, questions, record_lookups
from skewlight.store.catalog import Catalog, Deployed
from skewlight.store.database import Database
from skewlight.store.record_lookups import SampledRecord
from skewlight.workers.timeouts import TimedCalls

log = logging.getLogger(__name__)

#: The limit is for each model, so a model that hangs keeps no other model's questions waiting.
_MOST_QUESTIONS_PER_MODEL = 4


@dataclass(frozen=True)
class AskedQuestion:
    """A question as its handler gets it: the request's body, the model, and access to records."""

    database: Database
    model: Deployed
    body: dict[str, Any]

    @property
    def bundle(self) -> Bundle:
        return self.model.bundle

    def record(self, number: int) -> SampledRecord:
        with self.database.read() as transaction:
            record = record_lookups.by_id(transaction, number)
        if record is None:
            raise SkewlightError(f"There is no record {number}.")
        return record

    def features(self, number: int) -> dict[str, Any]:
        """Return a record's value for each of the model's features."""
        record = self.record(number)
        recorded_values = msgspec.json.decode(record.event)["features"]
        with self.database.read() as transaction:
            stored_images = images.of_records(transaction, [record]) if record.images else {}
        return {
            feature.name: reader_for(feature).from_record(
                recorded_values.get(feature.name), stored_images
            )
            for feature in self.bundle.schema.features
        }


#: The handler of one kind of question. It returns a value that JSON can hold, or raises
#: SkewlightError with a message for the person who asked.
Answer = Callable[[AskedQuestion], Any]


class QuestionAnswerer:
    """Takes open questions from the database. `answers` has a handler for each kind."""

    def __init__(
        self, database: Database, catalog: Catalog, answers: Mapping[str, Answer], delay: float = 0
    ):
        """A question is left to others for `delay` seconds."""
        self._delay = delay
        self._database = database
        self._catalog = catalog
        self._answers = answers
        self._threads_by_model: dict[int, list[threading.Thread]] = defaultdict(list)
        self._calls: dict[int, TimedCalls] = defaultdict(TimedCalls)

    def step(self) -> bool:
        """Start to answer the oldest open question, and return whether there was one."""
        for threads in self._threads_by_model.values():
            threads[:] = [thread for thread in threads if thread.is_alive()]
        available_models = {
            model.id: model
            for model in self._catalog.deployed()
            if len(self._threads_by_model[model.id]) < _MOST_QUESTIONS_PER_MODEL
        }
        question = questions.take(
            self._database, list(available_models), self._answers, self._delay
        )
        if question:
            answer = partial(self._answer, question, available_models[question.model_id])
            thread = threading.Thread(target=answer, name="answerer", daemon=True)
            self._threads_by_model[question.model_id].append(thread)
            thread.start()
        return bool(question)

    def _answer(self, question: questions.Question, model: Deployed) -> None:
        try:
            asked = AskedQuestion(self._database, model, msgspec.json.decode(question.body))
            compute = partial(self._answers[question.kind], asked)
            answer = self._calls[model.id].call(compute, questions.ANSWER_SECONDS)
            questions.settle(self._database, question.id, answer)
        except (SkewlightError, Unavailable) as error:
            questions.settle(self._database, question.id, refusal=storable(str(error)))
        except Exception as error:
            # The error's message may quote personal data, so only its type is shown.
            log.error("A %s question failed with %s.", question.kind, type(error).__name__)
            refusal = f"The model failed on this question with {type(error).__name__}."
            questions.settle(self._database, question.id, refusal=refusal)
