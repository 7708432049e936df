"""The demo's data and model: New York departures of 2013, and a network that predicts cancellation.

The data is from the US Bureau of Transportation Statistics and the Iowa Environmental Mesonet, as
published in the R package nycflights13 (CC0).
"""

from collections.abc import Sequence
from importlib import resources
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pandas as pd

from skewlight.models.backend import load_keras
from skewlight.models.keras import graph as keras_graph
from skewlight.schema.arrays import Array

CATEGORIES = ["carrier", "origin", "dest", "weekday"]
NUMBERS = ["hour", "distance", "temp", "humid", "wind_speed", "precip", "pressure", "visib"]
FEATURES = CATEGORIES + NUMBERS
LABEL = "cancelled"


def read_flights() -> pd.DataFrame:
    """All flights of the year, in order of time."""
    with resources.as_file(resources.files("skewlight.demo") / "flights.parquet") as path:
        return pd.read_parquet(path)


def split_flights() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The even weeks of the year, and the odd ones."""
    flights = read_flights()
    even = (flights["time"].dt.isocalendar().week % 2 == 0).to_numpy(bool)
    return flights[even].reset_index(drop=True), flights[~even].reset_index(drop=True)


def train_network(
    table: pd.DataFrame,
    labels: Any,
    categories: Sequence[str] = CATEGORIES,
    numbers: Sequence[str] = NUMBERS,
    outputs: int = 1,
    loss: str = "binary_crossentropy",
    epochs: int = 3,
    seed: int = 0,
) -> Any:
    """A small network with named inputs: embedded strings, and numbers that may be missing."""
    keras = load_keras()
    layers = keras.layers
    ops = keras.ops
    keras.utils.set_random_seed(seed)
    inputs = {name: keras.Input((1,), name=name, dtype="string") for name in categories}
    inputs |= {name: keras.Input((1,), name=name) for name in numbers}
    vocabularies = {name: sorted(table[name].dropna().unique()) for name in categories}

    # The trainable part takes codes, so that training never touches a string.
    codes = [keras.Input((1,), dtype="int32") for _ in categories]
    measures = keras.Input((len(numbers),))
    values = table[list(numbers)].to_numpy(np.float32)
    scaled = (measures - np.nanmean(values, axis=0)) / (np.nanstd(values, axis=0) + 1e-6)
    parts = [ops.where(ops.isnan(measures), 0.0, scaled)] + [
        layers.Flatten()(layers.Embedding(len(vocabulary) + 1, 4)(code))
        for code, vocabulary in zip(codes, vocabularies.values(), strict=True)
    ]
    hidden = layers.Dense(32, "relu")(layers.Dense(64, "relu")(layers.Concatenate()(parts)))
    classifier_activation = "sigmoid" if outputs == 1 else "softmax"
    activation = None if loss == "mse" else classifier_activation
    core = keras.Model([*codes, measures], layers.Dense(outputs, activation)(hidden))
    core.compile(keras.optimizers.Adam(3e-3), loss)
    coded = [pd.Index(known).get_indexer(table[name]) + 1 for name, known in vocabularies.items()]
    batch = min(1024, max(32, len(table) // 100))
    core.fit([*coded, values], np.asarray(labels), batch_size=batch, epochs=epochs, verbose=0)

    lookups = [
        layers.StringLookup(vocabulary=known)(inputs[n]) for n, known in vocabularies.items()
    ]
    together = layers.Concatenate()([inputs[name] for name in numbers])
    return keras.Model(inputs, core([*lookups, together]))


def serve(model: Any, table: pd.DataFrame) -> Array:
    """What the model's own server would answer."""
    import tensorflow as tf

    def tensor(spec: Any) -> Any:
        if spec.dtype == "string":
            return tf.constant(table[spec.name].fillna("").to_numpy(object)[:, None])
        return table[spec.name].to_numpy(np.float32)[:, None]

    # Called layer by layer, since a JAX model as a whole takes no strings.
    graph = keras_graph.flatten(model)
    tensors = {
        slot: tensor(spec) for slot, spec in zip(graph.inputs.values(), model.inputs, strict=True)
    }
    answers = np.asarray(keras_graph.run_steps(graph.steps, tensors)[graph.outputs[0]], float)
    return answers[:, 0] if answers.shape[1] == 1 else answers


def write_events(
    file: BinaryIO, features: pd.DataFrame, served: Array, times: Any, prefix: str = ""
) -> None:
    """Prediction events as JSON Lines, numbered from zero."""
    names = list(features)
    encoder = msgspec.json.Encoder()
    stamps = np.datetime_as_string(np.asarray(times, "datetime64[s]"), timezone="UTC").tolist()
    rows = zip(*(features[name].tolist() for name in names), strict=True)
    events = (
        {
            "id": f"{prefix}{number}",
            "time": stamp,
            "features": dict(zip(names, row, strict=True)),
            "prediction": answer,
        }
        for number, (stamp, row, answer) in enumerate(
            zip(stamps, rows, served.tolist(), strict=True)
        )
    )
    file.writelines(encoder.encode(event) + b"\n" for event in events)
