"""Explaining images: against closed forms and TensorFlow's gradients, and in every input form."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import skewlight
from harness import media
from harness.running import cli_json
from skewlight import SkewlightError
from skewlight.models.backend import load_keras

pytest_plugins = ["tests.support.media_fixtures"]


def maps(explanations):
    """The attribution maps, shape (rows, height, width)."""
    return np.array(explanations.details["image"])


def hidden_and_gradients(network, pixels, target):
    """The convolution's output, and the centred logit's gradients there and at the pixels."""
    import tensorflow as tf

    convolve, flatten, last = network.layers
    pixels = tf.constant(pixels, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(pixels)
        hidden = convolve(pixels)
        logits = flatten(hidden) @ last.kernel + last.bias
        explained = logits[:, target] - tf.reduce_mean(logits, 1)
    at_hidden, at_pixels = tape.gradient(explained, [hidden, pixels])
    return hidden.numpy(), at_hidden.numpy(), at_pixels.numpy()


def integral(network, image, start, target):
    """Integrated Gradients by the midpoint rule with 2,000 steps."""
    positions = (np.arange(2_000)[:, None, None, None] + 0.5) / 2_000
    slopes = hidden_and_gradients(network, start + positions * (image - start), target)[2]
    return (slopes.mean(axis=0) * (image - start))[:, :, 0]


def test_attributions_land_on_the_pen_mark(digit_bundle):
    images, labels = media.digits(300, 1)
    explanations = digit_bundle.explain(images[labels == media.MARKED])
    mean = maps(explanations).mean(axis=0)
    assert set(explanations.classes) == {media.MARKED}
    assert mean[:3, :3].mean() > 5 * mean.mean() > 0
    assert max(np.unravel_index(mean.argmax(), mean.shape)) < 3
    assert explanations[0]["baseline"] == [{"image": "black"}, {"image": "white"}]
    assert np.shape(explanations[0]["attributions"]["image"]) == (media.SIDE, media.SIDE)


@pytest.mark.parametrize("baseline", [None, "black", "blur"])
def test_integrated_gradients_are_within_their_stated_error(digit_bundle, digit_network, baseline):
    images = media.digits(6, 2)[0][..., None] / 255
    explanations = digit_bundle.explain(images, baseline=baseline, max_error=0.01)
    errors = []
    for image, attribution_map, target in zip(
        images, maps(explanations), explanations.classes, strict=True
    ):
        blurred = ndimage.gaussian_filter(image, (1.44, 1.44, 0))
        starts = {None: [0, 1], "black": [0], "blur": [blurred]}[baseline]
        truth = np.mean([integral(digit_network, image, start, target) for start in starts], axis=0)
        errors.append(np.abs(attribution_map - truth).sum() / np.abs(truth).sum())
    assert explanations.converged.all()
    assert np.mean(errors) < 1.2 * explanations.error.mean() + 2e-4
    change = explanations.output - explanations.baseline_output
    assert explanations.attributions[:, 0] == pytest.approx(change, abs=0.1)


def test_sensitivity_maps_follow_their_definitions(digit_bundle, digit_network):
    import tensorflow as tf

    image = media.digits(1, 3)[0][..., None] / 255
    gradients, smooth, cam = (
        maps(digit_bundle.explain(image, method=method, target=7, max_error=0.02))[0]
        for method in ("gradients", "smoothgrad", "grad-cam")
    )
    hidden, at_hidden, at_pixels = hidden_and_gradients(digit_network, image, 7)
    assert gradients == pytest.approx(at_pixels[0, :, :, 0], abs=1e-5)
    noisy = image + np.random.default_rng(0).normal(0, 0.15, (4_000, *image.shape[1:]))
    expected = hidden_and_gradients(digit_network, noisy, 7)[2].mean(axis=0)[:, :, 0]
    assert np.abs(smooth - expected).sum() < 0.08 * np.abs(expected).sum()
    assert np.abs(gradients - expected).sum() > 0.16 * np.abs(expected).sum()
    coarse = np.maximum((hidden * at_hidden.mean(axis=(1, 2))).sum(axis=3, keepdims=True), 0)
    assert cam == pytest.approx(tf.image.resize(coarse, (16, 16)).numpy()[0, :, :, 0], abs=1e-5)


def test_xrai_keeps_the_sum_and_finds_the_pen_mark(digit_bundle):
    images, labels = media.digits(40, 4)
    explanations = digit_bundle.explain(images[labels == media.MARKED][:1], method="xrai")
    assert maps(explanations).sum() == pytest.approx(explanations.attributions[0, 0])
    assert max(np.unravel_index(maps(explanations).argmax(), (16, 16))) < 3


def test_an_image_gets_one_answer_in_every_form_and_batch(digit_bundle, tmp_path):
    images = media.digits(20, 5)[0]
    png = media.encoded(images[7])
    path = tmp_path / "Seven.PNG"
    path.write_bytes(png)
    (tmp_path / "list.csv").write_text("note,image\nx,Seven.PNG\n")
    np.save(tmp_path / "all.npy", images[7:8])
    expected = maps(digit_bundle.explain(images))[7]
    forms = [
        images[7],
        images[7] / np.float32(255),
        path,
        tmp_path / "list.csv",
        tmp_path / "all.npy",
        {"image": media.b64(png)},
        {"image": {"b64": media.b64(png)}},
        [{"image": png}],
        {"image": "data:image/png;base64," + media.b64(png).rstrip("=")},
        {"image": media.encoded(np.dstack([images[7]] * 3), "BMP")},
        {"image": media.encoded(images[7].astype(np.uint16) * 257)},
        {"image": images[7].ravel().tolist()},
        pd.DataFrame(images[7].reshape(1, -1)).add_prefix("p"),
    ]
    for form in forms:
        assert np.array_equal(maps(digit_bundle.explain(form)), expected[None])


def test_files_are_resized_as_tensorflow_does(digit_bundle, digit_network):
    import tensorflow as tf

    large = ndimage.zoom(media.digits(1, 6)[0][0], (3.3, 2.7), order=1)
    served = digit_network(tf.image.resize(large[None, :, :, None], (16, 16)) / 255).numpy()
    assert digit_bundle.predict({"image": media.encoded(large)}) == pytest.approx(served, abs=0.005)


@pytest.mark.parametrize(
    ("scale", "offset", "black", "white"), [(1 / 255, 0, 0, 255), (0.5, 0.5, -1, 1)]
)
def test_the_range_of_pixels_is_found_by_trial(
    digit_network, tmp_path, scale, offset, black, white
):
    keras = load_keras()
    images, labels = media.digits(128, 7)
    layers = [keras.Input((16, 16, 1)), keras.layers.Rescaling(scale, offset), digit_network]
    bundle = skewlight.register(
        keras.Sequential(layers), {"image": images, "y": labels}, tmp_path / "b", label="y"
    )
    image = bundle.schema.features[0].image
    assert image.black == (black,)
    assert image.white == (white,)


def test_augmentation_layers_are_idle_as_in_serving(digit_bundle, digit_network, tmp_path):
    keras = load_keras()
    images = media.digits(20, 9)[0] / 255
    layers = [keras.Input((16, 16, 1)), keras.layers.RandomFlip(), digit_network]
    bundle = skewlight.register(keras.Sequential(layers), images, tmp_path / "b")
    assert bundle.predict(images) == pytest.approx(digit_bundle.predict(images), abs=1e-5)


def test_a_model_without_gradients_gets_patches(tmp_path):
    images = np.random.default_rng(0).random((60, 16, 16))
    bundle = skewlight.register(
        "harness.media:bright_corner", images, tmp_path / "b", baseline="black"
    )
    expected = np.zeros((16, 16))
    expected[:2, :2] = images[0, :2, :2].mean()
    expected[-2:, -2:] = images[0, -1, -1] / 2
    assert maps(bundle.explain(images[0]))[0] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(SkewlightError, match="xrai needs gradients"):
        bundle.explain(images[0], method="xrai")


def test_the_command_line_explains_a_folder_on_jax(digit_bundle, tmp_path):
    images = media.digits(3, 8)[0]
    media.save_folder(tmp_path / "new", images, "abc")
    (tmp_path / "new" / "a" / "._0000.png").write_bytes(b"left by an archiver")
    settings = {"cwd": tmp_path, "env": {"KERAS_BACKEND": "jax"}}
    explanations = cli_json("explain", digit_bundle.folder, "new", **settings)
    files = [explanation["file"] for explanation in explanations]
    assert files == ["new/a/0000.png", "new/b/0001.png", "new/c/0002.png"]
    maps_on_jax = np.array([explanation["attributions"]["image"] for explanation in explanations])
    assert maps_on_jax == pytest.approx(maps(digit_bundle.explain(images)), abs=0.02)


def test_a_damaged_file_is_named(digit_bundle, tmp_path):
    (tmp_path / "half.png").write_bytes(media.encoded(media.digits(1, 0)[0][0])[:70])
    with pytest.raises(SkewlightError, match=r"half\.png\) is a PNG that cannot be decoded"):
        digit_bundle.explain(tmp_path)
    with pytest.raises(SkewlightError, match=r"shape \(2, 9\), but the model takes \(16, 16, 1\)"):
        digit_bundle.explain([{"image": np.zeros((2, 9))}])
