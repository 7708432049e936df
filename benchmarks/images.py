"""Images beside their peers, and what a bad image costs.

    python -m benchmarks.images regions
    python -m benchmarks.images gradients --weights model.safetensors --work DIR
    python -m benchmarks.images refusals

`regions` needs the saliency package; `gradients` needs torch, captum and safetensors. True
attributions and the peer's errors are kept in the work folder, so a second run only times.
"""

import argparse
import io
import json
import multiprocessing
import resource
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.stats import spearmanr
from skimage import data

from benchmarks import resnet
from benchmarks.measuring import seconds
from skewlight.explainers.explainer import ExplainConfig
from skewlight.explainers.media import make_explainer
from skewlight.explainers.regions.xrai import xrai
from skewlight.models.backend import current_device
from skewlight.models.keras.adapter import KerasAdapter
from skewlight.schema.base import SkewlightError
from skewlight.schema.features import Feature, Schema
from skewlight.schema.media import ImageInput
from skewlight.schema.outputs import Output
from skewlight.schema.pictures import Picture
from skewlight.tables.columns import to_rows

PHOTOS = ("chelsea", "coffee", "astronaut", "rocket")
TRUE_STEPS = 1_536


def photo(name):
    """The middle square at 224 x 224, from 0 to 1."""
    whole = getattr(data, name)()
    side = min(whole.shape[:2])
    top, left = ((size - side) // 2 for size in whole.shape[:2])
    square = Image.fromarray(whole[top : top + side, left : left + side])
    return np.asarray(square.resize((224, 224)), np.float32) / 255


def regions(options):
    """Both get the same pixel attributions: ResNet-50's if they are at hand, else a rough field."""
    from saliency.core import XRAI

    for name in PHOTOS:
        image, known = photo(name), options.work / f"{name}.npy"
        rough = np.random.default_rng(0).normal(0.1, 1, image.shape[:2]) * image.mean(axis=2)
        values = np.load(known) if known.exists() else rough

        def theirs(image=image, values=values):
            return XRAI().GetMask(image, None, base_attribution=np.dstack([values] * 3))

        own, peer = seconds(lambda i=image, v=values: xrai(i, v)), seconds(theirs)
        agreement = spearmanr(xrai(image, values).ravel(), theirs().ravel()).statistic
        print(
            f"{name} ({'ResNet-50' if known.exists() else 'rough field'}): {own * 1e3:.0f} ms, "
            f"saliency {peer * 1e3:.0f} ms, {peer / own:.0f}x; rank correlation {agreement:.4f}"
        )


def _explainer(weights, work):
    if not (path := work / "resnet.keras").exists():
        resnet.in_keras(weights).save(path)
    black, white = (tuple(((light - resnet.MEAN) / resnet.DEVIATION).tolist()) for light in (0, 1))
    features = (
        Feature("image", "image", image=ImageInput((224, 224, 3), black, white), tensor="image"),
    )
    baselines, output = (
        to_rows(["black"], features),
        Output("multiclass", "logit", tuple(map(str, range(1000)))),
    )
    return make_explainer(
        KerasAdapter(path).bind(baselines, "logit"), Schema(features), output, baselines
    )


def gradients(options):
    """In 32 bits, from a black baseline. Captum is timed at the steps that give the same error."""
    import torch
    from captum.attr import IntegratedGradients
    from safetensors.numpy import load_file

    weights = load_file(options.weights)
    explainer = _explainer(weights, options.work)
    device = "cuda" if current_device().memory and torch.cuda.is_available() else "cpu"
    peer = IntegratedGradients(resnet.in_torch(weights, device))
    black = np.broadcast_to(-resnet.MEAN / resnet.DEVIATION, (224, 224, 3))
    print(f"On {explainer.device} and torch's {device}." + " GPU: not run." * (device == "cpu"))
    for name in options.photos:
        image = (photo(name) - resnet.MEAN) / resnet.DEVIATION
        rows = to_rows(image, explainer.schema.features)
        target = int(
            explainer.explain(rows, ExplainConfig("integrated-gradients", budget=1)).classes[0]
        )

        def captum(steps, rule="gausslegendre", span=(0, 1), image=image, target=target):
            start, end = (
                torch.tensor(black + at * (image - black), device=device)[None].float()
                for at in span
            )
            size = options.batch or (2 if device == "cpu" else 128)
            found = peer.attribute(
                end, start, target, n_steps=steps, method=rule, internal_batch_size=size
            )
            return found[0].sum(2).cpu().numpy()

        if not (known := options.work / f"{name}.npy").exists():
            # Finer near the baseline, where the gradient changes fastest.
            cuts = np.linspace(0, 1, 13) ** 2
            spans = pairwise(cuts)
            np.save(known, sum(captum(TRUE_STEPS // 12, "riemann_middle", span) for span in spans))
        truth = np.load(known)

        def error(found, truth=truth):
            return float(np.abs(found - truth).sum() / np.abs(truth).sum())

        began = time.perf_counter()
        found = explainer.explain(rows, ExplainConfig("integrated-gradients", options.max_error))
        own, own_error, count = (
            time.perf_counter() - began,
            error(found.details["image"][0]),
            int(found.evaluations[0]),
        )
        if not (tried := options.work / f"{name}-{options.max_error}.json").exists():
            errors = {
                rule: error(captum(count, rule)) for rule in ("gausslegendre", "riemann_middle")
            }
            rule = min(errors, key=errors.get)
            # The error falls as a power of the steps; a second point gives that power.
            second = round(count * np.clip(errors[rule] / own_error, 1.15, 4))
            power = np.log(errors[rule] / error(captum(second, rule))) / np.log(second / count)
            tried.write_text(
                json.dumps([rule, int(count * (errors[rule] / own_error) ** (1 / power))])
            )
        rule, steps = json.loads(tried.read_text())
        captum(8)
        began = time.perf_counter()
        their_error, theirs = error(captum(steps, rule)), time.perf_counter() - began
        print(
            f"{name}: {own:.1f} s, {count} gradients, error {own_error:.1%} "
            f"(stated {found.error[0]:.1%}); Captum {theirs:.1f} s, {steps} by {rule}, "
            f"error {their_error:.1%}; {theirs / own:.2f}x",
            flush=True,
        )


def _bad_images():
    def saved(size, format, **settings):
        Image.new("RGB", (size, size), "red").save(buffer := io.BytesIO(), format, **settings)
        return buffer.getvalue()

    png, jpeg = saved(7_200, "PNG"), saved(7_200, "JPEG", progressive=True, subsampling=0)
    return {
        "noise": np.random.default_rng(0).bytes(1 << 20),
        "13 MB": png + bytes(13_000_000),
        "PNG of 81 million pixels": saved(9_000, "PNG"),
        "PNG of 52 million pixels, cut short": png[:-2_000],
        "progressive JPEG of 52 million pixels, cut short": jpeg[:-2_000],
        "PNG of 52 million pixels, whole": png,
        "progressive JPEG of 52 million pixels, whole": jpeg,
        "WebP of 13 million pixels, whole": saved(3_600, "WEBP"),
    }


def _attempt(content, results):
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    try:
        Picture(content).pixels(ImageInput((224, 224, 3)))
        outcome = "accepted"
    except SkewlightError:
        outcome = "set aside"
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    results.put(
        f"{outcome} in {(time.perf_counter() - began) * 1e3:.0f} ms, {grown / 1024:.0f} MiB"
    )


def refusals(options):
    """Each in a process of its own, whose peak memory then tells what the image took."""
    context = multiprocessing.get_context("fork")
    with context.Pool(1) as pool:
        images = pool.apply(_bad_images)
    for name, content in images.items():
        process = context.Process(target=_attempt, args=(content, results := context.Queue()))
        process.start()
        print(f"{name}: {results.get()}")
        process.join()


def main():
    parts = {part.__name__: part for part in (regions, gradients, refusals)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--weights", type=Path, help="model.safetensors of timm/resnet50.a1_in1k")
    parser.add_argument("--work", type=Path, default=Path("build/images"))
    parser.add_argument("--photos", nargs="+", choices=PHOTOS, default=PHOTOS)
    parser.add_argument("--max-error", type=float, default=0.05)
    parser.add_argument("--batch", type=int, help="Captum's; by default the fastest that was found")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    parts[options.part](options)


if __name__ == "__main__":
    main()
