"""A model format as another package would write it. docs/architecture.md shows the same code."""

import json

import numpy as np

from skewlight.models.format import ModelFormat
from skewlight.models.untouched.base import UntouchedModel


class LinearModel(UntouchedModel):
    kind = "value"

    def __init__(self, weights):
        self.columns = tuple(weights)
        self.weights = np.array(list(weights.values()))

    def predict(self, data):
        return data[list(self.columns)].to_numpy(float) @ self.weights[:, None]


class LinearFormat(ModelFormat):
    name = "linear"
    suffixes = (".linear",)

    def load_untouched(self, file, folder):
        return LinearModel(json.loads((folder / file.location).read_text()))
