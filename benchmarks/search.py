"""Searches a second, and the quality of their decisions, against mctx's Stochastic MuZero."""

import json
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from processes import HERE, timed

MDP = Path(__file__).parents[1] / "tests" / "cases" / "layered-long.json"


def measure(options: Namespace) -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as folder:
        out, wide = Path(folder, "run"), Path(folder, "wide.toml")
        train = [
            "train",
            MDP,
            "--behavior",
            "default",
            "--epsilon",
            0.3,
            "--steps",
            200_000,
            "--out",
            out,
        ]
        wide.write_text("network = {width = 128, model_width = 128}")
        timed([sys.executable, "-m", "dyna_cpm", *train, "--config", wide])
        _, lines = timed([options.jax_peers, HERE / "search_peer.py", out, MDP])
    yield from map(json.loads, lines.splitlines())
