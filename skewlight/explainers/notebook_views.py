"""Explanations as a notebook wants them: a data frame, shap's own type, and a small HTML table."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skewlight.drawing.formats import shown
from skewlight.explainers.details import Detail
from skewlight.schema.arrays import Array
from skewlight.schema.aspects import TokenAttributions
from skewlight.schema.errors import SkewlightError
from skewlight.schema.rows import Rows

if TYPE_CHECKING:
    import jinja2
    import pandas as pd

    from skewlight.explainers.explanations import Explanations

#: A display shows this many rows, and this many attributions of each.
_SHOWN_ROWS = 5
_SHOWN_ATTRIBUTIONS = 8
_LONGEST_VALUE_CHARACTERS = 60


def to_frame(explanations: "Explanations") -> "pd.DataFrame":
    import pandas as pd

    names = list(explanations.names)
    return pd.DataFrame(explanations.attributions, explanations.index, names, copy=True)


def to_shap(explanations: "Explanations") -> Any:
    try:
        import shap
    except ImportError as error:
        raise SkewlightError("to_shap needs the package shap: pip install shap") from error
    if len(explanations.rows.features) == 1 and explanations.details:
        (details,) = explanations.details.values()
        arrays = _media_arrays(details, explanations.rows)
        return shap.Explanation(base_values=explanations.baseline_output, **arrays)
    return shap.Explanation(
        values=explanations.attributions.astype(float),
        base_values=explanations.baseline_output.astype(float),
        feature_names=list(explanations.names),
        **_table_arrays(explanations),
    )


def _table_arrays(explanations: "Explanations") -> dict[str, Array]:
    """shap colours by the numbers in `data`, and writes the values in `display_data`."""
    rows = explanations.rows
    numbers = np.full(explanations.attributions.shape, np.nan)
    displayed = np.full(numbers.shape, "", object)
    for column, feature in enumerate(rows.features):
        if feature.name in explanations.names and not feature.is_media:
            player = explanations.names.index(feature.name)
            numbers[:, player] = rows.values[:, column]
            displayed[:, player] = rows.column(column)
            if feature.categorical:
                displayed[np.isnan(numbers[:, player]), player] = shown(None)
    return {"data": numbers, "display_data": displayed}


def _media_arrays(details: list[Detail], rows: Rows) -> dict[str, Any]:
    """The arrays that `shap.plots.text` and `shap.plots.image` take."""
    texts = [detail for detail in details if isinstance(detail, TokenAttributions)]
    if texts:
        values = np.empty(len(texts), object)
        values[:] = [text.attributions.astype(float) for text in texts]
        tokens = tuple(np.array([f"{token} " for token in text.tokens]) for text in texts)
        return {"values": values, "data": tokens, "feature_names": list(map(list, tokens))}
    image = rows.features[0].image
    pixels = np.stack([picture.pixels(image) for picture in rows.items(0)])
    # A map has one attribution for all channels of a pixel, and shap adds the channels up.
    channels = pixels.shape[-1]
    maps = np.repeat(np.array(details)[..., None] / channels, channels, axis=-1)
    return {"values": maps, "data": pixels}


class _Bar(NamedTuple):
    name: str
    value: str
    baseline: str
    attribution: float


def to_html(explanations: "Explanations") -> str:
    first_rows = explanations[:_SHOWN_ROWS]
    labels = range(len(first_rows)) if first_rows.index is None else first_rows.index
    panels = [
        (label, explanation, _bars(explanation, values))
        for label, explanation, values in zip(
            labels, first_rows, first_rows.rows.to_dicts(), strict=True
        )
    ]
    sizes = [abs(bar.attribution) for _, _, bars in panels for bar in bars]
    return _template().render(
        panels=panels,
        largest=max(sizes, default=0) or 1,
        hidden_rows=len(explanations) - len(first_rows),
    )


@cache
def _template() -> "jinja2.Template":
    from skewlight.drawing.environment import environment

    return environment("skewlight.explainers").get_template("explanations.html")


def _bars(explanation: dict[str, Any], values: dict[str, Any]) -> list[_Bar]:
    """The largest attributions, and one bar for the sum of the others."""
    attributions = explanation.get("totals") or explanation["attributions"]
    baseline = explanation["baseline"]
    ranked = sorted(attributions, key=lambda name: -abs(attributions[name]))
    bars = [
        _Bar(
            name,
            _cell(values, name),
            _cell(baseline, name) if isinstance(baseline, dict) else "several",
            attributions[name],
        )
        for name in ranked[:_SHOWN_ATTRIBUTIONS]
    ]
    if others := ranked[_SHOWN_ATTRIBUTIONS:]:
        bars.append(_Bar(f"{len(others):,} more", "", "", sum(map(attributions.get, others))))
    return bars


def _cell(row: dict[str, Any], name: str) -> str:
    """A group of features has no value of its own."""
    return shown(row[name])[:_LONGEST_VALUE_CHARACTERS] if name in row else ""
