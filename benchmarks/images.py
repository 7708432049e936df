"""Image explainers beside their peers, and what a bad image costs.

regions    XRAI, against the saliency package.
gradients  Integrated Gradients of ResNet-50, against Captum. Needs torch, safetensors, --weights.
refusals   The time and memory that it takes to accept or refuse a huge or damaged image.

The true attributions and Captum's step counts are kept in the work folder for a second run.
"""

import io
import json
import multiprocessing
import resource
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image
from scipy.stats import spearmanr

from benchmarks import resnet
from benchmarks.command_line import make_parser, work_folder
from benchmarks.measuring import median_seconds, timed_call
from skewlight.explainers.explainer import ExplainConfig, Explainer
from skewlight.explainers.regions.xrai import xrai
from skewlight.models.keras.adapter import KerasAdapter
from skewlight.models.keras.framework import keras_framework
from skewlight.schema.errors import SkewlightError
from skewlight.schema.features import Feature, Schema
from skewlight.schema.media import ImageInput
from skewlight.schema.outputs import Output
from skewlight.schema.pictures import Picture
from skewlight.tables.columns import to_rows

PHOTOS = ("chelsea", "coffee", "astronaut", "rocket")
SHAPE = (224, 224, 3)
#: The true attributions are summed over this many pieces of the path, each of this many steps.
_TRUTH_PIECES = 12
_TRUTH_STEPS_PER_PIECE = 128


