"""The page that compares a challenger with the champion."""

from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response

from skewlight.analysis.challenger.wording import scope
from skewlight.quality.presentation import METRIC_TITLES
from skewlight.schema.errors import SkewlightError
from skewlight.schema.failures import Unavailable
from skewlight.web.access import Reviewer
from skewlight.web.api import challenger, inputs
from skewlight.web.site import CurrentSite

router = APIRouter(include_in_schema=False)


class PageQuery(inputs.Period):
    model: inputs.Text | None = None
    challenger: inputs.Text | None = None
    champion: inputs.Text | None = None


@router.get("/quality/compare")
def compare_page(
    site: CurrentSite, request: Request, user: Reviewer, query: Annotated[PageQuery, Query()]
) -> Response:
    model = site.find_model(query.model)
    with site.database.read() as transaction:
        models = site.known_models(transaction).values()
    variables: dict[str, Any] = {
        "model": model,
        "versions": [known.version for known in models if known.name == model.name][::-1],
        "query": query,
        "titles": METRIC_TITLES,
        "result": None,
        "problem": None,
    }
    if query.challenger:
        choices = dict(query) | {"model": model.name, "champion": query.champion or None}
        versions = challenger.Versions.model_construct(None, **choices)
        try:
            result = challenger.compare(site, user, versions)
        except (SkewlightError, Unavailable) as error:
            variables["problem"] = str(error)
        else:
            choices |= {"champion": result["champion"], "basis": result["basis"]}
            chosen = {name: value for name, value in choices.items() if value is not None}
            variables |= {
                "result": result,
                "scope": scope(result),
                "swaps_query": urlencode(chosen),
            }
    return site.render(request, "challenger.html", **variables)
