"""Warnings that a model's owner should read before trusting it.

A feature may dominate the output, which suggests that it leaks the label. It may look like an
identifier. Or the model may ignore it, or some of its categories.
"""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from skewlight.analysis.inputs.mixing import RowMixer
from skewlight.analysis.inputs.sampling import shuffled_sample
from skewlight.analysis.inputs.space import space_of
from skewlight.analysis.inputs.variables import Variable
from skewlight.analysis.model.identifiers import identifier_evidence
from skewlight.analysis.wording import warning_lines
from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import ALL, RARE
from skewlight.registration.probing import with_column
from skewlight.schema.arrays import Array
from skewlight.schema.errors import quoted
from skewlight.schema.features import Feature
from skewlight.stats.bins import shares
from skewlight.tables.columns import to_rows

#: A feature dominates if it has at least this share of the output's variance,
_DOMINANT_VARIANCE_SHARE = 0.5
#: and at least this many times the share of the next feature.
_DOMINANT_RATIO = 3
#: An effect below this many standard deviations of the output counts as none.
_NEGLIGIBLE_EFFECT = 0.02
#: Fewer droppable categories than this are not worth a warning.
_MIN_DROPPABLE_CATEGORIES = 3
#: These three bound the model's work when the categories of one feature are tested.
_MAX_TESTED_CATEGORIES = 2_048
_MAX_ROWS_PER_CATEGORY = 256
_MAX_EVALUATIONS_PER_FEATURE = 1 << 16


@dataclass(frozen=True)
class ModelWarning:
    """One warning about one feature."""

    kind: Literal["dominant", "identifier", "droppable-feature", "droppable-categories"]
    feature: str
    message: str
    #: Set only for the kind "droppable-categories".
    categories: tuple[str, ...] = ()


def find_warnings(bundle: Bundle, rows: Any) -> list[ModelWarning]:
    """Check the model against the training data's reference.

    The table `rows` only serves to spot identifiers, so it must be in its original order. The
    checks are for models of tables, and any other model gets no warning.
    """
    if bundle.schema.media:
        return []
    identifiers = _identifier_warnings(bundle, to_rows(rows, bundle.schema.features).values)
    dominant = _dominance_warnings(bundle)
    # Compared with a leaking feature all others look small, so the leak's part is left out.
    spread = _output_spread_without(bundle, [warning.feature for warning in dominant])
    droppable = _droppable_variable_warnings(bundle, spread)
    already_named = {warning.feature for warning in identifiers + droppable}
    categories = []
    for column, feature in enumerate(bundle.schema.features):
        if feature.categorical and feature.name not in already_named:
            categories += _droppable_category_warnings(bundle, column, spread)
    return [*dominant, *identifiers, *droppable, *categories]


def in_words(warnings: list[ModelWarning]) -> list[str]:
    """The warnings as lines to print."""
    return warning_lines([asdict(warning) for warning in warnings])


def _identifier_warnings(bundle: Bundle, values: Array) -> list[ModelWarning]:
    warnings = []
    for column, feature in enumerate(bundle.schema.features):
        if evidence := identifier_evidence(bundle, column, values[:, column]):
            message = (
                f"{feature.name} looks like an identifier: {evidence}. A model can memorise such a "
                "column, or read the label from its order, and neither helps on new rows."
            )
            warnings.append(ModelWarning("identifier", feature.name, message))
    return warnings


def _dominance_warnings(bundle: Bundle) -> list[ModelWarning]:
    """A warning if one player accounts for most of the output's variance.

    Variance shows a leak better than influence does. The leak of a rare label moves few rows,
    but it moves them far.
    """
    sample = bundle.reference.sample
    players = bundle.schema.players
    centred = sample.attributions - np.average(sample.attributions, axis=0, weights=sample.weights)
    # Each player's covariance with each output. Over the players, these sum to the variance.
    covariances = np.einsum("r,rpo,ro->po", sample.weights, centred, centred.sum(axis=1))
    if len(players) < 3 or not covariances.any():
        return []
    variance_shares = covariances.sum(axis=1) / covariances.sum()
    runner_up, leader = np.argsort(variance_shares)[-2:]
    leading_share = variance_shares[leader]
    next_share = variance_shares[runner_up]
    if leading_share < max(_DOMINANT_VARIANCE_SHARE, _DOMINANT_RATIO * next_share):
        return []
    message = (
        f"{players[leader]} dominates: it accounts for {min(leading_share, 1):.0%} of the variance "
        f"of the output, and the next feature for {max(next_share, 0):.0%}. Check that it is "
        "known when the prediction is made, and does not leak the label."
    )
    return [ModelWarning("dominant", players[leader], message)]


