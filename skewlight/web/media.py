"""What a page shows of an explanation's images and texts, and the way to a stored image."""

import base64
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from fastapi import APIRouter, HTTPException, Response

from skewlight.schema.media import ImageInput
from skewlight.schema.pictures import Picture, data_url, digests_in
from skewlight.store import images
from skewlight.web.api import records, shapes
from skewlight.web.site import Site, TheSite

router = APIRouter(prefix="/api", tags=["records"])

#: A token's shade is one of this many equal steps up to the largest attribution.
_SHADES = 10
_LEADING_TOKENS = 5


@dataclass(frozen=True)
class Overlay:
    name: str
    image: ImageInput
    #: What the model saw, as a data URL; None if the stored image is gone or was changed.
    picture: str | None
    #: The map's 32-bit floats, in base64.
    values: str
    digest: str | None


@dataclass(frozen=True)
class Highlights:
    name: str
    #: Each with its `token`, `attribution`, `unknown` and `shade`.
    tokens: list[dict[str, Any]]
    largest: float

    @property
    def leading(self) -> list[dict[str, Any]]:
        ranked = sorted(self.tokens, key=lambda own: -abs(own["attribution"]))
        return [own for own in ranked[:_LEADING_TOKENS] if own["attribution"]]


def panels(site: Site, explanation: dict[str, Any], about: dict[str, Any]) -> dict[str, Any]:
    maps = explanation["attributions"]
    overlays = [
        _overlay(site, explanation, name, msgspec.convert(own["image"], ImageInput), maps[name])
        for name, own in about["features"].items()
        if own["kind"] == "image"
    ]
    texts = [_highlights(*both) for both in (explanation.get("tokens") or {}).items()]
    return {"overlays": overlays, "texts": texts}


def _overlay(
    site: Site, explanation: dict[str, Any], name: str, image: ImageInput, map: Any
) -> Overlay:
    digest = next(iter(digests_in([explanation["features"][name]])), None)
    picture = explanation.get("pictures", {}).get(name)
    if picture is None and digest:
        with site.database.read() as connection:
            content = images.intact(connection, [digest]).get(digest)
        picture = data_url(Picture(content), image) if content else None
    values = base64.b64encode(np.array(map, "<f4").tobytes()).decode()
    return Overlay(name, image, picture, values, digest)


def _highlights(name: str, tokens: list[dict[str, Any]]) -> Highlights:
    largest = max((abs(own["attribution"]) for own in tokens), default=0)
    shaded = [
        own | {"shade": round(_SHADES * abs(own["attribution"]) / (largest or 1))} for own in tokens
    ]
    return Highlights(name, shaded, largest)


@router.get("/records/{number}/image", response_class=Response)
def image(site: TheSite, number: shapes.Number, feature: shapes.Text) -> Response:
    """A record's image as it arrived: a file's bytes, or an array in NumPy's format."""
    with site.database.read() as connection:
        event = msgspec.json.decode(records.read_one(site, connection, number).record.event)
        found = images.intact(connection, digests_in([event["features"].get(feature)]))
    if not found:
        raise HTTPException(404, "The record has no intact image under that feature.")
    ((digest, content),) = found.items()
    # Never shown in place: the bytes are whatever a client sent.
    headers = {"Content-Disposition": f'attachment; filename="{digest}{Picture(content).suffix}"'}
    return Response(content, media_type="application/octet-stream", headers=headers)
