"""The options that the benchmarks share, and the printing of their results."""

import argparse
import tempfile
from pathlib import Path


def make_parser(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help="the folder of tables; see docs/benchmarks.md")
    parser.add_argument("--work", type=Path, help="a folder that keeps models between runs")
    return parser


def work_folder(options):
    """Return the --work folder, or a new temporary folder if none was given."""
    folder = options.work or Path(tempfile.mkdtemp(prefix="skewlight-benchmark-"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def print_table(headers, rows):
    """Print a Markdown table."""
    print("\n| " + " | ".join(headers) + " |")
    print("|" + "---|" * len(headers))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
