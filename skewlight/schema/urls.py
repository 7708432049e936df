"""Checking the URLs that an operator gives in options and settings."""

from urllib.parse import urlsplit

from skewlight.schema.errors import SkewlightError


def checked_url(url: str, setting_name: str) -> str:
    """The URL without a trailing slash. Raises SkewlightError unless it is an http(s) URL.

    The message names the setting and not the URL, since a URL may hold a secret.
    """
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise SkewlightError(f"{setting_name} takes an http or https URL.")
    return url.rstrip("/")
