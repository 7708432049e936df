"""The speed of Skewlight's explainers beside their peers, at equal error.

shapley     Against shap and shapiq. On a GPU, against Captum's permutation sampling.
gradients   Integrated Gradients, against Captum.
trees       Against shap's TreeExplainer.
efficiency  Evaluations a second inside an explanation, as a share of the bare model's.

Every time is from numpy rows to numpy attributions. A peer is timed on the very rows that
Skewlight is timed on. Where that would take too long, no ratio is given.
"""

import json
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

import skewlight
from benchmarks import dense_networks, explainer_peers
from benchmarks.command_line import make_parser, print_table, work_folder
from benchmarks.measuring import median_seconds, relative_errors, true_attributions
from skewlight.models.keras.framework import keras_framework

#: Errors are measured on this many rows.
_JUDGED_ROWS = 48
#: The efforts that a peer may get. Each is about 19% more than the one before.
_EFFORTS = np.unique(np.round(2 ** np.arange(1, 14, 0.25)).astype(int))
#: Captum is also tried on pieces of this many rows, which can suit a CPU's cache better.
_CAPTUM_PIECE_ROWS = 256


class MatchedPeer(NamedTuple):
    name: str
    #: A function from rows to attributions, at the effort that matches Skewlight's error.
    explain: object
    error: float


def matching_effort(peer, rows, truth, our_error, efforts):
    """Return the highest effort at which the peer is still no more accurate than Skewlight.

    Also return the peer's error there. If even the lowest effort is more accurate, that is used.
    """
    match = None
    for effort in efforts.tolist():
        error = float(relative_errors(peer(rows, effort), truth).mean())
        if match and error < our_error:
            break
        match = (effort, error)
    return match


def match_peers(network, method, peers, efforts):
    """Return Skewlight's error, and the peers set to that error.

    The search is slow and does not depend on timing, so its results are kept beside the bundle.
    """
    bundle = network.bundle
    rows = network.rows[:_JUDGED_ROWS]
    truth = true_attributions(bundle, rows, method)
    our_error = relative_errors(bundle.explain(rows, method=method).attributions, truth).mean()
    matched_peers = []
    for name, peer in peers.items():
        path = bundle.folder.with_name(f"{bundle.folder.name}-{method}-{name}-{our_error:.4f}.json")
        if not path.exists():
            path.write_text(json.dumps(matching_effort(peer, rows, truth, our_error, efforts)))
        effort, error = json.loads(path.read_text())
        matched_peers.append(MatchedPeer(name, partial(peer, effort=effort), error))
    return our_error, matched_peers


def rows_per_second(explain, rows, size, piece_rows=None, is_warm=False):
    """Time the explanation of `size` rows, in one call or in pieces of `piece_rows`."""
    # The cost of a single row depends on the row, so eight rows take turns.
    timed_rows = rows[: 8 if size == 1 else size]
    step = piece_rows or size
    batches = [timed_rows[start : start + step] for start in range(0, len(timed_rows), step)]
    return len(timed_rows) / median_seconds(lambda: list(map(explain, batches)), is_warm)


def peer_rows_per_second(peer, rows, size):
    if peer.name != "Captum":
        # shap and shapiq compile nothing, so a long run needs no untimed call before it.
        return rows_per_second(peer.explain, rows, size, is_warm=size > 1)
    piece_sizes = {size, min(size, _CAPTUM_PIECE_ROWS)}
    return max(rows_per_second(peer.explain, rows, size, piece) for piece in piece_sizes)


def format_rates(our_rate, peer_rate):
    return f"{our_rate:,.0f} / {peer_rate:,.0f} = {our_rate / peer_rate:.1f}x"


def race(network, method, peers, efforts, options):
    """Return Skewlight's error, and for each size its rate beside the fastest peer's."""
    our_error, matched_peers = match_peers(network, method, peers, efforts)
    explain = partial(network.bundle.explain, method=method)
    errors = ", ".join(f"{peer.name} {peer.error:.1%}" for peer in matched_peers)
    cells = [f"{our_error:.1%} ({errors})"]
    # A peer's latest rate only decides whether it is run at the next size. It is never reported.
    latest_rates = {peer.name: np.inf for peer in matched_peers}
    for size in sorted(options.sizes):
        our_rate = rows_per_second(explain, network.rows, size)
        rates = {
            peer.name: peer_rows_per_second(peer, network.rows, size)
            for peer in matched_peers
            if size / latest_rates[peer.name] <= options.peer_seconds
        }
        latest_rates |= rates
        if rates:
            fastest = max(rates, key=rates.get)
            cells.append(f"{format_rates(our_rate, rates[fastest])} ({fastest})")
        else:
            cells.append(f"{our_rate:,.0f} (no peer run)")
    return cells