def _output_spread_without(bundle: Bundle, players: list[str]) -> Array:
    """The standard deviation of each watched output, without these players' attributions."""
    full_spread = bundle.reference.distributions.output_spread
    if not players:
        return full_spread
    sample = bundle.reference.sample
    remainder = sample.attributions[:, ~np.isin(bundle.schema.players, players)].sum(axis=1)
    mean = np.average(remainder, axis=0, weights=sample.weights)
    variance = np.average((remainder - mean) ** 2, axis=0, weights=sample.weights)
    return np.clip(np.sqrt(variance), full_spread * 1e-4, full_spread)


def _droppable_variable_warnings(bundle: Bundle, spread: Array) -> list[ModelWarning]:
    """Warnings for variables that have no effect, and for the unused columns of one-hot blocks."""
    responses = bundle.reference.backgrounds.responses
    whole_variables = []
    one_hot_columns = []
    for variable in space_of(bundle).variables:
        effect = _replacement_effect(bundle, variable, spread)
        if effect < _NEGLIGIBLE_EFFECT:
            message = (
                f"{variable.name} could be dropped: giving it another row's value moves the output "
                f"by {effect:.2g} of a standard deviation."
            )
            whole_variables.append(ModelWarning("droppable-feature", variable.name, message))
        elif len(variable.columns) > 1:
            largest_changes = np.abs(responses[list(variable.columns)]).max(axis=(1, 2))
            unused = np.flatnonzero((largest_changes < _NEGLIGIBLE_EFFECT * spread).all(axis=1))
            one_hot_columns += _category_warnings(variable.feature, unused, "all zeros")
    return whole_variables + one_hot_columns


def _replacement_effect(bundle: Bundle, variable: Variable, spread: Array) -> float:
    """The root mean square change of the output, in units of `spread`, under another row's value.

    The changed row, and the row that gives the value, each come from all rows or from the rare
    rows. The largest of the four cases counts, so that a feature that matters only in rare rows is
    kept.
    """
    backgrounds = bundle.reference.backgrounds
    row_weights = backgrounds.weights[[ALL, RARE]]
    total = 0.0
    for column in variable.columns:
        donor_shares = shares(bundle.reference.distributions.counts[[ALL, RARE], column])
        squares = backgrounds.responses[column].astype(float) ** 2
        # s and t are the scopes, b the background rows, v the value bins, and o the outputs.
        mean_squares = np.einsum("sb,tv,bvo->sto", row_weights, donor_shares, squares)
        total += (mean_squares / spread**2).max()
    return float(np.sqrt(total))


def _droppable_category_warnings(bundle: Bundle, column: int, spread: Array) -> list[ModelWarning]:
    """A warning for the categories that the model treats like one that it has never seen."""
    feature = bundle.schema.features[column]
    category_count = len(feature.categories)
    # A warning is useful only if a category would be left after the drop.
    if not _MIN_DROPPABLE_CATEGORIES < category_count <= _MAX_TESTED_CATEGORIES:
        return []
    population = space_of(bundle).population
    row_count = min(_MAX_ROWS_PER_CATEGORY, _MAX_EVALUATIONS_PER_FEATURE // category_count)
    # The weights are ignored, so that the sample has many rare rows.
    tested = shuffled_sample(np.ones(len(population)), row_count, np.random.default_rng(0))
    # There is a donor row for each category. The code after the last is an unseen category.
    codes = np.arange(category_count + 1)
    donors = with_column(population[np.zeros(len(codes), int)], column, codes)
    mixer = RowMixer(bundle, population[tested], donors)
    scores = mixer.scores(np.arange(row_count), ([column], row_count + codes[:, None]))
    largest_changes = np.abs(scores[:-1] - scores[-1]).max(axis=(1, 2))
    droppable = np.flatnonzero(largest_changes < _NEGLIGIBLE_EFFECT * spread.min())
    if feature.takes_unseen:
        return _category_warnings(feature, droppable, "an unseen category")
    # This model cannot take an unseen category, so it was given the baseline's instead.
    baseline_code = bundle.explainer.baselines.values[0, column]
    droppable = droppable[droppable != baseline_code]
    return _category_warnings(feature, droppable, "the baseline's category")


def _category_warnings(feature: Feature, codes: Array, treated_as: str) -> list[ModelWarning]:
    """One warning that names these categories, or no warning if they are too few."""
    if len(codes) < _MIN_DROPPABLE_CATEGORIES:
        return []
    names = tuple(feature.categories[code] for code in codes)
    message = (
        f"{len(names):,} categories of {feature.name} could be dropped or pooled, since the model "
        f"treats them as it does {treated_as}: {quoted(names, 5)}."
    )
    return [ModelWarning("droppable-categories", feature.name, message, names)]
