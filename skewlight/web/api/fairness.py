"""The API for fairness. It shows the values of protected columns, so it is for admins."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from skewlight.quality.fairness.reading import FairnessQuestion, read_fairness
from skewlight.web.access import Admin
from skewlight.web.api import inputs, outputs
from skewlight.web.site import CurrentSite

router = APIRouter(prefix="/api", tags=["quality"])


class FairnessQuery(inputs.Period):
    """The options of `skewlight fairness`."""

    model: inputs.Text | None = None
    version: inputs.Text | None = None
    decision: inputs.Text | None = Field(None, description="The class whose rate is compared.")


class Group(outputs.Answer):
    """The figures of one group of a protected column, or of two columns together."""

    model: str
    version: str
    column: str
    group: str
    events: int
    decision_rate: float | None
    ratio: float | None = Field(description="Its decision rate over the highest group's.")
    intervals: dict[str, list[float]] = Field(description="The ends of each figure's 90% interval.")
    gap_by_feature: dict[str, float] = Field(
        description="The group's mean attributions, less those of everyone else."
    )


@router.get("/fairness", response_model=list[Group])
def fairness(
    site: CurrentSite, _: Admin, query: Annotated[FairnessQuery, Query()]
) -> list[dict[str, Any]]:
    """List a line for each version and group, as `skewlight fairness` does."""
    return read_fairness(site.database, FairnessQuestion(**query.model_dump()))
