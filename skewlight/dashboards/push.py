"""Installs the dashboards in a running Grafana, or updates them if they are already there."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from skewlight.dashboards.export import FOLDER_TITLE, FOLDER_UID, build_dashboards
from skewlight.models.base import require
from skewlight.schema.errors import SkewlightError
from skewlight.schema.urls import checked_url

_TIMEOUT_SECONDS = 20
_ADVICE_BY_STATUS = {
    401: " Give a service account's token as --token.",
    403: " The account needs the role Editor.",
    404: " Is this Grafana's root URL?",
}


def push(url: str, token: str | None, review_url: str) -> Iterator[str]:
    """Save each dashboard in the Grafana at `url`, and yield the dashboard's address.

    Without a `token`, a user name and password in `url` are used. No error message repeats them.
    """
    library = require("grafana_client", "grafana")
    root, basic_auth = _split_credentials(checked_url(url, "Grafana's address"))
    dashboards = build_dashboards(review_url)
    grafana = library.GrafanaApi.from_url(root, token or basic_auth, _TIMEOUT_SECONDS)
    try:
        try:
            grafana.folder.get_folder(FOLDER_UID)
        except library.client.GrafanaClientError as error:
            # Grafana may answer 403 instead of 404 for a folder that does not exist.
            if error.status_code not in (403, 404):
                raise
            grafana.folder.create_folder(FOLDER_TITLE, FOLDER_UID)
        for dashboard in dashboards.values():
            body = {
                "dashboard": dashboard,
                "folderUid": FOLDER_UID,
                "overwrite": True,
                "message": "Pushed by Skewlight",
            }
            saved = grafana.dashboard.update_dashboard(body)
            if not (isinstance(saved, dict) and saved.get("status") == "success"):
                raise SkewlightError(f"{root} does not answer as Grafana does.")
            yield urljoin(root, saved["url"])
    except library.client.GrafanaException as error:
        raise SkewlightError(_describe_error(root, error)) from None
    except (OSError, ValueError) as error:
        raise SkewlightError(f"Cannot reach Grafana at {root}: {type(error).__name__}.") from None


def _split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """Return the URL without credentials, and its user name and password if it has any."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    root = f"{parts.scheme}://{host}{parts.path.rstrip('/')}/"
    if not parts.username:
        return root, None
    return root, (unquote(parts.username), unquote(parts.password or ""))


def _describe_error(root: str, error: Any) -> str:
    """Turn a `GrafanaException` into a message that says what to do."""
    if not error.status_code:
        return f"Grafana at {root} did not answer within {_TIMEOUT_SECONDS} seconds."
    message = error.response.get("message") if isinstance(error.response, dict) else None
    reason = f" ({message})" if message else ""
    advice = _ADVICE_BY_STATUS.get(error.status_code, "")
    return f"Grafana answered {error.status_code}{reason}.{advice}"
