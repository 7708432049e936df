"""Explainers' speed at equal true error, beside shap, shapiq and Captum.

Every time is from numpy rows to numpy attributions. With a GPU, the peer is Captum on that GPU.
"""

import warnings
from functools import partial

import numpy as np

from benchmarks import datasets, explainer_peers, measuring
from benchmarks.measuring import least_effort, seconds, true_errors
from skewlight.models import backend

_JUDGED_ROWS = 48
#: shap and shapiq work row by row, so their rate on this many rows holds for any more.
_PEER_ROWS = 64


def rate(explain, rows):
    return len(rows) / seconds(partial(explain, rows))


def race(bundle, rows, method, peers, sizes, efforts, peer_rows=None):
    """For each size: our rate, and the faster peer's, at an error no better than ours."""
    judged = rows[:_JUDGED_ROWS]
    truth, ours = measuring.truth(bundle, judged, method), partial(bundle.explain, method=method)
    error = true_errors(ours(judged).attributions, truth).mean()
    chosen = {
        name: least_effort(peer, judged, truth, error, efforts) for name, peer in peers.items()
    }
    cells, rates = [], {}
    for size in sizes:
        # One row's cost depends on the row, so several take turns.
        batches = [rows[i : i + 1] for i in range(8)] if size == 1 else [rows[:size]]

        def timed(explain, batches=batches, most=None):
            batches = [batch[:most] for batch in batches]
            return sum(map(len, batches)) / seconds(lambda: [explain(batch) for batch in batches])

        if not (peer_rows and rates and size > peer_rows):
            # A peer may work through a large batch in whichever pieces suit it best.
            for most in [peer_rows] if peer_rows else {size, min(size, 256)}:
                for name, peer in peers.items():
                    found = timed(partial(peer, effort=chosen[name][0]), most=most)
                    rates[name] = max(found, rates.get(name, 0))
        best, own = max(rates, key=rates.get), timed(ours)
        cells.append(f"{own:,.0f} / {rates[best]:,.0f} = {own / rates[best]:.1f}x")
    return [f"{error:.1%} / {chosen[best][1]:.1%} ({best})", *cells]


def efficiency(bundle, rows, sizes):
    """Evaluations a second inside explanations, over the bare model's at its best batch."""
    forward, bare = bundle.explainer.model.network.forward, 0
    for size in (2_048, 8_192, 32_768):
        batch = np.resize(rows, (size, rows.shape[1])).astype(np.float32)
        compiled = backend.compile_function(forward, [batch])
        bare = max(
            bare, size / seconds(lambda compiled=compiled, batch=batch: np.asarray(compiled(batch)))
        )
    cells = [f"{bare / 1e6:.1f} M"]
    for size in sizes:
        explain = partial(bundle.explain, rows[:size], method="shapley")
        cells.append(f"{explain().evaluations.sum() / seconds(explain) / bare:.0%}")
    return cells


def trees(name, options, work, sizes):
    import shap
    import xgboost

    import skewlight

    frame, labels = measuring.numeric_table(name, options.data)
    model = xgboost.XGBClassifier(n_estimators=200, max_depth=6).fit(
        frame[:10_000], labels[:10_000]
    )
    folder = work / f"trees-{name}"
    bundle = (
        skewlight.load(folder)
        if folder.exists()
        else skewlight.register(model, frame[:2_000], folder)
    )
    rows = np.resize(frame.to_numpy(np.float32).astype(float), (max(sizes), frame.shape[1]))
    peer = shap.TreeExplainer(
        model, bundle.explainer.baselines.values, feature_perturbation="interventional"
    )
    theirs = partial(peer.shap_values, check_additivity=False)
    gap = np.median(true_errors(bundle.explain(rows[:200]).attributions, theirs(rows[:200])))
    rates = [(rate(bundle.explain, rows[:size]), rate(theirs, rows[:size])) for size in sizes]
    return [
        f"{gap:.0e}",
        *(f"{own:,.0f} / {other:,.0f} = {own / other:.1f}x" for own, other in rates),
    ]


def main():
    parser = datasets.arguments(__doc__)
    parser.add_argument("--tables", nargs="+", default=measuring.DENSE_TABLES)
    parser.add_argument(
        "--parts", nargs="+", default=["shapley", "gradients", "efficiency", "trees"]
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    work, device = datasets.work_folder(options), backend.current_device()
    sizes = (64, 8_192) if device.memory else (1, 64, 10_000)
    results = {
        part: []
        for part in options.parts
        if not (device.memory and part in ("trees", "efficiency"))
    }
    for name in options.tables:
        bundle, weights, rows = measuring.dense_case(name, options, work)
        baseline, label = bundle.explainer.baselines.values[0], f"{name} ({rows.shape[1]})"
        captum = explainer_peers.captum_peers(weights, baseline, "cuda" if device.memory else "cpu")
        growing = np.unique(np.round(2 ** np.arange(1, 14, 0.25)))
        if "shapley" in results and device.memory:
            found = race(
                bundle,
                rows,
                "shapley",
                {"Captum": captum["shapley"]},
                sizes,
                growing[growing <= 2_048][::2],
            )
            results["shapley"].append([label, *found])
        elif "shapley" in results:
            peers = explainer_peers.shapley_peers(measuring.numpy_network(weights), baseline)
            budgets = growing[growing >= max(32, 4 * np.mean((rows != baseline).sum(axis=1)))]
            results["shapley"].append(
                [label, *race(bundle, rows, "shapley", peers, sizes, budgets, _PEER_ROWS)]
            )
        if "gradients" in results:
            peer = {"Captum": captum["integrated-gradients"]}
            results["gradients"].append(
                [label, *race(bundle, rows, "integrated-gradients", peer, sizes, growing)]
            )
        if "efficiency" in results:
            results["efficiency"].append([label, *efficiency(bundle, rows, sizes)])
        if "trees" in results:
            results["trees"].append([label, *trees(name, options, work, sizes)])
    second = {"efficiency": "Bare model, rows/s", "trees": "Difference"}
    for part, rows in results.items():
        print(
            f"{part} on {device.name}"
            + ("" if part == "efficiency" else "; rows/s, ours / the peer's")
        )
        datasets.print_table(
            ["Table (features)", second.get(part, "True error"), *(f"{n:,} rows" for n in sizes)],
            rows,
        )


if __name__ == "__main__":
    main()
