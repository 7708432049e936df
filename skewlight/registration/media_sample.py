"""Sizing the reference of a model of images or texts, for which each explanation is costly.

Work is counted in a network's activations and never timed, so that the same inputs give the same
bundle on any machine.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.registration.sample_sizes import evenly_spaced
from skewlight.schema.aspects import MAX_KEY_TOKENS, TokenAttributions
from skewlight.schema.features import Feature, Schema
from skewlight.schema.kinds import media_kinds
from skewlight.schema.media import TextInput
from skewlight.schema.rows import Rows

#: The work that may be spent on scoring the table.
_SCORING_ACTIVATIONS = 4e10
#: The work that may be spent on explaining the reference sample.
_EXPLAINING_ACTIVATIONS = 1e10
#: The same for a model whose size is unknown.
_BLACK_BOX_EVALUATIONS = 1_000_000
#: Whatever the cost, fewer rows give too rough a reference, and more rows add little.
_FEWEST_SCORED_ROWS = 1_000
_MOST_SCORED_ROWS = 20_000
_FEWEST_EXPLAINED_ROWS = 48
_MOST_EXPLAINED_ROWS = 1_500
#: What explaining one row usually costs.
_USUAL_EVALUATIONS = 256
#: The budget of one row is never cut below this.
_FEWEST_EVALUATIONS = 16


def rows_to_score(explainer: Explainer) -> int:
    """How many training rows the reference is built from."""
    network = explainer.model.network
    affordable_rows = _SCORING_ACTIVATIONS / network.activations if network else _MOST_SCORED_ROWS
    return int(np.clip(affordable_rows, _FEWEST_SCORED_ROWS, _MOST_SCORED_ROWS))


def plan(explainer: Explainer, rows: Rows, config: ExplainConfig) -> tuple[int, ExplainConfig]:
    """How many rows to explain, and how. A very large network gets a smaller budget per row."""
    network = explainer.model.network
    evaluations = (
        _EXPLAINING_ACTIVATIONS / network.activations if network else _BLACK_BOX_EVALUATIONS
    )
    if network and evaluations < _FEWEST_EXPLAINED_ROWS * _USUAL_EVALUATIONS:
        affordable_budget = int(evaluations / _FEWEST_EXPLAINED_ROWS / len(explainer.baselines))
        budget = min(config.budget, max(affordable_budget, _FEWEST_EVALUATIONS))
        return _FEWEST_EXPLAINED_ROWS, replace(config, budget=budget)
    trial = explainer.explain(rows[evenly_spaced(len(rows), 4)], replace(config, watched=()))
    affordable_rows = evaluations / (trial.evaluations.mean() + 1)
    return int(np.clip(affordable_rows, _FEWEST_EXPLAINED_ROWS, _MOST_EXPLAINED_ROWS)), config


def with_key_tokens(explainer: Explainer, rows: Rows, config: ExplainConfig) -> tuple[Feature, ...]:
    """The features, each text with its most influential tokens, which the monitor follows."""
    texts = {column: feature.text for column, feature in enumerate(rows.features) if feature.text}
    if not texts:
        return rows.features
    count, config = plan(explainer, rows, config)
    details = explainer.explain(rows[evenly_spaced(len(rows), count // 3)], config).details
    features = list(rows.features)
    for column, text in texts.items():
        keys = _key_tokens(text, details[features[column].name])
        features[column] = replace(features[column], text=replace(text, keys=keys))
    return tuple(features)


def _key_tokens(text: TextInput, credits: Iterable[object]) -> tuple[str, ...]:
    """The known tokens whose attributions have the largest sum, of either sign."""
    totals: dict[str, float] = defaultdict(float)
    for credit in credits:
        assert isinstance(credit, TokenAttributions)
        tokens = zip(credit.tokens, credit.attributions, credit.unknown, strict=True)
        for token, attribution, is_unknown in tokens:
            # The consumer splits a string without the model, so it can count only whole words.
            if not is_unknown and (text.form != "string" or text.words(token) == [token]):
                totals[token] += attribution
    return tuple(sorted(totals, key=lambda token: -abs(totals[token]))[:MAX_KEY_TOKENS])


def budget_sensitive_aspects(schema: Schema) -> list[bool]:
    """A mask of the attribution summaries that a cut budget would bias.

    A smaller budget makes attributions noisier. The noise cancels in sums, which are in the
    output's unit, but it inflates every measure of size.
    """
    kinds = media_kinds(schema.features).values()
    return [aspect.unit != "output" for kind in kinds for aspect in kind.aspects()]
