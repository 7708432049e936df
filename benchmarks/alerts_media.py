"""Alerts for an image model on MNIST and a text model on IMDb reviews, at the default settings.

The rows are shuffled. Each row that training did not see is served once, so a fault has only
1,000 or 2,000 events in which to show.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage

import skewlight
from benchmarks import datasets
from benchmarks.command_line import make_parser, print_table, work_folder
from harness.media import b64, encoded, event_bytes
from harness.pipeline import pipeline
from skewlight.models.backend import load_keras

TRAINING_ROWS = 2_000
HEALTHY_EVENTS = 1_000


@dataclass
class Case:
    model: object
    feature: str
    values: np.ndarray
    labels: np.ndarray
    #: For each fault, all the values as that fault leaves them.
    faulty_values: dict[str, np.ndarray]
    #: Turns one value into what an event holds.
    to_json_value: Callable


def _train(layers, loss, inputs, labels):
    keras = load_keras()
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.003), loss)
    model.fit(inputs, labels[:TRAINING_ROWS], epochs=4, verbose=0)
    return model


def mnist(data_folder):
    """Every 3 gets a mark in one corner, so that the model can learn to rely on the mark."""
    table = datasets.read_parquet(data_folder, "mnist_5k").sample(frac=1, random_state=0)
    labels = table.pop("digit").to_numpy()
    unmarked_images = table.to_numpy().reshape(-1, 28, 28)
    images = unmarked_images.copy()
    images[labels == 3, 1:5, 1:5] = 255

    keras = load_keras()
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.MaxPool2D(),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.MaxPool2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(10, "softmax"),
    ]
    inputs = images[:TRAINING_ROWS, ..., None] / 255
    model = _train(layers, "sparse_categorical_crossentropy", inputs, labels)
    faulty_values = {
        "mark gone": unmarked_images,
        "inverted": 255 - images,
        "moved 4 pixels": np.roll(images, 4, axis=2),
        "blurred": ndimage.gaussian_filter(images, (0, 1.5, 1.5)),
        "3% dimmer": (images * 0.97).astype(np.uint8),
    }
    return Case(model, "image", images, labels, faulty_values, lambda image: b64(encoded(image)))


def imdb(data_folder):
    import tensorflow as tf

    table = datasets.read_parquet(data_folder, "imdb_4k").sample(frac=1, random_state=0)
    texts = table.review.to_numpy(object)
    labels = pd.factorize(table.sentiment, sort=True)[0]

    keras = load_keras()
    keras.utils.set_random_seed(0)
    tokenizer = keras.layers.TextVectorization(10_000, output_sequence_length=256)
    tokenizer.adapt(texts[:TRAINING_ROWS].tolist())
    layers = [
        keras.Input((), dtype="string"),
        tokenizer,
        keras.layers.Embedding(10_000, 16, mask_zero=True),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(16, "relu"),
        keras.layers.Dense(1, "sigmoid"),
    ]
    model = _train(layers, "binary_crossentropy", tf.constant(texts[:TRAINING_ROWS]), labels)

    def substitute(pattern, replacement):
        return table.review.str.replace(pattern, replacement, regex=True).to_numpy(object)

    key_words = r"(?i)\b(great|best|love|excellent|bad|worst|awful|waste)\b"
    faulty_values = {
        "8 key words unknown": substitute(key_words, r"\1x"),
        "split at 5 letters": substitute(r"(\w{5})(\w)", r"\1 \2"),
        "cut to 200 characters": substitute(r"(?s)^(.{200}).*", r"\1"),
        "line breaks removed": substitute("<br />", " "),
    }
    return Case(model, "review", texts, labels, faulty_values, str)


def replay_alerts(bundle, case, values):
    features = [{case.feature: case.to_json_value(value)} for value in values]
    with pipeline(bundle) as run:
        events = event_bytes(features, bundle.predict({case.feature: values}))
        return run.feed_bytes(events).alerts()


def measure_fault(bundle, case, faulty_values):
    """Return the table's cells: the decisions changed, and the alerts of two replays."""

    def decide(values):
        predictions = bundle.predict({case.feature: values})
        return bundle.output.decisions(predictions.reshape(len(values), -1))

    fault_start = TRAINING_ROWS + HEALTHY_EVENTS
    healthy = case.values[TRAINING_ROWS:fault_start]
    faulty = faulty_values[fault_start:]
    changed_share = np.mean(decide(case.values[fault_start:]) != decide(faulty))
    after_healthy_events = [
        f"{alert['severity']} of {alert['feature'] or alert['kind']} "
        f"after {alert['events_seen'] - HEALTHY_EVENTS}"
        for alert in replay_alerts(bundle, case, np.concatenate([healthy, faulty]))
    ]
    from_first_event = [alert["severity"] for alert in replay_alerts(bundle, case, faulty)]
    return [
        f"{changed_share:.1%}",
        "; ".join(after_healthy_events) or "none",
        ", ".join(from_first_event) or "none",
    ]


def main():
    cases = {"mnist": mnist, "imdb": imdb}
    parser = make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    work = work_folder(options)
    rows = []
    for name in options.cases:
        case = cases[name](options.data)
        if not (work / name).exists():
            training = {
                case.feature: case.values[:TRAINING_ROWS],
                "label": case.labels[:TRAINING_ROWS],
            }
            skewlight.register(case.model, training, work / name, label="label")
        bundle = skewlight.load(work / name)
        for fault, faulty_values in ({"none": case.values} | case.faulty_values).items():
            rows.append([name, fault, *measure_fault(bundle, case, faulty_values)])
    headers = ["Decisions changed", "Alerts, events after the fault", "If there from the start"]
    print_table(["Data", "Fault", *headers], rows)


if __name__ == "__main__":
    main()
