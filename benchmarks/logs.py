"""`improve` beside d3rlpy's discrete CQL and FQE, on the logs of the study `logs` and on sepsis."""

import json
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import jax
import numpy as np
from sklearn.preprocessing import OneHotEncoder

from dyna_cpm.app.config import Request
from dyna_cpm.app.jax_setup import prepare_jax
from dyna_cpm.app.studies.hidden_problems import sepsis
from dyna_cpm.app.studies.log_problems import PROBLEMS
from dyna_cpm.app.studies.log_trials import (
    Columns,
    Player,
    Problem,
    attempt,
    observations_of,
    rows_of,
)
from dyna_cpm.core.settings import LogExperiment
from dyna_cpm.data.translation import placed

CASES = PROBLEMS | {"hidden_sepsis": sepsis}
TUNED = ("hidden_sepsis",)
"""On these FQE runs with a grid of settings, and the error of each is reported."""


def run_peer(python: str, problem: Problem, seed: int, tuned: bool, folder: Path) -> dict:
    log, counts = problem.log, problem.log.schema.category_counts
    encoder = OneHotEncoder(
        categories=[range(count) for count in counts], handle_unknown="ignore", sparse_output=False
    )

    def features(encoded: np.ndarray) -> np.ndarray:
        codes, numbers = np.split(encoded, [len(counts)], axis=1)
        one_hot = encoder.fit_transform(codes.astype(int)) if counts else codes
        return np.hstack([one_hot, numbers], dtype=np.float32)

    np.savez(
        folder / "log.npz",
        observations=features(log.encoded),
        actions=log.action,
        rewards=log.reward,
        terminals=log.terminated,
        timeouts=~log.valid,
        starts=log.starts,
        num_actions=log.num_actions,
        discount=problem.discount,
        seed=seed,
        tuned=tuned,
    )
    command = [python, Path(__file__).with_name("logs_peer.py"), folder / "log.npz"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        result = json.loads(peer.stdout.readline())

        def policy(columns: Columns) -> np.ndarray:
            encoded = log.schema.encode(observations_of(log.schema, columns), rows_of(columns))
            print(json.dumps(features(encoded).tolist()), file=peer.stdin, flush=True)
            chosen = np.eye(log.num_actions)[json.loads(peer.stdout.readline())]
            return placed(chosen, np.array(log.schema.actions), problem.actions)

        real = problem.real_value(Player.of(policy))
    errors = {settings: value - real for settings, value in result["values"].items()}
    return {"real_value": real, "errors": errors, "seconds": result["seconds"]}


def measure(options: Namespace) -> Iterator[dict]:
    """Both sides are timed from a log in memory to a policy and its value, with compilation."""
    prepare_jax()
    jax.config.update("jax_enable_compilation_cache", False)
    for seed, name in product(range(options.seeds or 1), filter(options.wanted, CASES)):
        jax.clear_caches()
        problem = CASES[name](seed)
        result = attempt(problem, Request.read(None, LogExperiment), seed)
        ours = {"real_value": result.learned.real_value, "error": result.learned.error}
        with tempfile.TemporaryDirectory() as folder:
            theirs = run_peer(options.torch_peers, problem, seed, name in TUNED, Path(folder))
        yield {
            "name": f"improve on {name}, seed {seed}",
            "peer": "d3rlpy CQL and FQE",
            "ratio": theirs["seconds"] / result.seconds,
            "behavior_value": problem.behavior_value,
            "dyna_cpm": ours | {"seconds": result.seconds},
            "d3rlpy": theirs,
        }
    jax.config.update("jax_enable_compilation_cache", True)
