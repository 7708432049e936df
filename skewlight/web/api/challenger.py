"""The API for comparing a challenger with the champion."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from skewlight.analysis.challenger.judging import log_swaps_export
from skewlight.analysis.paging import read_pages
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, outputs
from skewlight.web.api.impact import download_decisions
from skewlight.web.site import CurrentSite

router = APIRouter(prefix="/api", tags=["quality"])


class Versions(inputs.Period):
    """Two versions of a model, and a period."""

    model: inputs.Text | None = None
    challenger: inputs.Text
    champion: inputs.Text | None = Field(None, description="By default the live version.")
    basis: Literal["shadow", "ledger"] | None = Field(
        None, description="The challenger's shadow traffic, or the champion's ledger scored anew."
    )

    def question(self) -> dict[str, Any]:
        return self.model_dump(include={"champion", "since", "until", "basis"})


class SwapsQuery(Versions):
    format: Literal["jsonl", "csv", "parquet"] = "jsonl"


class Comparison(outputs.Answer):
    summary: str
    basis: Literal["shadow", "ledger"]
    events: int
    labelled: int
    swapped: int
    metrics: list[dict[str, Any]]
    swaps: list[dict[str, Any]]
    notes: list[str]


@router.post("/comparisons", response_model=Comparison)
def compare(site: CurrentSite, _: Reviewer, query: Annotated[Versions, Query()]) -> Any:
    """Get the paired differences in quality between two versions, and their swapped decisions."""
    challenger = site.find_model(query.model, query.challenger)
    return site.ask_worker(challenger, "comparison", query.question())


@router.post("/comparisons/swaps", response_class=StreamingResponse)
def swaps(site: CurrentSite, user: Reviewer, query: Annotated[SwapsQuery, Query()]) -> Response:
    """Download each decision on which two versions differ. The download is logged as an export."""
    challenger = site.find_model(query.model, query.challenger)
    tables = read_pages(
        lambda cursor: site.ask_worker(challenger, "swaps", query.question() | {"cursor": cursor})
    )
    champion = query.champion or "champion"
    log_swaps_export(site.database, user.name, challenger.name, champion, challenger.version)
    return download_decisions(site, challenger.name, tables, "skewlight-swaps", query.format)
