"""Prepares the images and texts of an explanation for a page, and serves a record's image."""

import base64
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from fastapi import APIRouter, HTTPException, Response

from skewlight.schema.media import ImageInput
from skewlight.schema.pictures import Picture, data_url, digests_in
from skewlight.store import images
from skewlight.web.api import inputs, records
from skewlight.web.site import CurrentSite, Site

router = APIRouter(prefix="/api", tags=["records"])

#: `static/media.css` has a class for each shade from 0, for no attribution, up to this one.
_DARKEST_SHADE = 10
#: This many tokens are listed under the text with their attributions.
_LEADING_TOKEN_COUNT = 5


@dataclass(frozen=True)
class ImageOverlay:
    """An image feature and its attribution map. `static/media.js` draws the map over the image."""

    name: str
    image: ImageInput
    #: The image as the model saw it. It is None if the stored image is missing or was changed.
    data_url: str | None
    #: Each pixel's attribution, row by row, as little-endian 32-bit floats.
    attributions_base64: str


@dataclass(frozen=True)
class HighlightedText:
    """A text feature whose tokens are shaded by their attributions."""

    name: str
    #: Each token has the keys `token`, `attribution`, `unknown` and `shade`.
    tokens: list[dict[str, Any]]
    largest_absolute_attribution: float

    @property
    def leading_tokens(self) -> list[dict[str, Any]]:
        ranked = sorted(self.tokens, key=lambda token: -abs(token["attribution"]))
        return [token for token in ranked[:_LEADING_TOKEN_COUNT] if token["attribution"]]


@dataclass(frozen=True)
class MediaPanels:
    """What `record_media.html` shows. Both lists are empty for a tabular model."""

    overlays: list[ImageOverlay]
    texts: list[HighlightedText]


def media_panels(
    site: Site, explanation: dict[str, Any], description: dict[str, Any]
) -> MediaPanels:
    overlays = [
        _image_overlay(site, explanation, name, msgspec.convert(feature["image"], ImageInput))
        for name, feature in description["features"].items()
        if feature["kind"] == "image"
    ]
    tokens_by_feature = explanation.get("tokens") or {}
    texts = [_highlighted_text(name, tokens) for name, tokens in tokens_by_feature.items()]
    return MediaPanels(overlays, texts)


def _image_overlay(
    site: Site, explanation: dict[str, Any], name: str, image: ImageInput
) -> ImageOverlay:
    # A what-if explanation carries its image. A record has only the digest of a stored image.
    url = explanation.get("pictures", {}).get(name)
    digest = next(iter(digests_in([explanation["features"][name]])), None)
    if url is None and digest:
        with site.database.read() as transaction:
            content = images.intact(transaction, [digest]).get(digest)
        url = data_url(Picture(content), image) if content else None
    attributions = np.array(explanation["attributions"][name], "<f4")
    return ImageOverlay(name, image, url, base64.b64encode(attributions.tobytes()).decode())


def _highlighted_text(name: str, tokens: list[dict[str, Any]]) -> HighlightedText:
    largest = max((abs(token["attribution"]) for token in tokens), default=0)
    shaded_tokens = [
        token | {"shade": round(_DARKEST_SHADE * abs(token["attribution"]) / (largest or 1))}
        for token in tokens
    ]
    return HighlightedText(name, shaded_tokens, largest)


@router.get("/records/{number}/image", response_class=Response)
def image(site: CurrentSite, number: inputs.PathNumber, feature: inputs.Text) -> Response:
    """Download a record's image as it arrived: a file's bytes, or an array in NumPy's format."""
    with site.database.read() as transaction:
        event = msgspec.json.decode(records.read_record(site, transaction, number).record.event)
        content_by_digest = images.intact(transaction, digests_in([event["features"].get(feature)]))
    if not content_by_digest:
        raise HTTPException(404, "The record has no intact image under that feature.")
    ((digest, content),) = content_by_digest.items()
    # A client sent these bytes and they could be anything, so the browser must not display them.
    headers = {"Content-Disposition": f'attachment; filename="{digest}{Picture(content).suffix}"'}
    return Response(content, media_type="application/octet-stream", headers=headers)
