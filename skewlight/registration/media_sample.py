"""How much of the reference can be explained when each explanation is costly."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.schema.aspects import KEY_TOKENS, Credit
from skewlight.schema.features import Feature, Schema
from skewlight.schema.kinds import media_kinds
from skewlight.schema.rows import Rows

#: Work is counted in activations, not timed, so that the same inputs give the same bundle.
_SCORING_WORK, _EXPLAINING_WORK = 4e10, 1e10
_BLACK_BOX_EVALUATIONS = 1_000_000
_FEWEST_SCORED, _MOST_SCORED = 1_000, 20_000
_FEWEST_EXPLAINED, _MOST_EXPLAINED = 48, 1_500
_USUAL_EVALUATIONS, _FEWEST_EVALUATIONS = 256, 16


def rows_to_score(explainer: Explainer) -> int:
    network = explainer.model.network
    affordable = _SCORING_WORK / network.activations if network else _MOST_SCORED
    return int(np.clip(affordable, _FEWEST_SCORED, _MOST_SCORED))


def plan(explainer: Explainer, rows: Rows, question: ExplainConfig) -> tuple[int, ExplainConfig]:
    """How many rows to explain, and how. A very large network's get fewer nodes than live rows."""
    network = explainer.model.network
    affordable = _EXPLAINING_WORK / network.activations if network else _BLACK_BOX_EVALUATIONS
    if network and affordable < _FEWEST_EXPLAINED * _USUAL_EVALUATIONS:
        budget = int(affordable / _FEWEST_EXPLAINED / len(explainer.baselines))
        return _FEWEST_EXPLAINED, replace(
            question, budget=min(question.budget, max(budget, _FEWEST_EVALUATIONS))
        )
    cost = explainer.explain(_spaced(rows, 4), replace(question, watched=())).evaluations.mean()
    return int(np.clip(affordable / (cost + 1), _FEWEST_EXPLAINED, _MOST_EXPLAINED)), question


def with_key_tokens(
    explainer: Explainer, rows: Rows, question: ExplainConfig
) -> tuple[Feature, ...]:
    """The features, each text with the tokens that push the output most in all."""
    if not any(feature.text for feature in rows.features):
        return rows.features
    count, question = plan(explainer, rows, question)
    details = explainer.explain(_spaced(rows, count // 3), question).details

    def keyed(feature: Feature) -> Feature:
        if not (text := feature.text):
            return feature
        sums: dict[str, float] = defaultdict(float)
        for credit in details[feature.name]:
            assert isinstance(credit, Credit)
            for token, value, unknown in zip(*vars(credit).values(), strict=True):
                if not unknown and (text.form != "string" or text.words(token) == [token]):
                    sums[token] += value
        keys = sorted(sums, key=lambda token: -abs(sums[token]))[:KEY_TOKENS]
        return replace(feature, text=replace(text, keys=tuple(keys)))

    return tuple(map(keyed, rows.features))


def fine_aspects(schema: Schema) -> list[bool]:
    """The summaries that too few nodes would bias: noise adds to sizes, and cancels in sums."""
    kinds = media_kinds(schema.features).values()
    return [aspect.unit != "output" for kind in kinds for aspect in kind.aspects()]


def _spaced(rows: Rows, count: int) -> Rows:
    return rows[np.unique(np.linspace(0, len(rows) - 1, count).astype(int))]
