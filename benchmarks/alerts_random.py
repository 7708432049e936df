"""Random faults on shuffled traffic: what pages, beside other monitors and their rules."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import sqlalchemy as sa

from benchmarks import datasets, faults, rules
from harness.pipeline import pipeline
from skewlight.monitors.window_store import EXPLAINED_COLUMNS, to_explained
from skewlight.store.tables import explanations, records

WINDOW = 2_000
#: Skewlight's constants are chosen on the first two tables only.
TUNED_ON = ("adult", "bike")
MODELS = [
    (name, kind)
    for name in (*TUNED_ON, "bank_marketing", "spambase")
    for kind in ("network", "trees")
]
MODELS += [("flights", "network"), ("flights", "trees"), ("outcomes", "network")]
_PEER_WINDOWS = 14


def prepare(name, kind, options, work):
    """The bundle, its training half and the half that stands for live traffic."""
    trained, pool = datasets.shuffled_halves(datasets.load_table(name, options.data))
    flagged = 0.025 if name == "flights" else None
    return datasets.bundle_for(work / f"{name}-{kind}", kind, trained, flagged), trained, pool


def draw(pool, count, random):
    rows = random.choice(len(pool.labels), count, replace=count > len(pool.labels))
    return pool.take(rows).features


def one_trial(bundle, trained, pool, random):
    before = WINDOW + int(random.integers(250))
    rows = draw(pool, before + WINDOW, random)
    fault = faults.inject(trained, rows[before:], random)
    with pipeline(bundle) as run:
        run.feed(pd.concat([rows[:before], fault.rows]), prefix=f"{random.integers(1 << 40)}-")
        pages = run.pages()
        query = sa.select(*EXPLAINED_COLUMNS).where(
            records.c.id == explanations.c.record_id, records.c.position > before
        )
        with run.database.read() as connection:
            sample = to_explained(bundle, connection.execute(query).all(), [])
    moved, flipped = faults.harm(bundle, rows[before:], fault.rows)
    result = {
        "kind": fault.kind,
        "features": fault.features,
        "share": fault.share,
        "moved": moved,
        "flipped": flipped,
    }
    result["verdict"] = "invisible" if fault.invisible else faults.verdict(moved, flipped)
    result["pages"], result["paged"] = (
        len(pages),
        any(page["events_seen"] > before for page in pages),
    )
    result["right"] = bool(pages) and pages[0]["feature"] in fault.features
    return result | rules.score_rules(
        bundle, trained, fault.rows, sample.attributions, sample.weights
    ), fault.rows


def summarise(label, trials):
    harmful, harmless = (trials[trials.verdict == verdict] for verdict in ("harmful", "harmless"))
    caught = harmful[harmful.paged]

    def share(part, whole):
        return f"{part}/{whole} ({part / max(whole, 1):.1%})"

    return [
        label,
        len(trials),
        share(len(caught), len(harmful)),
        share(caught.right.sum(), len(caught)),
        share((harmless.pages > 0).sum(), len(harmless)),
        (trials.pages > 1).sum(),
    ]


def errors(flags, trials):
    harmful = trials.verdict == "harmful"
    return int((harmful & ~flags).sum()), int((~harmful & flags).sum())


def compare(trials, options, folder):
    judged = trials[trials.verdict.isin(["harmful", "harmless"])]
    rows = [["Skewlight, at its defaults", len(judged), *errors(judged.pages > 0, judged)]]
    for rule in rules.RULES:
        rows.append(
            [
                f"{rule}, best threshold",
                len(judged),
                *rules.best_in_hindsight(judged[rule], judged.verdict == "harmful"),
            ]
        )
    subset = judged[judged.number < _PEER_WINDOWS]
    rows.append(["Skewlight, on the peers' subset", len(subset), *errors(subset.pages > 0, subset)])
    for peer in ("evidently", "nannyml"):
        if python := getattr(options, peer):
            script = Path(__file__).with_name("drift_peers.py")
            output = subprocess.run(
                [python, "-I", script, peer, folder], stdout=subprocess.PIPE, check=True, text=True
            )
            flagged = (subset.model + "." + subset.number.astype(str)).map(
                json.loads(output.stdout.splitlines()[-1])
            )
            rows.append([f"{peer}, any column", len(subset), *errors(flagged > 0, subset)])
            rows.append(
                [f"{peer}, half of the columns", len(subset), *errors(flagged >= 0.5, subset)]
            )
    datasets.print_table(
        ["Rule", "Faults", "Missed", "Needless", "Sum"], [[*row, sum(row[2:])] for row in rows]
    )


def main():
    parser = datasets.arguments(__doc__)
    parser.add_argument("--faults", type=int, default=50, help="for each model")
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument(
        "--tuning", action="store_true", help="only the tables that constants are chosen on"
    )
    for peer in ("evidently", "nannyml"):
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="the Python of its environment")
    options = parser.parse_args()
    work, results = datasets.work_folder(options), []
    windows = work / f"windows-{options.seed}"
    windows.mkdir(exist_ok=True)
    for index, (name, kind) in enumerate(MODELS[: 2 * len(TUNED_ON)] if options.tuning else MODELS):
        bundle, trained, pool = prepare(name, kind, options, work)
        model = f"{name}-{kind}"
        trained.features[:24_000].to_parquet(windows / f"{model}.reference.parquet")
        for number in range(options.faults):
            result, rows = one_trial(
                bundle, trained, pool, np.random.default_rng([options.seed, index, number])
            )
            results.append(result | {"model": model, "number": number, "tuned": name in TUNED_ON})
            if number < _PEER_WINDOWS and result["verdict"] in ("harmful", "harmless"):
                rows.to_parquet(windows / f"{model}.{number}.parquet")
    trials = pd.DataFrame(results)
    trials.to_json(work / "trials.jsonl", orient="records", lines=True)
    groups = [*trials.groupby("model", sort=False), ("Tuning tables", trials[trials.tuned])]
    groups += [("Other tables", trials[~trials.tuned]), ("All", trials)]
    headers = [
        "Model",
        "Faults",
        "Harmful that page",
        "Right feature first",
        "Harmless that page",
        "Paged twice",
    ]
    datasets.print_table(headers, [summarise(*group) for group in groups])
    moving = trials[(trials.verdict == "harmful") & (trials.moved >= 0.1)]
    flipping = trials[(trials.verdict == "harmful") & (trials.moved < 0.1)]
    print(f"Of those with a harm of 0.10 or more, {moving.paged.sum()}/{len(moving)} page.")
    print(f"Of those that are harmful by flips alone, {flipping.paged.sum()}/{len(flipping)} page.")
    print("Verdicts:", trials.verdict.value_counts().to_dict())
    compare(trials, options, windows)


if __name__ == "__main__":
    main()
