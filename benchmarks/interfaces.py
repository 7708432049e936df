"""Seconds for every command, page and API call, from a small model to awkwardly large ones."""

import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from itertools import chain

import numpy as np
import pandas as pd
import requests

from benchmarks import datasets
from harness.running import free_port, wait_for
from harness.web import Client
from skewlight.demo import flights
from skewlight.models.backend import load_keras
from skewlight.store.database import Database
from skewlight.web.token_file import TokenFile

#: Training rows (and as many events), features, classes, and the categories of one more feature.
CASES = {
    "small": (2_000, 5, 2, 0),
    "usual": (100_000, 30, 2, 0),
    "tenfold": (1_000_000, 30, 2, 0),
    "500 features": (20_000, 500, 2, 0),
    "100 classes": (50_000, 30, 100, 0),
    "100,000 categories": (300_000, 10, 2, 100_000),
}


def prepare(folder, count, width, classes, categories):
    """A trained network, its table, and events whose last fifth has a broken feature."""
    random, keras = np.random.default_rng(0), load_keras()
    values = random.normal(size=(2 * count, width)).astype(np.float32).round(3)
    weights = random.normal(size=(width, classes)) * random.exponential(size=(width, 1)) ** 2
    scores = values[:count] @ weights * 2 / np.linalg.norm(weights[:, 0])
    scores[:, 0] += 5 * (classes == 2)
    labels = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    table, outputs = pd.DataFrame(values).add_prefix("x"), 1 if classes == 2 else classes
    loss = "binary_crossentropy" if classes == 2 else "sparse_categorical_crossentropy"
    broken = f"x{np.abs(weights).sum(axis=1).argmax()}"
    table.loc[2 * count - count // 5 :, broken] += 3
    if categories:
        numbers = list(table)
        table["shop"] = [f"{code:06}" for code in random.permutation(2 * count) % categories]
        table.loc[: categories - 1, "shop"] = [f"{code:06}" for code in range(categories)]
        model = flights.train_network(table[:count], labels, ["shop"], numbers, epochs=1)
        served = flights.serve(model, table[count:])
    else:
        layers = [keras.layers.Dense(size, "relu") for size in (128, 64)]
        last = keras.layers.Dense(outputs, "sigmoid" if classes == 2 else "softmax")
        model = keras.Sequential([keras.Input((width,)), *layers, last])
        model.compile("adam", loss)
        model.fit(values[:count][:100_000], labels[:100_000], 64, epochs=4, verbose=0)
        served = model.predict(table[count:].to_numpy(), 8_192, verbose=0).squeeze()
    model.save(folder / "model.keras")
    table[:count].assign(label=labels).to_csv(folder / "training.csv", index=False)
    table[count : count + 1].to_csv(folder / "row.csv", index=False)
    table[count : count + 1_000].to_csv(folder / "rows.csv", index=False)
    times = np.datetime64("2026-01-01T00:00:00") + np.arange(count) * np.timedelta64(1, "s")
    with open(folder / "events.jsonl", "wb") as file:
        flights.write_events(file, table[count:], served, times, "e")


COMMANDS = [
    "--help",
    "register model.keras training.csv --out bundle --label label",
    "explain bundle row.csv",
    "explain bundle rows.csv --json",
    "run bundle --source events.jsonl",
    "status",
    "alerts",
    "audit export --out all.jsonl",
    "audit verify",
    "audit verify all.jsonl",
    "audit reconcile",
    "counterfactuals bundle row.csv",
    "anchor bundle row.csv",
    "lime bundle row.csv",
    "similar bundle row.csv",
    "summarise",
    "report bundle training.csv --out report.html",
    "dashboards export grafana",
]
CALLS = [
    *(("GET", path, None) for path in ("/", "/alerts/1", "/queue", "/records/1", "/log")),
    *(("GET", path, None) for path in ("/what-if", "/metrics", "/api/queue/summary")),
    ("POST", "/api/queue/next", None),
    ("POST", "/api/records/1/verdicts", {"verdict": "correct"}),
    ("POST", "/what-if", {"record": 1, "features": {"x0": 2}}),
    *(("POST", f"/api/records/1/{name}", {}) for name in ("counterfactuals", "anchor", "lime")),
    ("POST", "/api/records/1/similar", {}),
    ("POST", "/api/reports", {}),
]


def command(folder, line):
    """Whatever else it prints on standard error is a framework's noise, and is shown."""
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "skewlight", *line.split()]
    done = subprocess.run(arguments, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    seconds = time.perf_counter() - started
    noise = [own for own in done.stderr.decode().splitlines() if own[8:10] != "Z "]
    if noise:
        print(f"{folder.name}: {line}:", *noise[-3:], file=sys.stderr)
    return "failed" if done.returncode else f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}"


def calls(folder):
    """The second of two, since the first may compile."""
    address = f"127.0.0.1:{free_port()}"
    serve = [sys.executable, "-m", "skewlight", "serve", "--listen", address]
    with subprocess.Popen(serve, cwd=folder, stderr=subprocess.DEVNULL) as server:
        web = Client(f"http://{address}")
        with closing(Database(f"sqlite:///{folder}/skewlight.db")) as database:
            token_file = TokenFile(database)

        def answers():
            with suppress(requests.ConnectionError):
                web.headers["Authorization"] = f"Bearer {token_file.read()}"
                return web.post("/api/explain", json={"record": 1}).ok

        try:
            wait_for(answers)
            for method, path, body in CALLS:
                for _ in range(2):
                    answer = web.request(method, path, json=body)
                    if (seconds := answer.elapsed.total_seconds()) > 5:
                        break
                yield f"{method} {path}", f"{seconds:.2g}" if answer.ok else answer.status_code
        finally:
            server.terminate()


def main():
    parser = datasets.arguments(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--only-prepare", action="store_true")
    options = parser.parse_args()
    work, results = datasets.work_folder(options), []
    for name in options.cases:
        if not ((folder := work / name) / "events.jsonl").exists():
            folder.mkdir(exist_ok=True)
            prepare(folder, *CASES[name])
        if not options.only_prepare:
            for made in "bundle", "skewlight-keys":
                shutil.rmtree(folder / made, ignore_errors=True)
            for path in folder.glob("skewlight.db*"):
                path.unlink()
            results.append({})
            for what, seconds in chain(
                ((own, command(folder, own)) for own in COMMANDS), calls(folder)
            ):
                print(f"{name}: {what}: {seconds}", file=sys.stderr)
                results[-1][what] = seconds
    rows = [[f"`{what}`", *(own[what] for own in results)] for what in next(iter(results), ())]
    datasets.print_table(["Seconds", *options.cases], rows)


if __name__ == "__main__":
    main()
