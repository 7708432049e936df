"""Installing the dashboards in a running Grafana. Doing it again updates them."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from skewlight.dashboards.export import FOLDER_TITLE, FOLDER_UID, build_dashboards
from skewlight.models.base import require
from skewlight.schema.base import SkewlightError
from skewlight.schema.urls import checked_url

_TIMEOUT = 20
_ADVICE = {
    401: " Give a service account's token as --token.",
    403: " The account needs the role Editor.",
    404: " Is this Grafana's root URL?",
}


def push(url: str, token: str | None, review_url: str) -> Iterator[str]:
    """Yields each dashboard's address. Messages never repeat the URL's password."""
    library = require("grafana_client", "grafana")
    parts, boards = urlsplit(checked_url(url, "Grafana's address")), build_dashboards(review_url)
    root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}/"
    password = parts.username and (unquote(parts.username), unquote(parts.password or ""))
    grafana = library.GrafanaApi.from_url(root, token or password or None, _TIMEOUT)
    try:
        # Asking for a folder that is not there can answer 403, as if rights were missing.
        try:
            grafana.folder.get_folder(FOLDER_UID)
        except library.client.GrafanaClientError as error:
            if error.status_code not in (403, 404):
                raise
            grafana.folder.create_folder(FOLDER_TITLE, FOLDER_UID)
        for board in boards.values():
            body = {"dashboard": board, "folderUid": FOLDER_UID, "overwrite": True}
            saved = grafana.dashboard.update_dashboard(body | {"message": "Pushed by Skewlight"})
            if not (isinstance(saved, dict) and saved.get("status") == "success"):
                raise SkewlightError(f"{root} does not answer as Grafana does.")
            yield urljoin(root, saved["url"])
    except library.client.GrafanaException as error:
        raise SkewlightError(_refusal(root, error)) from None
    except (OSError, ValueError) as error:
        raise SkewlightError(f"Cannot reach Grafana at {root}: {type(error).__name__}.") from None


def _refusal(root: str, error: Any) -> str:
    if not error.status_code:
        return f"Grafana at {root} did not answer within {_TIMEOUT} seconds."
    said = error.response.get("message") if isinstance(error.response, dict) else None
    reason = f" ({said})" if said else ""
    return f"Grafana answered {error.status_code}{reason}.{_ADVICE.get(error.status_code, '')}"
