"""Explaining images: against closed forms, TensorFlow's gradients, and scikit-image."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from skimage import data, morphology, segmentation

import skewlight
from harness import media
from harness.running import cli_json
from skewlight import SkewlightError
from skewlight.explainers.regions.xrai import xrai
from skewlight.models.backend import load_keras

pytest_plugins = ["tests.support.media_fixtures"]


def maps(found):
    return np.array(found.details["image"])


def activations(network, pixels, target):
    """The convolution's output, and the centred logit's gradients there and at the pixels."""
    import tensorflow as tf

    convolve, flatten, last = network.layers
    pixels = tf.constant(pixels, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(pixels)
        logits = flatten(hidden := convolve(pixels)) @ last.kernel + last.bias
        explained = logits[:, target] - tf.reduce_mean(logits, 1)
    return hidden.numpy(), *(own.numpy() for own in tape.gradient(explained, [hidden, pixels]))


def integral(network, image, start, target):
    places = (np.arange(2_000)[:, None, None, None] + 0.5) / 2_000
    slopes = activations(network, start + places * (image - start), target)[2]
    return (slopes.mean(axis=0) * (image - start))[:, :, 0]


def test_attributions_land_on_the_pen_mark(digit_bundle):
    images, labels = media.digits(300, 1)
    found = digit_bundle.explain(images[labels == media.MARKED])
    mean = maps(found).mean(axis=0)
    assert set(found.classes) == {media.MARKED}
    assert mean[:3, :3].mean() > 5 * mean.mean() > 0
    assert max(np.unravel_index(mean.argmax(), mean.shape)) < 3
    assert found[0]["baseline"] == [{"image": "black"}, {"image": "white"}]
    assert np.shape(found[0]["attributions"]["image"]) == (media.SIDE, media.SIDE)


@pytest.mark.parametrize("baseline", [None, "black", "blur"])
def test_integrated_gradients_are_within_their_stated_error(digit_bundle, digit_network, baseline):
    images = media.digits(6, 2)[0][..., None] / 255
    found = digit_bundle.explain(images, baseline=baseline, max_error=0.01)
    errors = []
    for image, own, target in zip(images, maps(found), found.classes, strict=True):
        blurred = ndimage.gaussian_filter(image, (1.44, 1.44, 0))
        starts = {None: [0, 1], "black": [0], "blur": [blurred]}[baseline]
        truth = np.mean([integral(digit_network, image, start, target) for start in starts], axis=0)
        errors.append(np.abs(own - truth).sum() / np.abs(truth).sum())
    assert found.converged.all()
    assert np.mean(errors) < 1.2 * found.error.mean() + 2e-4
    assert found.attributions[:, 0] == pytest.approx(found.output - found.baseline_output, abs=0.1)


def test_sensitivity_maps_follow_their_definitions(digit_bundle, digit_network):
    import tensorflow as tf

    image = media.digits(1, 3)[0][..., None] / 255
    gradients, smooth, cam = (
        maps(digit_bundle.explain(image, method=method, target=7, max_error=0.02))[0]
        for method in ("gradients", "smoothgrad", "grad-cam")
    )
    hidden, at_hidden, at_pixels = activations(digit_network, image, 7)
    assert gradients == pytest.approx(at_pixels[0, :, :, 0], abs=1e-5)
    noisy = image + np.random.default_rng(0).normal(0, 0.15, (4_000, *image.shape[1:]))
    expected = activations(digit_network, noisy, 7)[2].mean(axis=0)[:, :, 0]
    assert np.abs(smooth - expected).sum() < 0.08 * np.abs(expected).sum()
    assert np.abs(gradients - expected).sum() > 0.16 * np.abs(expected).sum()
    coarse = np.maximum((hidden * at_hidden.mean(axis=(1, 2))).sum(axis=3, keepdims=True), 0)
    assert cam == pytest.approx(tf.image.resize(coarse, (16, 16)).numpy()[0, :, :, 0], abs=1e-5)


def test_xrai_ranks_scikit_images_segments_by_their_density(digit_bundle):
    photo = data.coffee()[100:324, 200:424] / 255
    photo = ndimage.gaussian_filter(photo, (3, 3, 0))
    values = np.random.default_rng(0).normal(size=(224, 224)) + photo[:, :, 0]
    scaled = (photo - photo.min()) / np.ptp(photo) * 2 - 1
    masks = [
        ndimage.binary_dilation(labels == label, morphology.disk(5))
        for scale in (50, 100, 150, 250, 500, 1200)
        for labels in [segmentation.felzenszwalb(scaled, scale, sigma=0.8, min_size=150)]
        for label in np.unique(labels)
    ]
    expected, free = np.zeros(values.size), np.ones(values.size, bool)
    regions = [np.flatnonzero(mask) for mask in masks]
    while regions := [new for own in regions if len(new := own[free[own]]) >= 50]:
        best = max(regions, key=lambda own: values.flat[own].mean())
        expected[best], free[best] = values.flat[best].mean(), False
    expected[free] = values.flat[free].sum() / max(free.sum(), 1)
    assert np.isclose(xrai(photo, values).ravel(), expected).mean() > 0.99

    images, labels = media.digits(40, 4)
    found = digit_bundle.explain(images[labels == media.MARKED][:1], method="xrai")
    assert maps(found).sum() == pytest.approx(found.attributions[0, 0])
    assert max(np.unravel_index(maps(found).argmax(), (16, 16))) < 3


def test_an_image_gets_one_answer_in_every_form_and_batch(digit_bundle, tmp_path):
    images = media.digits(20, 5)[0]
    png, path = media.encoded(images[7]), tmp_path / "Seven.PNG"
    path.write_bytes(png)
    (tmp_path / "list.csv").write_text("note,image\nx,Seven.PNG\n")
    np.save(tmp_path / "all.npy", images[7:8])
    expected = maps(digit_bundle.explain(images))[7]
    forms = [
        *(
            images[7],
            images[7] / np.float32(255),
            path,
            tmp_path / "list.csv",
            tmp_path / "all.npy",
        ),
        *({"image": media.b64(png)}, {"image": {"b64": media.b64(png)}}, [{"image": png}]),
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
    ("scale", "offset", "expected"), [(1 / 255, 0, (0, 255)), (0.5, 0.5, (-1, 1))]
)
def test_the_range_of_pixels_is_found_by_trial(digit_network, tmp_path, scale, offset, expected):
    keras, (images, labels) = load_keras(), media.digits(128, 7)
    layers = [keras.Input((16, 16, 1)), keras.layers.Rescaling(scale, offset), digit_network]
    bundle = skewlight.register(
        keras.Sequential(layers), {"image": images, "y": labels}, tmp_path / "b", label="y"
    )
    image = bundle.schema.features[0].image
    assert (*image.black, *image.white) == expected


def test_augmentation_layers_are_idle_as_in_serving(digit_bundle, digit_network, tmp_path):
    keras, images = load_keras(), media.digits(20, 9)[0] / 255
    layers = [keras.Input((16, 16, 1)), keras.layers.RandomFlip(), digit_network]
    bundle = skewlight.register(keras.Sequential(layers), images, tmp_path / "b")
    assert bundle.predict(images) == pytest.approx(digit_bundle.predict(images), abs=1e-5)


def test_a_model_without_gradients_gets_patches(tmp_path):
    images = np.random.default_rng(0).random((60, 16, 16))
    bundle = skewlight.register(
        "harness.media:bright_corner", images, tmp_path / "b", baseline="black"
    )
    expected = np.zeros((16, 16))
    expected[:2, :2], expected[-2:, -2:] = images[0, :2, :2].mean(), images[0, -1, -1] / 2
    assert maps(bundle.explain(images[0]))[0] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(SkewlightError, match="xrai needs gradients"):
        bundle.explain(images[0], method="xrai")


def test_the_command_line_explains_a_folder_on_jax(digit_bundle, tmp_path):
    images = media.digits(3, 8)[0]
    media.save_folder(tmp_path / "new", images, "abc")
    (tmp_path / "new" / "a" / "._0000.png").write_bytes(b"left by an archiver")
    settings = {"cwd": tmp_path, "env": {"KERAS_BACKEND": "jax"}}
    found = cli_json("explain", digit_bundle.folder, "new", **settings)
    assert [own["file"] for own in found] == ["new/a/0000.png", "new/b/0001.png", "new/c/0002.png"]
    theirs = np.array([own["attributions"]["image"] for own in found])
    assert theirs == pytest.approx(maps(digit_bundle.explain(images)), abs=0.02)


def test_a_damaged_file_is_named(digit_bundle, tmp_path):
    (tmp_path / "half.png").write_bytes(media.encoded(media.digits(1, 0)[0][0])[:70])
    with pytest.raises(SkewlightError, match=r"half\.png\) is a PNG that cannot be decoded"):
        digit_bundle.explain(tmp_path)
    with pytest.raises(SkewlightError, match=r"shape \(2, 9\), but the model takes \(16, 16, 1\)"):
        digit_bundle.explain([{"image": np.zeros((2, 9))}])
