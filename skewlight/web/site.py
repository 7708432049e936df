"""The state that all routes share: the database, the keys, access control and the templates."""

import copy
import threading
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse

from skewlight.analysis import wording
from skewlight.audit import entries, export
from skewlight.audit.accounts import User
from skewlight.audit.export import KnownModel
from skewlight.audit.protection import Protection
from skewlight.audit.sealing.keys import Keys
from skewlight.drawing.environment import environment
from skewlight.drawing.formats import ago
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.schema.times import format_time
from skewlight.store import model_versions, questions
from skewlight.store.database import Database, Transaction
from skewlight.web import protected_questions
from skewlight.web.access import AccessControl

#: Each question to a worker holds a thread while it waits, and the pages need the other threads.
_MAX_OPEN_QUESTIONS = 24


def parse_display_names(texts: Iterable[str]) -> dict[str, str]:
    """Parse the values of `--display-name`, each of the form `COLUMN=NAME`."""
    display_names = {}
    for text in texts:
        column, _, display_name = text.partition("=")
        if column and not display_name:
            raise SkewlightError(f"--display-name {column}: write COLUMN=NAME.")
        display_names[column.strip()] = display_name.strip()
    return display_names


def _field_time(seconds: float) -> str:
    """Format a time for a datetime-local input: in UTC without a zone, to the millisecond."""
    return format_time(seconds).removesuffix("Z")[: len("2013-02-08T14:05:00.000")]


class Site:
    """A route gets its user's view of the site through a `CurrentSite` parameter.

    For anyone but an admin, the view's models and its workers' answers lack all that is protected.
    A route passes any other record or alert through `hide` or `hide_in_alert`.
    """

    def __init__(
        self,
        database: Database,
        keys: Keys,
        access_control: AccessControl,
        display_names: dict[str, str],
    ):
        self.database = database
        self.keys = keys
        self.access_control = access_control
        self.display_names = display_names
        #: All views share this dictionary.
        self._models_by_id: dict[int, KnownModel] = {}
        self._is_admin = False
        self._protections: dict[str | None, Protection] = {}
        self._question_slots = threading.Semaphore(_MAX_OPEN_QUESTIONS)
        self.templates = environment("skewlight.web", "skewlight.quality")
        self.templates.filters |= {
            "ago": partial(ago, clock=database.clock),
            "class_name": wording.class_name,
            "display": self.display_name,
            "field_time": _field_time,
            "in_words": entries.in_words,
        }
        self.templates.globals["reasons_basis"] = wording.reasons_basis
        self.templates.globals["session_cookie"] = access_control.cookie_name

    def display_name(self, column: str) -> str:
        return self.display_names.get(column, column)

    def for_user(self, user: User | None) -> "Site":
        """Return a view for one request."""
        view = copy.copy(self)
        view._is_admin = user is not None and user.may("admin")
        view._protections = {}
        return view

    def known_models(self, transaction: Transaction) -> dict[int, KnownModel]:
        """Return every model version in the database, by its id."""
        models = self._whole_models(transaction)
        if self._is_admin or not Protection.of(models.values(), None):
            return models
        names = {model.name for model in models.values()}
        protections = {name: Protection.of(models.values(), name) for name in names}
        return {model.id: protections[model.name].hide_in_model(model) for model in models.values()}

    def _whole_models(self, transaction: Transaction) -> dict[int, KnownModel]:
        # Versions are never changed or removed, so the cache is valid while their count is equal.
        if model_versions.count(transaction) != len(self._models_by_id):
            self._models_by_id.update(export.known_models(transaction))
        return dict(sorted(self._models_by_id.copy().items()))

    def protection(self, model_name: str | None) -> Protection:
        """What this user may not see of a model. Without a name, it is that of all models."""
        if self._is_admin:
            return Protection()
        if model_name not in self._protections:
            with self.database.read() as transaction:
                models = self._whole_models(transaction).values()
            self._protections[model_name] = Protection.of(models, model_name)
        return self._protections[model_name]

    def hide(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Return a record, or any answer that names its `model`, as this user may see it."""
        return dict(self.protection(answer["model"]).hide(answer))

    def hide_in_alert(self, alert: dict[str, Any]) -> dict[str, Any]:
        return self.protection(alert["model"]).hide_in_alert(alert)

    def refuse_protected(self, model_name: str | None, *columns: str | None) -> None:
        """Answer 403 if this user may not search, sort or filter by any of these columns."""
        protected_questions.refuse_protected(self.protection(model_name), *columns)

    def find_model(self, name: str | None, version: str | None = None) -> KnownModel:
        """Return a model version, or answer 404. The default is the first model's live version."""
        with self.database.read() as transaction:
            model_id = model_versions.best_match(transaction, name, version)
            if model_id is None:
                raise HTTPException(404, "The database has no such model or version.")
            return self.known_models(transaction)[model_id]

    def ask_worker(self, model: KnownModel, kind: str, body: dict[str, Any]) -> Any:
        """Pass a question to a worker through the database, and wait for the answer.

        The web role loads no models, so everything that needs the model is done by a worker.
        """
        if protection := self.protection(model.name):
            body = protected_questions.guarded(protection, self._models_by_id[model.id], kind, body)
        if not self._question_slots.acquire(blocking=False):
            raise Unavailable(f"{_MAX_OPEN_QUESTIONS} questions are already waiting for workers.")
        try:
            return protection.hide(questions.ask(self.database, model.id, kind, body))
        except UnicodeEncodeError:
            raise SkewlightError("A text holds half of a UTF-16 surrogate pair.") from None
        finally:
            self._question_slots.release()

    def render(
        self, request: Request, template: str, status: int = 200, **variables: Any
    ) -> HTMLResponse:
        """Render a template. Besides `variables`, it can use `request` and `user`."""
        # The user is not set if the request was refused.
        user = getattr(request.state, "user", None)
        text = self.templates.get_template(template).render(request=request, user=user, **variables)
        return HTMLResponse(text, status)


async def _current_site(request: Request) -> Site:
    return request.app.state.site.for_user(getattr(request.state, "user", None))


CurrentSite = Annotated[Site, Depends(_current_site)]
