"""What every route works with."""

import threading
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse

from skewlight.audit import entries, export
from skewlight.audit.export import KnownModel
from skewlight.audit.sealing.keys import Keys
from skewlight.drawing.environment import environment
from skewlight.drawing.formats import ago
from skewlight.schema.base import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.schema.times import format_time
from skewlight.store import model_versions, questions
from skewlight.store.database import Database, Transaction
from skewlight.web.access import Gate

#: Each holds a thread while it waits, and the pages need the others.
_OPEN_QUESTIONS = 24


def parse_display_names(texts: Iterable[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if bad := next((name for name, _, shown in pairs if not shown), None):
        raise SkewlightError(f"--display-name {bad}: write COLUMN=NAME.")
    return {name.strip(): shown.strip() for name, _, shown in pairs}


def _field_time(seconds: float) -> str:
    """A time as a datetime-local field takes it: in UTC without a zone, to the millisecond."""
    return format_time(seconds).removesuffix("Z")[: len("2013-02-08T14:05:00.000")]


class Site:
    def __init__(self, database: Database, keys: Keys, gate: Gate, names: dict[str, str]):
        self.database, self.keys, self.gate, self._names = database, keys, gate, names
        self._known: dict[int, KnownModel] = {}
        self._asking = threading.Semaphore(_OPEN_QUESTIONS)
        self.templates = environment("skewlight.web")
        self.templates.filters |= {
            "ago": partial(ago, clock=database.clock),
            "display": self.display,
            "field_time": _field_time,
            "in_words": entries.in_words,
        }
        self.templates.globals["session_cookie"] = gate.cookie

    def display(self, name: str) -> str:
        return self._names.get(name, name)

    def known(self, transaction: Transaction) -> dict[int, KnownModel]:
        """Models are only ever added, and their descriptions never change."""
        if model_versions.count(transaction) != len(self._known):
            self._known = export.known_models(transaction)
        return self._known

    def model(self, name: str | None, version: str | None = None) -> KnownModel:
        """Without a version, the live one; without a name, of the first model."""
        with self.database.read() as transaction:
            id = model_versions.best_match(transaction, name, version)
            if id is None:
                raise HTTPException(404, "The database has no such model or version.")
            return self.known(transaction)[id]

    def ask(self, model: KnownModel, kind: str, body: dict[str, Any]) -> Any:
        if not self._asking.acquire(blocking=False):
            raise Unavailable(f"{_OPEN_QUESTIONS} questions are already waiting for workers.")
        try:
            return questions.ask(self.database, model.id, kind, body)
        except UnicodeEncodeError:
            raise SkewlightError("A text holds half of a UTF-16 surrogate pair.") from None
        finally:
            self._asking.release()

    def page(
        self, request: Request, template: str, status: int = 200, **shown: Any
    ) -> HTMLResponse:
        user = getattr(request.state, "user", None)
        text = self.templates.get_template(template).render(request=request, user=user, **shown)
        return HTMLResponse(text, status)


async def _site(request: Request) -> Site:
    return request.app.state.site


TheSite = Annotated[Site, Depends(_site)]
