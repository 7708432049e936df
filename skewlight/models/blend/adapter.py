"""The adapter for a weighted blend of models, which explainers then see as one model."""

from collections.abc import Sequence

import numpy as np

from skewlight.models.base import LINKS, Adapter, Emits, Encoded, Model, Signature, to_scores
from skewlight.models.files import Average
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.schema.outputs import unlink
from skewlight.schema.rows import Rows
from skewlight.tables.columns import Wants


class BlendAdapter(Adapter):
    """The weighted mean of the members' predictions, or of their scores (such as logits)."""

    def __init__(self, members: Sequence[Adapter], weights: Sequence[float], average: Average):
        self._members = members
        self._average = average
        self._weights = np.array(weights) / sum(weights)
        signatures = [member.signature for member in members]
        inputs = _merged_inputs(signatures)
        needs_numbers = any(signature.wants == "number" for signature in signatures)
        self.signature = Signature(
            inputs=inputs or None,
            width=None if inputs else signatures[0].width,
            wants="number" if needs_numbers else "any",
            emits=_blend_emits(signatures, average),
            classes=max((signature.classes for signature in signatures), key=len),
        )

    def bind(self, examples: Rows, emits: Emits) -> Model:
        """The blend's encoded matrix holds the members' matrices side by side."""
        member_columns = self._member_columns(examples)
        member_emits = [member.signature.emits or emits for member in self._members]
        models = [
            member.bind(_select(examples, columns), kind)
            for member, columns, kind in zip(
                self._members, member_columns, member_emits, strict=True
            )
        ]
        models_with_columns = list(zip(models, member_columns, strict=True))
        starts = np.cumsum([0] + [len(model.owner) for model in models])

        def encode(rows: Rows) -> Encoded:
            encodings = [
                model.encode(_select(rows, columns)) for model, columns in models_with_columns
            ]

            def score(matrix: Array) -> Array:
                member_matrices = np.split(matrix, starts[1:-1], axis=1)
                member_scores = [
                    encoded.score(member_matrix.astype(encoded.matrix.dtype))
                    for encoded, member_matrix in zip(encodings, member_matrices, strict=True)
                ]
                if self._average == "score":
                    return np.tensordot(self._weights, member_scores, 1)
                predictions = [
                    unlink(scores, LINKS[kind])
                    for scores, kind in zip(member_scores, member_emits, strict=True)
                ]
                return np.asarray(to_scores(np.tensordot(self._weights, predictions, 1), emits))

            return Encoded(np.hstack([encoded.matrix for encoded in encodings]), score)

        owner = np.concatenate(
            [np.array(columns)[model.owner] for model, columns in models_with_columns]
        )
        # Tree SHAP applies only if the blend's score is still a sum over trees.
        is_additive = self._average == "score" or all(kind == "value" for kind in member_emits)
        if not is_additive or not all(model.forests for model in models):
            return Model(encode, owner)
        forests = tuple(
            forest.within_blend(int(start), weight)
            for model, start, weight in zip(models, starts, self._weights, strict=False)
            for forest in model.forests
        )
        return Model(encode, owner, forests=forests)

    def _member_columns(self, examples: Rows) -> list[list[int]]:
        """For each member, the positions of the features that it takes, in its own order."""
        names = [feature.name for feature in examples.features]
        # LightGBM stores a name with underscores in place of its spaces.
        position = {name.replace(" ", "_"): column for column, name in enumerate(names)}
        position |= {name: column for column, name in enumerate(names)}
        return [
            [position[name] for name in member.signature.inputs or names]
            for member in self._members
        ]


def _merged_inputs(signatures: Sequence[Signature]) -> dict[str, Wants]:
    """The named inputs of all the members. It is empty if the members do not name their inputs."""
    member_inputs = [signature.inputs for signature in signatures if signature.inputs]
    if member_inputs and len(member_inputs) < len(signatures):
        raise SkewlightError("In a blend, either every model names its inputs or none does.")
    merged: dict[str, Wants] = {name: "any" for inputs in member_inputs for name in inputs}
    # Where members want different kinds of value for one input, the later kind here wins.
    for kind in ("number", "code", "text"):
        for inputs in member_inputs:
            merged |= {name: wants for name, wants in inputs.items() if wants == kind}
    return merged


def _blend_emits(signatures: Sequence[Signature], average: Average) -> Emits | None:
    """What the blend's raw numbers are, or None if no member says what it emits."""
    kinds = {signature.emits for signature in signatures if signature.emits}
    if not kinds:
        return None
    if average == "prediction":
        return "probability" if kinds & {"logit", "probability", "vote"} else "value"
    if len({LINKS[kind] for kind in kinds}) > 1:
        raise SkewlightError('These models score on different scales: use "prediction".')
    return "logit" if kinds <= {"logit", "probability"} else next(iter(kinds))


def _select(rows: Rows, columns: list[int]) -> Rows:
    """The rows with only these features, in this order."""
    features = tuple(rows.features[column] for column in columns)
    unseen = {
        position: rows.unseen[column]
        for position, column in enumerate(columns)
        if column in rows.unseen
    }
    return Rows(features, rows.values[:, columns], unseen)
