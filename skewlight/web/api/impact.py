"""The API for the decisions that a break changed."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import pyarrow as pa
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from skewlight.analysis import decision_tables
from skewlight.analysis.impact.listing import log_impact_export, read_alert
from skewlight.analysis.paging import read_pages
from skewlight.audit.export_files import FORMATS
from skewlight.store.ledger import parts
from skewlight.web.access import Reviewer
from skewlight.web.api import inputs, monitoring
from skewlight.web.api.log import download_headers
from skewlight.web.protected_questions import hide_in_table
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["monitoring"])


class Corrections(inputs.Form):
    """The right values, in place of the diagnosed repair."""

    corrected: list[dict[str, Any]] = Field(
        min_length=1, description="Rows with `id` and the right values of some features."
    )


@router.post("/alerts/{id}/impact", response_class=StreamingResponse)
def impact(
    site: CurrentSite,
    user: Reviewer,
    id: inputs.PathNumber,
    format: Literal["jsonl", "csv", "parquet"] = "jsonl",
    body: Corrections | None = None,
) -> Response:
    """Download the decisions that would have been different without an alert's fault.

    A worker repairs the ledger's rows and scores them again. The download is logged as an export.
    """
    alert = monitoring.alert(site, id)
    if alert.get("protected"):
        raise HTTPException(403, "This list would show who has a protected value. Ask an admin.")
    read_alert(site.database, id)  # This raises if the alert is about no model.
    model = site.find_model(alert["model"], alert["version"])
    with site.database.read() as transaction:
        last_serial = parts.head(transaction, model.id, "predictions")
    question = {"alert": id, "last_serial": last_serial, "corrected": body and body.corrected}
    tables = read_pages(
        lambda cursor: site.ask_worker(model, "impact", question | {"cursor": cursor})
    )
    log_impact_export(site.database, user.name, id)
    return download_decisions(site, model.name, tables, f"skewlight-impact-{id}", format)


def download_decisions(
    site: Site, model_name: str, tables: Iterable[pa.Table], file_stem: str, file_format: str
) -> Response:
    """Stream a list of decisions, without the columns that this user may not see."""
    visible_tables = map(partial(hide_in_table, site.protection(model_name)), tables)
    chunks = decision_tables.write(visible_tables, file_format)
    headers = download_headers(f"{file_stem}.{file_format}")
    return StreamingResponse(chunks, 200, headers, FORMATS[file_format].media_type)
