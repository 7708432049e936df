"""What a model's owner should look at before trusting it: likely leaks, and dead weight."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from skewlight.analysis.mixing import Mixer
from skewlight.analysis.space import Space, draw, space_of
from skewlight.analysis.wording import warning_lines
from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL, RARE
from skewlight.registration.probing import with_column
from skewlight.schema.base import Array, quoted
from skewlight.schema.features import Feature
from skewlight.stats.bins import UNSEEN, shares
from skewlight.tables.columns import to_rows

#: A feature dominates with this share of the output's variance, and this many times the next's.
_DOMINANT_SHARE, _DOMINANT_LEAD = 0.5, 3
#: An effect below this many standard deviations of the output is none.
_NO_EFFECT = 0.02
_FEWEST_ROWS = 100
_MOST_CATEGORIES, _FEWEST_IDLE, _CATEGORY_EVALUATIONS = 2_048, 3, 1 << 16
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|no|nr|number|index)$)|[a-z]I[Dd]$")


@dataclass(frozen=True)
class ModelWarning:
    kind: Literal["dominant", "identifier", "droppable-feature", "droppable-categories"]
    feature: str
    message: str
    categories: tuple[str, ...] = ()


def find_warnings(bundle: Bundle, rows: Any) -> list[ModelWarning]:
    """Judged on the training data. `rows`, in their own order, only serve to spot identifiers.

    The checks are for models of tables, so any other model gets no warning.
    """
    if bundle.schema.media:
        return []
    space, values = space_of(bundle), to_rows(rows, bundle.schema.features).values
    identifiers = [
        ModelWarning(
            "identifier",
            feature.name,
            f"{feature.name} looks like an identifier: {why}. A model can memorise such a column, "
            "or read the label from its order, and neither helps on new rows.",
        )
        for j, feature in enumerate(bundle.schema.features)
        if (why := _why_identifier(bundle, j, values[:, j]))
    ]
    dominant = _dominant(bundle)
    spread = _spread_without(bundle, [own.feature for own in dominant])
    idle = _idle_features(bundle, space, spread)
    named = {warning.feature for warning in identifiers + idle}
    categories = [
        warning
        for j, feature in enumerate(bundle.schema.features)
        if feature.categorical and feature.name not in named
        for warning in _idle_categories(bundle, space, j, spread)
    ]
    return [*dominant, *identifiers, *idle, *categories]


def in_words(warnings: list[ModelWarning]) -> list[str]:
    return warning_lines([vars(own) for own in warnings])


def _dominant(bundle: Bundle) -> list[ModelWarning]:
    """By variance, not influence: a leak of a rare label moves few rows, but moves them far."""
    sample, players = bundle.reference.sample, bundle.schema.players
    centred = sample.attributions - np.average(sample.attributions, 0, sample.weights)
    parts = np.einsum("r,rpo,ro->po", sample.weights, centred, centred.sum(axis=1))
    if len(players) < 3 or not parts.any():
        return []
    share = parts.sum(axis=1) / parts.sum()
    second, first = np.argsort(share)[-2:]
    if share[first] < max(_DOMINANT_SHARE, _DOMINANT_LEAD * share[second]):
        return []
    message = (
        f"{players[first]} dominates: it accounts for {min(share[first], 1):.0%} of the variance "
        f"of the output, and the next feature for {max(share[second], 0):.0%}. Check that it is "
        "known when the prediction is made, and does not leak the label."
    )
    return [ModelWarning("dominant", players[first], message)]


def _spread_without(bundle: Bundle, players: list[str]) -> Array:
    """Of each watched output. Beside a leak, every honest feature would look idle."""
    sample, whole = bundle.reference.sample, bundle.reference.distributions.output_spread
    if not players:
        return whole
    rest = sample.attributions[:, ~np.isin(bundle.schema.players, players)].sum(axis=1)
    variance = np.average((rest - np.average(rest, 0, sample.weights)) ** 2, 0, sample.weights)
    return np.clip(np.sqrt(variance), whole * 1e-4, whole)


def _why_identifier(bundle: Bundle, column: int, values: Array) -> str:
    feature = bundle.schema.features[column]
    if feature.categorical:
        # The reference expects new categories as often as it saw one only once.
        once = shares(bundle.reference.distributions.counts[ALL, column])[UNSEEN]
        many = once > 0.5 and len(feature.categories) >= _FEWEST_ROWS // 2
        return f"{once:.0%} of the training rows have a value of their own" if many else ""
    values = values[~np.isnan(values)]
    if len(values) < _FEWEST_ROWS or (values % 1).any():
        return ""
    repeats = len(values) - len(np.unique(values))
    if repeats > len(values) / 100:
        return ""
    if abs(np.sign(np.diff(values)).mean()) > 0.98:
        return "it counts along with the rows"
    # Whole measurements this close together would coincide by chance.
    by_chance = len(values) ** 2 / 4 / np.ptp(np.quantile(values, [0.25, 0.75])) / 2
    unique = by_chance > 10 * (repeats + 1) or _ID_NAME.search(feature.name)
    return "every row has a whole number of its own" if unique else ""


def _idle_features(bundle: Bundle, space: Space, spread: Array) -> list[ModelWarning]:
    """Those that can take any other training value, in common and in rare rows, to no effect."""
    reference, found = bundle.reference, []
    backgrounds, distributions = reference.backgrounds, reference.distributions
    for variable in space.variables:
        effect = 0.0
        for column in variable.columns:
            mass = shares(distributions.counts[[ALL, RARE], column])
            squares = backgrounds.responses[column].astype(float) ** 2
            mean = np.einsum("sb,tv,bvo->sto", backgrounds.weights[[ALL, RARE]], mass, squares)
            effect += (mean / spread**2).max()
        if np.sqrt(effect) < _NO_EFFECT:
            message = (
                f"{variable.name} could be dropped: giving it another row's value moves the output "
                f"by {np.sqrt(effect):.2g} of a standard deviation."
            )
            found.append(ModelWarning("droppable-feature", variable.name, message))
    idle = {warning.feature for warning in found}
    for variable in space.variables:
        if len(variable.columns) > 1 and variable.name not in idle:
            largest = np.abs(backgrounds.responses[list(variable.columns)]).max(axis=(1, 2))
            unused = (largest < _NO_EFFECT * spread).all(axis=1)
            found += _categories_warning(variable.feature, np.flatnonzero(unused), "all zeros")
    return found


def _idle_categories(
    bundle: Bundle, space: Space, column: int, spread: Array
) -> list[ModelWarning]:
    """Those that the model treats as it treats a category that it has never seen."""
    feature = bundle.schema.features[column]
    count = len(feature.categories)
    if not _FEWEST_IDLE < count <= _MOST_CATEGORIES:
        return []
    size = min(256, _CATEGORY_EVALUATIONS // count)
    # Unweighted, so that the rare rows have their say.
    chosen = draw(np.ones(len(space.weights)), size, np.random.default_rng(0))
    lenders = with_column(space.population[np.zeros(count + 1, int)], column, np.arange(count + 1))
    scores = Mixer(bundle, space.population[chosen], lenders).scores(
        np.arange(size), ([column], size + np.arange(count + 1)[:, None])
    )
    effect = np.abs(scores[:-1] - scores[-1]).max(axis=(1, 2))
    idle = np.flatnonzero(effect < _NO_EFFECT * spread.min())
    if feature.takes_unseen:
        return _categories_warning(feature, idle, "an unseen category")
    foil = bundle.explainer.baselines.values[0, column]
    return _categories_warning(feature, idle[idle != foil], "the baseline's category")


def _categories_warning(feature: Feature, codes: Array, like: str) -> list[ModelWarning]:
    if len(codes) < _FEWEST_IDLE:
        return []
    names = tuple(feature.categories[code] for code in codes)
    message = (
        f"{len(names):,} categories of {feature.name} could be dropped or pooled, since the model "
        f"treats them as it does {like}: {quoted(names, 5)}."
    )
    return [ModelWarning("droppable-categories", feature.name, message, names)]
