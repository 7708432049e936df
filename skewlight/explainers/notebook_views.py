"""Explanations as a notebook wants them: as shap's own type, and as a small HTML table."""

from collections.abc import Iterable, Mapping, Sequence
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

#: A display shows this many rows, and this many attributions of each.
SHOWN_ROWS = 5
_SHOWN_ATTRIBUTIONS = 8
_LONGEST_VALUE_CHARACTERS = 60


def to_shap(
    names: Sequence[str],
    attributions: Array,
    baseline_output: Array,
    rows: Rows,
    details: Mapping[str, list[Detail]],
) -> Any:
    """The arguments are the fields of `Explanations`."""
    try:
        import shap
    except ImportError as error:
        raise SkewlightError("to_shap needs the package shap: pip install shap") from error
    if len(rows.features) == 1 and details:
        (by_row,) = details.values()
        return shap.Explanation(base_values=baseline_output, **_media_arrays(by_row, rows))
    return shap.Explanation(
        values=attributions.astype(float),
        base_values=baseline_output.astype(float),
        feature_names=list(names),
        **_table_arrays(names, rows),
    )


def _table_arrays(names: Sequence[str], rows: Rows) -> dict[str, Array]:
    """shap colours by the numbers in `data`, and writes the values in `display_data`."""
    numbers = np.full((len(rows), len(names)), np.nan)
    displayed = np.full(numbers.shape, "", object)
    for column, feature in enumerate(rows.features):
        if feature.name in names and not feature.is_media:
            player = names.index(feature.name)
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
    assert image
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


def to_html(
    explanations: Iterable[dict[str, Any]], labels: Iterable[Any], rows: Rows, hidden_rows: int
) -> str:
    """A table for each of a few explanations, and a note on the number of further ones."""
    panels = [
        (label, explanation, _bars(explanation, values))
        for label, explanation, values in zip(labels, explanations, rows.to_dicts(), strict=True)
    ]
    sizes = [abs(bar.attribution) for _, _, bars in panels for bar in bars]
    return _template().render(
        panels=panels,
        largest=max(sizes, default=0) or 1,
        hidden_rows=hidden_rows,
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
