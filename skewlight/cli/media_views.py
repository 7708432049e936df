"""Images and texts in a terminal."""

from typing import TYPE_CHECKING, Any

from skewlight.cli.console import say, show_table

if TYPE_CHECKING:
    from skewlight.schema.features import Feature

_MOST_TOKENS = 10


def how_it_is_read(feature: "Feature") -> str:
    if image := feature.image:
        ranges = ", ".join(
            f"{b:.4g}..{w:.4g}" for b, w in zip(image.black, image.white, strict=True)
        )
        return (
            f"The model takes {feature.name} as {' x '.join(map(str, image.shape))} numbers, "
            f"{ranges} from black to white (--pixel-range), resized by {image.resize} (--resize)."
        )
    text = feature.text
    assert text
    unknown = f", where {text.unknown} is unknown and {text.padding} padding" * (text.form == "ids")
    keys = f" Its key tokens: {', '.join(text.keys)}." * bool(text.keys)
    form = text.form.replace("string", "a string")
    return f"The model takes {feature.name} as {form}{unknown}.{keys}"


def show_details(explanation: dict[str, Any]) -> None:
    import numpy as np

    from skewlight.schema.aspects import COLUMNS, ROWS, by_region

    for name, own in explanation["attributions"].items():
        if isinstance(own, list):
            say(f"By region of {name}; --json has every pixel:")
            regions = by_region(np.array(own))
            rows = [
                [row, *(f"{value:+.3g}" for value in sums)]
                for row, sums in zip(ROWS, regions, strict=True)
            ]
            show_table(["", *COLUMNS], rows, range(1, len(COLUMNS) + 1))
    for name, tokens in (explanation.get("tokens") or {}).items():
        ranked = sorted(tokens, key=lambda own: -abs(own["attribution"]))[:_MOST_TOKENS]
        words = (
            f"{own['token']}{' (unknown)' * own['unknown']} {own['attribution']:+.3g}"
            for own in ranked
        )
        say(f"Tokens of {name}: {', '.join(words) or 'none'}.")
