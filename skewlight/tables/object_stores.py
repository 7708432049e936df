"""Opening an object store, such as S3, by its URL."""

import os
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlsplit

from skewlight.schema.errors import SkewlightError, quoted

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

SCHEMES = ("s3", "gs")
_S3_SETTINGS = ("endpoint_override", "region", "scheme")
_CONNECT_SECONDS = 5
_SILENT_SECONDS = 30


def is_object_url(address: str) -> bool:
    return address.startswith(tuple(f"{scheme}://" for scheme in SCHEMES))


def open_object_store(url: str) -> tuple["FileSystem", str]:
    """Return the store, and the path in it. The credentials come from the environment.

    An S3 server other than Amazon's is named by AWS_ENDPOINT_URL, or by `?endpoint_override=URL`.
    """
    from pyarrow import fs

    address, _, query = url.partition("?")
    scheme, _, path = address.partition("://")
    if "@" in urlsplit(url).netloc:
        raise SkewlightError(
            "An object store's URL must not hold credentials, because Skewlight stores the URL. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if scheme != "s3":
        return fs.FileSystem.from_uri(url)[0], path.rstrip("/")
    settings = dict(parse_qsl(query))
    if unknown := set(settings) - set(_S3_SETTINGS):
        raise SkewlightError(f"An S3 URL takes {quoted(_S3_SETTINGS)}, and not {quoted(unknown)}.")
    from_environment = {
        "endpoint_override": os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL"),
        "region": os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION"),
    }
    store = fs.S3FileSystem(
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENT_SECONDS,
        **(from_environment | settings),
    )
    return store, path.rstrip("/")