def load_photo(name):
    """Return the middle square of one of scikit-image's photos, with pixels from 0 to 1."""
    photo = getattr(skimage.data, name)()
    side = min(photo.shape[:2])
    top, left = ((size - side) // 2 for size in photo.shape[:2])
    square = Image.fromarray(photo[top : top + side, left : left + side])
    return np.asarray(square.resize(SHAPE[:2]), np.float32) / 255


def regions(options, work):
    """Give both sides the same pixel attributions: ResNet-50's if they are saved, or else noise."""
    from saliency.core import XRAI

    for name in options.photos:
        image = load_photo(name)
        truth_path = work / f"{name}.npy"
        if truth_path.exists():
            attributions = np.load(truth_path)
        else:
            attributions = np.random.default_rng(0).normal(0.1, 1, SHAPE[:2]) * image.mean(axis=2)
        regions = partial(xrai, image, attributions)
        peer = partial(XRAI().GetMask, image, None, base_attribution=np.dstack([attributions] * 3))
        our_seconds = median_seconds(regions)
        peer_seconds = median_seconds(peer)
        print(
            f"{name} ({'ResNet-50' if truth_path.exists() else 'noise'}): "
            f"{our_seconds * 1e3:.0f} ms, saliency {peer_seconds * 1e3:.0f} ms, "
            f"{peer_seconds / our_seconds:.0f}x; "
            f"rank correlation {spearmanr(regions().ravel(), peer().ravel()).statistic:.4f}"
        )


def _normalise(pixels):
    return (pixels - resnet.PIXEL_MEAN) / resnet.PIXEL_DEVIATION


def _resnet_explainer(weights, work):
    path = work / "resnet.keras"
    if not path.exists():
        resnet.keras_model(weights).save(path)
    black = tuple(_normalise(0).tolist())
    white = tuple(_normalise(1).tolist())
    features = (Feature("image", "image", image=ImageInput(SHAPE, black, white), tensor="image"),)
    baselines = to_rows(["black"], features)
    output = Output("multiclass", "logit", tuple(map(str, range(1000))))
    model = KerasAdapter(path).bind(baselines, "logit")
    return Explainer(model, Schema(features), output, baselines)


def _captum_gradients(forward, device, batch_size, image, target, steps, rule, span=(0, 1)):
    """Integrate over a span of the path from black to the image. Return a value for each pixel."""
    import torch
    from captum.attr import IntegratedGradients

    black = np.broadcast_to(_normalise(0), SHAPE)
    start, end = (
        torch.tensor(black + fraction * (image - black), device=device)[None].float()
        for fraction in span
    )
    attributions = IntegratedGradients(forward).attribute(
        end, start, target, n_steps=steps, method=rule, internal_batch_size=batch_size
    )
    return attributions[0].sum(2).cpu().numpy()


def _relative_error(attributions, truth):
    return float(np.abs(attributions - truth).sum() / np.abs(truth).sum())


def _true_gradients(captum, path):
    if not path.exists():
        # The pieces are shorter near the baseline, where the gradient changes fastest.
        spans = pairwise(np.linspace(0, 1, _TRUTH_PIECES + 1) ** 2)
        np.save(path, sum(captum(_TRUTH_STEPS_PER_PIECE, "riemann_middle", span) for span in spans))
    return np.load(path)


def _matching_steps(captum, truth, our_steps, our_error):
    """Return Captum's better rule, and an estimate of the steps at which it has our error."""
    errors = {
        rule: _relative_error(captum(our_steps, rule), truth)
        for rule in ("gausslegendre", "riemann_middle")
    }
    rule = min(errors, key=errors.get)
    # The error falls as a power of the number of steps. A second run gives that power.
    more_steps = round(our_steps * np.clip(errors[rule] / our_error, 1.15, 4))
    smaller_error = _relative_error(captum(more_steps, rule), truth)
    power = np.log(errors[rule] / smaller_error) / np.log(more_steps / our_steps)
    return rule, int(our_steps * (errors[rule] / our_error) ** (1 / power))


def gradients(options, work):
    """Time both sides from a black baseline, at about the same error. Both errors are measured."""
    import torch
    from safetensors.numpy import load_file

    weights = load_file(options.weights)
    explainer = _resnet_explainer(weights, work)
    device = "cuda" if keras_framework().device.memory and torch.cuda.is_available() else "cpu"
    forward = resnet.torch_function(weights, device)
    batch_size = options.batch or (2 if device == "cpu" else 128)
    print(f"Skewlight runs on {explainer.device}, and Captum on {device}.")
    for name in options.photos:
        image = _normalise(load_photo(name))
        rows = to_rows(image, explainer.schema.features)
        # This call also compiles the model, so the timed call does not.
        first = explainer.explain(rows, ExplainConfig("integrated-gradients", budget=1))
        captum = partial(
            _captum_gradients, forward, device, batch_size, image, int(first.classes[0])
        )
        truth = _true_gradients(captum, work / f"{name}.npy")

        config = ExplainConfig("integrated-gradients", options.max_error)
        explained, our_seconds = timed_call(explainer.explain, rows, config)
        our_error = _relative_error(explained.details["image"][0], truth)
        our_steps = int(explained.evaluations[0])

        steps_path = work / f"{name}-{options.max_error}.json"
        if not steps_path.exists():
            steps_path.write_text(json.dumps(_matching_steps(captum, truth, our_steps, our_error)))
        rule, peer_steps = json.loads(steps_path.read_text())
        # Captum gets an untimed call too.
        captum(8, rule)
        peer_attributions, peer_seconds = timed_call(captum, peer_steps, rule)
        print(
            f"{name}: {our_seconds:.1f} s, {our_steps} gradients, error {our_error:.1%} "
            f"(stated {explained.error[0]:.1%}); "
            f"Captum {peer_seconds:.1f} s, {peer_steps} by {rule}, "
            f"error {_relative_error(peer_attributions, truth):.1%}; "
            f"{peer_seconds / our_seconds:.2f}x",
            flush=True,
        )


def _bad_images():
    def red_square(side, file_format, **settings):
        buffer = io.BytesIO()
        Image.new("RGB", (side, side), "red").save(buffer, file_format, **settings)
        return buffer.getvalue()

    png = red_square(7_200, "PNG")
    jpeg = red_square(7_200, "JPEG", progressive=True, subsampling=0)
    return {
        "noise": np.random.default_rng(0).bytes(1 << 20),
        "13 MB": png + bytes(13_000_000),
        "PNG of 81 million pixels": red_square(9_000, "PNG"),
        "PNG of 52 million pixels, cut short": png[:-2_000],
        "progressive JPEG of 52 million pixels, cut short": jpeg[:-2_000],
        "PNG of 52 million pixels, whole": png,
        "progressive JPEG of 52 million pixels, whole": jpeg,
        "WebP of 13 million pixels, whole": red_square(3_600, "WEBP"),
    }


def _decode(content):
    try:
        Picture(content).pixels(ImageInput(SHAPE))
    except SkewlightError:
        return "set aside"
    return "accepted"


def _report_decoding(name, content):
    peak_before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    outcome, seconds = timed_call(_decode, content)
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_before
    print(f"{name}: {outcome} in {seconds * 1e3:.0f} ms, {kibibytes / 1024:.0f} MiB", flush=True)


def refusals(options, work):
    """Decode each image in a new process, whose peak memory then shows what the image took."""
    context = multiprocessing.get_context("fork")
    # Making the images takes much memory, so that also happens in another process.
    with context.Pool(1) as pool:
        images = pool.apply(_bad_images)
    for name, content in images.items():
        process = context.Process(target=_report_decoding, args=(name, content))
        process.start()
        process.join()


def main():
    parts = {part.__name__: part for part in (regions, gradients, refusals)}
    parser = make_parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--weights", type=Path, help="model.safetensors of timm/resnet50.a1_in1k")
    parser.add_argument("--photos", nargs="+", choices=PHOTOS, default=PHOTOS)
    parser.add_argument("--max-error", type=float, default=0.05)
    parser.add_argument("--batch", type=int, help="Captum's batch size; 2 on a CPU, 128 on a GPU")
    options = parser.parse_args()
    parts[options.part](options, work_folder(options))


if __name__ == "__main__":
    main()
