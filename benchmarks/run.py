"""Runs the benchmarks, and writes their ratios and figures to runs/bench/."""

import argparse
import importlib
import json
import time
from pathlib import Path

import joblib

from dyna_cpm.core.storage import RUNS, write_json

SECTIONS = (
    "timings",
    "search",
    "host",
    "logs",
    "one_step",
    "tables",
    "races",
    "races_of_16",
    "bsuite_scores",
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--torch-peers", required=True, help="A Python with d3rlpy, EconML and sb3."
    )
    parser.add_argument(
        "--jax-peers", required=True, help="A Python with rejax, mctx and this project."
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--cases", nargs="+", help="Only the cases whose names hold one of these.")
    parser.add_argument("--seeds", type=int, help="For logs, one_step and bsuite_scores.")
    options = parser.parse_args()
    options.wanted = lambda name: not options.cases or any(x in name for x in options.cases)

    folder, rows = RUNS / "bench", []
    folder.mkdir(parents=True, exist_ok=True)
    kept = folder / time.strftime("%Y%m%d-%H%M%S.json")
    for section in options.only:
        for row in importlib.import_module(section).measure(options):
            print(json.dumps(row), flush=True)
            rows.append(row)
            summary = {
                "cores": joblib.cpu_count(),
                "comparisons": [row for row in rows if "ratio" in row],
                "figures": [row for row in rows if "ratio" not in row],
            }
            for path in (kept, Path(folder, "summary.json")):
                write_json(path, summary)
    print(f"Saved in {folder}")
