"""Printing how a model reads its images and texts, and what it saw in one."""

from typing import TYPE_CHECKING, Any

from skewlight.cli.console import say, show_table

if TYPE_CHECKING:
    from skewlight.schema.features import Feature

_MOST_TOKENS = 10


def how_it_is_read(feature: "Feature") -> str:
    if image := feature.image:
        ranges = ", ".join(
            f"{black:.4g}..{white:.4g}"
            for black, white in zip(image.black, image.white, strict=True)
        )
        return (
            f"The model takes {feature.name} as {' x '.join(map(str, image.shape))} numbers, "
            f"{ranges} from black to white (--pixel-range), resized by {image.resize} (--resize)."
        )
    text = feature.text
    assert text
    unknown = ""
    if text.form == "ids":
        unknown = f", where {text.unknown} is unknown and {text.padding} padding"
    keys = f" Its key tokens: {', '.join(text.keys)}." if text.keys else ""
    form = text.form.replace("string", "a string")
    return f"The model takes {feature.name} as {form}{unknown}.{keys}"


def show_details(explanation: dict[str, Any]) -> None:
    """Print each image's attributions by region, and each text's strongest tokens."""
    import numpy as np

    from skewlight.schema.aspects import GRID_COLUMN_NAMES, GRID_ROW_NAMES, by_region

    for name, attribution in explanation["attributions"].items():
        if isinstance(attribution, list):
            say(f"By region of {name}; --json has every pixel:")
            regions = by_region(np.array(attribution))
            rows = [
                [row, *(f"{value:+.3g}" for value in sums)]
                for row, sums in zip(GRID_ROW_NAMES, regions, strict=True)
            ]
            show_table(["", *GRID_COLUMN_NAMES], rows, range(1, len(GRID_COLUMN_NAMES) + 1))
    for name, tokens in (explanation.get("tokens") or {}).items():
        ranked = sorted(tokens, key=lambda token: -abs(token["attribution"]))[:_MOST_TOKENS]
        words = []
        for token in ranked:
            remark = " (unknown)" if token["unknown"] else ""
            words.append(f"{token['token']}{remark} {token['attribution']:+.3g}")
        say(f"Tokens of {name}: {', '.join(words) or 'none'}.")
