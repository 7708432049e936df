"""Timing, true errors, and the dense networks that explainers are compared on."""

import time

import numpy as np
import pandas as pd

import skewlight
from benchmarks import datasets
from skewlight.explainers.explainer import ExplainConfig
from skewlight.models.backend import load_keras
from skewlight.tables.columns import to_rows

DENSE_TABLES = ("flights", "adult", "spambase", "synthetic-30", "synthetic-200")


def seconds(work, at_least=0.5):
    """The median time of a call, after one that may compile."""
    times, began = [], time.perf_counter()
    work()
    first, began = time.perf_counter() - began, time.perf_counter()
    while time.perf_counter() - began < at_least or (len(times) < 3 and first < 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def true_errors(found, truth):
    """Each row's L1 distance from the truth, relative to the truth's size."""
    return np.abs(found - truth).sum(axis=1) / np.maximum(np.abs(truth).sum(axis=1), 1e-12)


def least_effort(explain, rows, truth, error, efforts):
    """The last of the ascending `efforts` at which a peer is still no better than `error`.

    So the peer is timed at an error that is equal or worse.
    """
    chosen = None
    for effort in efforts:
        own = true_errors(explain(rows, int(effort)), truth).mean()
        if own < error and chosen:
            break
        chosen = int(effort), own
    return chosen


def numeric_table(name, data):
    """Standardised numbers and a binary label. Categories become their target's mean."""
    if name.startswith("synthetic"):
        width, random = int(name.split("-")[1]), np.random.default_rng(0)
        values = random.normal(size=(20_000, 8)) @ random.normal(
            size=(8, width)
        ) / 3 + random.normal(size=(20_000, width))
        hidden = np.maximum(
            values @ (random.normal(size=(width, 12)) * random.exponential(size=(width, 1))), 0
        )
        score = hidden @ random.normal(size=12)
        return pd.DataFrame(values).add_prefix("x"), (score > np.median(score)).astype(int)
    table = datasets.load_table(name, data)
    table = table.take(np.random.default_rng(0).permutation(len(table.labels))[:40_000])
    labels, frame = pd.factorize(table.labels, sort=True)[0], table.features
    for column in table.categories:
        frame[column] = pd.Series(labels).groupby(frame[column].fillna("")).transform("mean")
    frame = frame.fillna(frame.median())
    return (frame - frame.mean()) / frame.std(), labels


def dense_case(name, options, work):
    """A bundle of a 128-64 ReLU network, its weights, and 10,000 rows in 32 bits."""
    frame, labels = numeric_table(name, options.data)
    frame, keras = frame.astype(np.float32), load_keras()
    folder, path = work / f"dense-{name}", work / f"dense-{name}.keras"
    if not path.exists():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(size, "relu") for size in (128, 64)]
        model = keras.Sequential(
            [keras.Input((frame.shape[1],)), *layers, keras.layers.Dense(1, "sigmoid")]
        )
        model.compile("adam", "binary_crossentropy")
        model.fit(frame.to_numpy(), labels, batch_size=256, epochs=5, verbose=0)
        model.save(path)
    bundle = (
        skewlight.load(folder)
        if folder.exists()
        else skewlight.register(path, frame[:4_000], folder, method="shapley")
    )
    rows = frame.to_numpy(float)[np.random.default_rng(1).integers(len(frame), size=10_000)]
    return bundle, keras.saving.load_model(path, compile=False).get_weights(), rows


def numpy_network(weights):
    """The same network in numpy, which for a peer's small batches beats any framework's call."""

    def predict(rows):
        rows = rows.astype(np.float32)
        for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            rows = np.maximum(rows @ kernel + bias, 0)
        return (rows @ weights[-2] + weights[-1])[:, 0].astype(float)

    return predict


def truth(bundle, rows, method):
    """Exact where that is feasible; otherwise at a bound 25 times tighter than the one tested."""
    exact = method != "integrated-gradients" and rows.shape[1] <= 16
    method = (
        "exact-shapley"
        if exact
        else "integrated-gradients"
        if method == "integrated-gradients"
        else "shapley"
    )
    # Unrelated seeds, so that the truth's small error is independent of the estimate's.
    seeds = np.arange(1, len(rows) + 1, dtype=np.uint64)
    question = ExplainConfig(method, max_error=0.002, budget=200_000)
    return bundle.explainer.explain(
        to_rows(rows, bundle.schema.features), question, seeds
    ).attributions