def has_gpu():
    return bool(keras_framework().device.memory)


def shapley(table_name, options, work):
    network = dense_networks.dense_network(table_name, options.data, work, _row_count(options))
    baseline = network.bundle.explainer.baselines.values[0]
    if has_gpu():
        peers = {"Captum": explainer_peers.captum_shapley_peer(network.weights, baseline, "cuda")}
        efforts = _EFFORTS[_EFFORTS <= 2_048][::2]
    else:
        peers = {
            "shap": explainer_peers.shap_peer(network.weights, baseline),
            "shapiq": explainer_peers.shapiq_peer(network.weights, baseline),
        }
        # With fewer coalitions than this, the peers' regressions are unstable.
        mean_players = (network.rows != baseline).sum(axis=1).mean()
        efforts = _EFFORTS[np.searchsorted(_EFFORTS, max(32, 4 * mean_players)) :]
    return race(network, "shapley", peers, efforts, options)


def gradients(table_name, options, work):
    network = dense_networks.dense_network(table_name, options.data, work, _row_count(options))
    baseline = network.bundle.explainer.baselines.values[0]
    device = "cuda" if has_gpu() else "cpu"
    peers = {"Captum": explainer_peers.captum_gradients_peer(network.weights, baseline, device)}
    return race(network, "integrated-gradients", peers, _EFFORTS, options)


def trees(table_name, options, work):
    """Both sides are exact, so the first cell is the median difference between them."""
    import shap
    import xgboost

    features, labels = dense_networks.numeric_table(table_name, options.data)
    model = xgboost.XGBClassifier(n_estimators=200, max_depth=6)
    model.fit(features[:10_000], labels[:10_000])
    folder = work / f"trees-{table_name}"
    if not folder.exists():
        skewlight.register(model, features[:2_000], folder)
    bundle = skewlight.load(folder)
    # XGBoost compares values in 32 bits, so both sides get values that 32 bits can hold.
    values = features.to_numpy(np.float32).astype(float)
    rows = np.resize(values, (_row_count(options), features.shape[1]))
    peer = shap.TreeExplainer(
        model, bundle.explainer.baselines.values, feature_perturbation="interventional"
    )
    peer_explain = partial(peer.shap_values, check_additivity=False)
    differences = relative_errors(bundle.explain(rows[:200]).attributions, peer_explain(rows[:200]))
    cells = [f"{np.median(differences):.0e}"]
    for size in sorted(options.sizes):
        our_rate = rows_per_second(bundle.explain, rows, size)
        cells.append(format_rates(our_rate, rows_per_second(peer_explain, rows, size)))
    return cells


def _bare_model_rate(bundle, rows, batch_size):
    batch = np.resize(rows, (batch_size, rows.shape[1])).astype(np.float32)
    network = bundle.explainer.model.network
    compiled = network.framework.compile(network.forward, [batch])
    return batch_size / median_seconds(lambda: np.asarray(compiled(batch)))


def efficiency(table_name, options, work):
    """A share can pass 100%, because the bare model's input is copied in and mixed rows are not."""
    network = dense_networks.dense_network(table_name, options.data, work, _row_count(options))
    bare_rate = max(
        _bare_model_rate(network.bundle, network.rows, size) for size in (2_048, 8_192, 32_768)
    )
    cells = [f"{bare_rate / 1e6:.1f} M"]
    for size in sorted(options.sizes):
        explain = partial(network.bundle.explain, network.rows[:size], method="shapley")
        cells.append(f"{explain().evaluations.sum() / median_seconds(explain) / bare_rate:.0%}")
    return cells


def _row_count(options):
    return max(10_000, *options.sizes)


#: For each part: its function, and the header of the first cell that the function returns.
PARTS = {
    "shapley": (shapley, "True error"),
    "gradients": (gradients, "True error"),
    "trees": (trees, "Difference"),
    "efficiency": (efficiency, "Bare model, rows/s"),
}


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--tables", nargs="+", default=dense_networks.TABLES)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1, 64, 10_000], help="in rows")
    parser.add_argument(
        "--peer-seconds", type=float, default=60, help="skip a peer that would take longer"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    work = work_folder(options)
    print(f"On {keras_framework().device.name}. Rates are rows a second, Skewlight's first.")
    size_headers = [f"{size:,} rows" for size in sorted(options.sizes)]
    for name in options.parts:
        measure, first_header = PARTS[name]
        rows = [[table_name, *measure(table_name, options, work)] for table_name in options.tables]
        print_table([name, first_header, *size_headers], rows)


if __name__ == "__main__":
    main()
