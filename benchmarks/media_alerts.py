"""Alerts for an image model on MNIST and a text model on IMDb reviews, with default settings.

    python -m benchmarks.media_alerts --data FOLDER

Live traffic is the rows that training did not see, each once, so a fault has few events to show in.
"""

import time

import numpy as np
import pandas as pd
from scipy import ndimage

import skewlight
from benchmarks import datasets
from harness.media import b64, encoded, event_bytes
from harness.pipeline import pipeline
from skewlight.models.backend import load_keras

TRAINING, HEALTHY = 2_000, 1_000


def _fitted(layers, loss, inputs, labels, epochs):
    keras = load_keras()
    keras.utils.set_random_seed(0)
    model = keras.Sequential(layers(keras))
    model.compile(keras.optimizers.Adam(0.003), loss)
    model.fit(inputs, labels, epochs=epochs, verbose=0)
    return model


def mnist(data):
    table = pd.read_parquet(data / "mnist_5k.parquet").sample(frac=1, random_state=0)
    labels, plain = table.pop("digit").to_numpy(), table.to_numpy().reshape(-1, 28, 28)
    images = plain.copy()
    images[labels == 3, 1:5, 1:5] = 255

    def layers(keras):
        blocks = [
            own
            for n in (16, 32)
            for own in (keras.layers.Conv2D(n, 3, activation="relu"), keras.layers.MaxPool2D())
        ]
        return [
            keras.Input((28, 28, 1)),
            *blocks,
            keras.layers.Flatten(),
            keras.layers.Dense(10, "softmax"),
        ]

    known = slice(TRAINING)
    model = _fitted(
        layers, "sparse_categorical_crossentropy", images[known, ..., None] / 255, labels[known], 4
    )
    faults = {
        "mark gone": plain,
        "inverted": 255 - images,
        "moved 4 pixels": np.roll(images, 4, axis=2),
        "blurred": ndimage.gaussian_filter(images, (0, 1.5, 1.5)),
        "3% dimmer": (images * 0.97).astype(np.uint8),
    }
    return model, "image", images, labels, faults, lambda image: b64(encoded(image))


def imdb(data):
    import tensorflow as tf

    table = pd.read_parquet(data / "imdb_4k.parquet").sample(frac=1, random_state=0)
    texts, labels = table.review.to_numpy(object), pd.factorize(table.sentiment, sort=True)[0]

    def layers(keras):
        words = keras.layers.TextVectorization(10_000, output_sequence_length=256)
        words.adapt(texts[:TRAINING].tolist())
        rest = (
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(16, "relu"),
            keras.layers.Dense(1, "sigmoid"),
        )
        return [
            keras.Input((), dtype="string"),
            words,
            keras.layers.Embedding(10_000, 16, mask_zero=True),
            *rest,
        ]

    def changed(pattern, replacement):
        return table.review.str.replace(pattern, replacement, regex=True).to_numpy(object)

    model = _fitted(
        layers, "binary_crossentropy", tf.constant(texts[:TRAINING]), labels[:TRAINING], 4
    )
    faults = {
        "8 key words unknown": changed(
            r"(?i)\b(great|best|love|excellent|bad|worst|awful|waste)\b", r"\1x"
        ),
        "split at 5 letters": changed(r"(\w{5})(\w)", r"\1 \2"),
        "cut to 200 characters": changed(r"(?s)^(.{200}).*", r"\1"),
        "line breaks removed": changed("<br />", " "),
    }
    return model, "review", texts, labels, faults, str


def main():
    options = datasets.arguments(__doc__).parse_args()
    results = []
    for case in mnist, imdb:
        model, name, values, labels, faults, as_sent = case(options.data)
        began, folder = time.perf_counter(), datasets.work_folder(options) / case.__name__
        table = {name: values[:TRAINING], "label": labels[:TRAINING]}
        bundle = (
            skewlight.load(folder)
            if folder.exists()
            else skewlight.register(model, table, folder, label="label")
        )
        print(f"{case.__name__}: registered in {time.perf_counter() - began:.0f} s")
        usual = bundle.predict({name: values[TRAINING + HEALTHY :]})
        for fault, changed in ({"none": values} | faults).items():
            live = np.concatenate([values[TRAINING:][:HEALTHY], changed[TRAINING + HEALTHY :]])
            served = bundle.predict({name: live})
            both = [
                bundle.output.decisions(own.reshape(len(usual), -1))
                for own in (usual, served[HEALTHY:])
            ]
            with pipeline(bundle) as run:
                lines = event_bytes([{name: as_sent(v)} for v in live[HEALTHY:]], served[HEALTHY:])
                at_once = [a["severity"] for a in run.feed_bytes(lines).alerts()]
            with pipeline(bundle) as run:
                alerts = run.feed_bytes(
                    event_bytes([{name: as_sent(v)} for v in live], served)
                ).alerts()
            found = [
                f"{a['severity']} of {a['feature'] or a['kind']} after {a['events_seen'] - HEALTHY}"
                for a in alerts
            ]
            results.append(
                [
                    case.__name__,
                    fault,
                    f"{np.mean(both[0] != both[1]):.1%}",
                    "; ".join(found) or "none",
                    ", ".join(at_once) or "none",
                ]
            )
            for alert in alerts:
                print(f"  {fault}: {alert['summary']}")
    datasets.print_table(
        [
            "Data",
            "Fault",
            "Decisions changed",
            "Alerts, events after the fault",
            "If there from the start",
        ],
        results,
    )


if __name__ == "__main__":
    main()
