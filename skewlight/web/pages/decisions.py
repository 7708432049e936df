"""The page behind the search box: the predictions with an id, or with a value in their context."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from skewlight.analysis.wording import class_name
from skewlight.audit.accounts import User
from skewlight.audit.prediction_search import NoSuchPrediction
from skewlight.schema.errors import SkewlightError
from skewlight.web import explanation_view
from skewlight.web.access import Viewer
from skewlight.web.api import decisions, inputs
from skewlight.web.site import CurrentSite, Site

router = APIRouter(include_in_schema=False)


class SearchBox(inputs.Period):
    #: An id, or FIELD=VALUE.
    q: inputs.Text | None = None


@router.get("/decisions")
def decisions_page(
    site: CurrentSite, request: Request, user: Viewer, query: Annotated[SearchBox, Query()]
) -> Response:
    predictions = []
    problem = None
    try:
        predictions = _find(site, user, query) if query.q else []
    except SkewlightError as error:
        problem = str(error)
    if [prediction["id"] for prediction in predictions] == [query.q] and predictions[0]["record"]:
        return RedirectResponse(f"/records/{predictions[0]['record']}", 303)
    rows = [_row(site, prediction) for prediction in reversed(predictions)]
    return site.render(request, "decisions.html", query=query, rows=rows, problem=problem)


def _find(site: Site, user: User, query: SearchBox) -> list[dict[str, Any]]:
    """An id may hold spaces or an equals sign, so the text is first tried as it is."""

    def find(**conditions: str) -> list[dict[str, Any]]:
        search = decisions.DecisionSearch.model_construct(
            since=query.since,
            until=query.until,
            **conditions,  # type: ignore[arg-type]
        )
        return decisions.find(site, user, search)["predictions"]

    text = str(query.q)
    field, _, value = (piece.strip() for piece in text.partition("="))
    if not (field and value.strip("=")) and text == text.strip():
        return find(id=text)
    with suppress(NoSuchPrediction):
        return find(id=text)
    return find(field=field, value=value) if field and value.strip("=") else find(id=text.strip())


def _row(site: Site, prediction: dict[str, Any]) -> dict[str, Any]:
    description = site.find_model(prediction["model"], prediction["version"]).description
    served = prediction | {"class": prediction["decision"]}
    return prediction | {
        "prediction_text": explanation_view.prediction_text(served, description),
        "decision_name": class_name(prediction["decision"], description),
    }
