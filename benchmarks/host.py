"""Gymnasium's CartPole-v1, stepped in Python, against sb3-contrib's RecurrentPPO."""

import json
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import joblib
from processes import answer, timed

STEPS = 100_000


def measure(options: Namespace) -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as out:
        command = ["train", "gymnasium:CartPole-v1", "--steps", STEPS, "--out", out]
        seconds, _ = timed([sys.executable, "-m", "dyna_cpm", *command])
        score = json.loads(Path(out, "summary.json").read_text())["score"]["mean"]

    # Threads can slow so small a network, so the peer gets whichever number suits it.
    def evaluation(threads: int) -> float:
        return answer(options.torch_peers, "host_peer.py", 4096, threads)["seconds"]

    threads = min({1, joblib.cpu_count()}, key=evaluation)
    theirs = answer(options.torch_peers, "host_peer.py", STEPS, threads)
    yield {
        "name": f"gymnasium:CartPole-v1, {STEPS:,} steps",
        "peer": "sb3-contrib RecurrentPPO",
        "ratio": theirs["seconds"] / seconds,
        "dyna_cpm": {"seconds": seconds, "score": score},
        "recurrent_ppo": theirs,
    }
