"""A weighted blend of models, as one model."""

from collections.abc import Sequence

import numpy as np

from skewlight.models.base import LINKS, Adapter, Emits, Encoded, Model, Signature, to_scores
from skewlight.models.files import Average
from skewlight.schema.base import Array, SkewlightError
from skewlight.schema.outputs import unlink
from skewlight.schema.rows import Rows


class BlendAdapter(Adapter):
    """The weighted mean of the members' predictions, or of their scores (logits, say)."""

    def __init__(self, members: Sequence[Adapter], weights: Sequence[float], average: Average):
        self._members, self._average = members, average
        self._weights = np.array(weights) / sum(weights)
        signatures = [member.signature for member in members]
        named = [signature.inputs for signature in signatures if signature.inputs]
        if named and len(named) < len(members):
            raise SkewlightError("In a blend, either every model names its inputs or none does.")
        known = {signature.emits for signature in signatures} - {None}
        classifies = bool(known & {"logit", "probability", "vote"})
        emits: Emits | None = "probability" if classifies else "value" if known else None
        if average == "score":
            if len({LINKS[kind] for kind in known if kind}) > 1:
                raise SkewlightError('These models score on different scales: use "prediction".')
            emits = "logit" if known <= {"logit", "probability"} and classifies else None
            emits = emits or next(iter(known), None)
        inputs = {name: "any" for member in named for name in member}
        for wanted in ("number", "code", "text"):
            inputs |= {n: w for member in named for n, w in member.items() if w == wanted}
        self.signature = Signature(
            inputs or None,  # type: ignore[arg-type]
            None if named else signatures[0].width,
            "number" if any(signature.wants == "number" for signature in signatures) else "any",
            emits,
            max((signature.classes for signature in signatures), key=len),
        )

    def bind(self, examples: Rows, emits: Emits) -> Model:
        names = [feature.name for feature in examples.features]
        # LightGBM stores a name with underscores in place of its spaces.
        position = {name.replace(" ", "_"): column for column, name in enumerate(names)}
        position |= {name: column for column, name in enumerate(names)}
        columns = [[position[n] for n in m.signature.inputs or names] for m in self._members]
        kinds = [member.signature.emits or emits for member in self._members]
        models = [
            member.bind(_select(examples, own), kind)
            for member, own, kind in zip(self._members, columns, kinds, strict=True)
        ]
        starts = np.cumsum([0] + [len(model.owner) for model in models])

        def encode(rows: Rows) -> Encoded:
            parts = [m.encode(_select(rows, own)) for m, own in zip(models, columns, strict=True)]

            def score(matrix: Array) -> Array:
                pieces = np.split(matrix, starts[1:-1], axis=1)
                scores = [
                    part.score(piece.astype(part.matrix.dtype))
                    for part, piece in zip(parts, pieces, strict=True)
                ]
                if self._average == "score":
                    return np.tensordot(self._weights, scores, 1)
                served = [unlink(s, LINKS[kind]) for s, kind in zip(scores, kinds, strict=True)]
                return np.asarray(to_scores(np.tensordot(self._weights, served, 1), emits))

            return Encoded(np.hstack([part.matrix for part in parts]), score)

        additive = self._average == "score" or all(kind == "value" for kind in kinds)
        forests = tuple(
            forest.within_blend(int(start), weight)
            for model, start, weight in zip(models, starts, self._weights, strict=False)
            for forest in model.forests
        )
        owner = np.concatenate([np.array(c)[m.owner] for m, c in zip(models, columns, strict=True)])
        exact = additive and all(model.forests for model in models)
        return Model(encode, owner, forests=forests if exact else ())


def _select(rows: Rows, columns: list[int]) -> Rows:
    unseen = {i: rows.unseen[column] for i, column in enumerate(columns) if column in rows.unseen}
    return Rows(tuple(rows.features[j] for j in columns), rows.values[:, columns], unseen)
