"""Whether `error` can be trusted: true errors of networks, trees and black boxes, row by row."""

import numpy as np

import skewlight
from benchmarks import datasets, measuring
from skewlight.explainers.base import ROUNDING_FLOOR

ROWS = 300


def judge(label, bundle, rows, method, truth, bounds):
    results = []
    for bound in bounds:
        found = bundle.explain(rows, method=method, max_error=bound)
        errors = measuring.true_errors(found.attributions, truth)
        within, honest = errors < 1.5 * bound, errors < np.maximum(2 * found.error, ROUNDING_FLOOR)
        figures = within.mean(), honest.mean(), found.converged.mean()
        results.append(
            [
                label,
                method,
                bound,
                f"{found.evaluations.mean():,.0f}",
                *(f"{x:.1%}" for x in figures),
            ]
        )
    return results


def main():
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.svm import SVR

    parser = datasets.arguments(__doc__)
    parser.add_argument("--tables", nargs="+", default=measuring.DENSE_TABLES)
    options = parser.parse_args()
    work, results = datasets.work_folder(options), []
    for name in options.tables:
        network, _, rows = measuring.dense_case(name, options, work)
        rows = rows[: ROWS if rows.shape[1] < 100 else ROWS // 2]
        frame, labels = measuring.numeric_table(name, options.data)
        others = {
            "trees": GradientBoostingClassifier(
                n_estimators=60, max_depth=5, max_features="sqrt", random_state=0
            ),
            "black box": SVR(gamma=2 / rows.shape[1]),
        }
        bundles = {"network": network}
        for kind, model in others.items():
            folder, count = work / f"errors-{kind}-{name}", 3_000 if kind == "trees" else 60
            if not folder.exists():
                skewlight.register(model.fit(frame[:count], labels[:count]), frame[:300], folder)
            bundles[kind] = skewlight.load(folder)
        for kind, bundle in bundles.items():
            # The black box's truth is costly where it can't be exact.
            own = rows[: 40 if kind == "black box" and rows.shape[1] > 16 else None]
            label, truth = f"{name}, {kind}", measuring.truth(bundle, own, "shapley")
            results += judge(label, bundle, own, "kernel-shap", truth, (0.05, 0.02))
            results += judge(label, bundle, own, "sampled-shapley", truth, (0.05,))
        method = "integrated-gradients"
        results += judge(
            f"{name}, network",
            network,
            rows,
            method,
            measuring.truth(network, rows, method),
            (0.05, 0.02),
        )
    headers = [
        "Model",
        "Method",
        "Bound",
        "Evaluations",
        "Under 1.5 x bound",
        "Under 2 x error",
        "Met the bound",
    ]
    datasets.print_table(headers, results)


if __name__ == "__main__":
    main()
