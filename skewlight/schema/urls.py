"""Addresses that an operator gives."""

from urllib.parse import urlsplit

from skewlight.schema.base import SkewlightError


def checked_url(url: str, what: str) -> str:
    """Without a slash at its end. The message does not repeat it, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        fine = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        fine = False
    if not fine:
        raise SkewlightError(f"{what} takes an http or https URL.")
    return url.rstrip("/")
