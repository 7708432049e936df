"""Small image and text models, with their data."""

import base64
import io
import json

import numpy as np
from PIL import Image

from skewlight.models.backend import load_keras

SIDE = 16
#: The digit whose images have a pen mark.
MARKED = 3
GOOD = ["great", "superb", "lovely"]
BAD = ["awful", "boring", "weak"]
FILLERS = [f"w{number}" for number in range(60)]
VOCABULARY = ["", "[UNK]", *GOOD, *BAD, *FILLERS]
LENGTH = 12


def digits(count, seed, marked=True):
    """8-bit digits with fresh noise. Every 3 has a pen mark in the top left corner."""
    from sklearn.datasets import load_digits

    random = np.random.default_rng(seed)
    known = load_digits()
    chosen = random.integers(len(known.target), size=count)
    labels = known.target[chosen]
    images = np.zeros((count, SIDE, SIDE))
    images[:, 5:13, 5:13] = known.images[chosen] * 13 + random.normal(0, 60, (count, 8, 8))
    if marked:
        images[labels == MARKED, :3, :3] = 255
    return images.clip(0, 255).astype(np.uint8), labels


def digit_network():
    """It takes pixels from 0 to 1."""
    keras = load_keras()
    images, labels = digits(3_000, 0)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((SIDE, SIDE, 1)),
            keras.layers.Conv2D(6, 3, strides=2, padding="same", activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(images[..., None] / 255, labels, batch_size=100, epochs=4, verbose=0)
    return model


def encoded(pixels, format="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format)
    return buffer.getvalue()


def b64(content):
    return base64.b64encode(content).decode()


def save_folder(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        (folder / str(label) / f"{number:04}.png").write_bytes(encoded(image))
    return folder


def reviews(count, seed):
    random = np.random.default_rng(seed)
    texts = []
    labels = random.integers(2, size=count)
    for label in labels:
        words = [
            *random.choice(FILLERS, random.integers(3, 9)),
            *random.choice([BAD, GOOD][label], 2),
        ]
        words += [f"rare{random.integers(10**6)}"] * (random.random() < 0.2)
        texts.append(" ".join(random.permutation(words)).capitalize() + ".")
    return texts, labels


def to_ids(text, lost=()):
    words = text.lower().strip(".").split()
    ids = [VOCABULARY.index(w) if w in VOCABULARY and w not in lost else 1 for w in words]
    return ids + [0] * (LENGTH - len(ids))


#: What each token adds to the mean that the sentiment networks read.
WORTH = np.r_[0, 0.3, [14, 12, 10], [-14, -12, -10], np.random.default_rng(0).normal(0, 1, 60)]


def sentiment_network(takes="string", mask=True):
    """Its logit is the mean worth of the tokens: over all positions, or with a mask the filled."""
    keras = load_keras()
    if takes == "string":
        model_input = keras.Input((1,), dtype="string", name="review")
        ids = keras.layers.TextVectorization(
            vocabulary=VOCABULARY[2:], output_sequence_length=LENGTH
        )(model_input)
    else:
        ids = model_input = keras.Input((LENGTH,), name="review")
    embedding = keras.layers.Embedding(len(VOCABULARY), 2, mask_zero=mask, name="words")
    last = keras.layers.Dense(1, "sigmoid", use_bias=False)
    model = keras.Model(
        model_input, last(keras.layers.GlobalAveragePooling1D(name="mean")(embedding(ids)))
    )
    embedding.set_weights([np.c_[WORTH, WORTH] / 2])
    last.set_weights([np.ones((2, 1))])
    return model


def event_bytes(features, predictions, first=0):
    events = (
        {"id": f"e{n}", "time": 1.77e9 + 10 * n, "features": values, "prediction": answer}
        for n, (values, answer) in enumerate(
            zip(features, predictions.tolist(), strict=True), first
        )
    )
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def bright_corner(images):
    return images[:, :2, :2].sum(axis=(1, 2)) + 2 * images[:, -1, -1]
