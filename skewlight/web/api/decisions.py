"""The API for any decision: finding it in the ledger, and having it explained."""

import threading
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from skewlight.analysis.reasons.giving import ReasonsRequest
from skewlight.analysis.requested import decisions
from skewlight.audit.accounts import User
from skewlight.audit.export import KnownModel
from skewlight.audit.prediction_search import (
    Matches,
    PredictionQuery,
    search,
)
from skewlight.schema.failures import Unavailable
from skewlight.web.access import Reviewer, Viewer
from skewlight.web.api import inputs, outputs
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["decisions"])

#: A search by context reads a whole column of the ledger, so only a few may run at once.
_MOST_CONTEXT_SEARCHES = 2
_context_searches = threading.Semaphore(_MOST_CONTEXT_SEARCHES)


class DecisionSearch(inputs.Period):
    """Give `id`, or else `field` and `value`."""

    id: inputs.Text | None = None
    field: inputs.Text | None = Field(None, description="A context field, such as customer.")
    value: inputs.Text | None = None
    model: inputs.Text | None = None
    version: inputs.Text | None = None
    index: int | None = Field(None, ge=0, description="One of a request's several predictions.")
    time: inputs.Time | None = Field(None, description="The exact time, if the id was used again.")

    @property
    def query(self) -> PredictionQuery:
        return PredictionQuery(**self.model_dump())


class Prediction(outputs.Answer):
    """A prediction as it was served."""

    model: str
    version: str
    id: str
    index: int
    time: str
    prediction: Any
    decision: Any
    context: Any
    record: int | None = Field(description="The number of its explained record, if it has one.")


class Predictions(outputs.Answer):
    """The oldest first."""

    predictions: list[Prediction]


class Decision(outputs.Explanation):
    """A record as an export has it, with the main reasons for its decision."""

    record: int
    reasons: list[outputs.Reason]
    override: outputs.Override | None
    seal: outputs.SealState


class Decisions(outputs.Answer):
    """The oldest first. Each prediction that could not be explained has its `problem`."""

    decisions: list[Decision]
    unexplained: list[Prediction]


@router.get("/decisions", response_model=Predictions)
def find(
    site: CurrentSite, user: Viewer, query: Annotated[DecisionSearch, Query()]
) -> dict[str, Any]:
    """Find predictions, sampled or not. This stores nothing. `field` needs a reviewer."""
    return {"predictions": list(map(site.hide, decisions.listed(_search(site, user, query.query))))}


@router.post("/decisions", response_model=Decisions)
def explain(site: CurrentSite, user: Reviewer, body: DecisionSearch) -> dict[str, Any]:
    """Explain predictions with the bundles that served them, and seal each as a record.

    A prediction that has a record gets no second one. If none can be explained, this is an error.
    """
    query = body.query
    errors = []

    def ask_worker(model: KnownModel, kind: str, question: dict[str, Any]) -> Any:
        try:
            return site.ask_worker(model, kind, question)
        except Exception as error:
            errors.append(error)
            raise

    matches = _search(site, user, query)
    request = ReasonsRequest(user.name, display_names=site.display_names)
    result = decisions.explained(site.database, site.keys, matches, ask_worker, request)
    if errors and not result.explained:
        raise errors[0]
    return {
        "decisions": list(map(site.hide, result.explained)),
        "unexplained": list(map(site.hide, result.unexplained)),
    }


def _search(site: Site, user: User, query: PredictionQuery) -> Matches:
    if query.id is not None:
        return search(site.database, query)
    if not user.may("reviewer"):
        raise HTTPException(403, "A search by a context field needs the role reviewer.")
    site.refuse_protected(query.model, query.field)
    if not _context_searches.acquire(blocking=False):
        raise Unavailable(f"{_MOST_CONTEXT_SEARCHES} searches by context are running. Try again.")
    try:
        return search(site.database, query)
    finally:
        _context_searches.release()
