"""`improve` beside d3rlpy's discrete CQL and FQE, on the logs of the study `logs`."""

import json
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import jax
import numpy as np

from dyna_cpm.ope.env_terms import env_actions, to_env
from dyna_cpm.runtime import prepare_jax
from dyna_cpm.settings import LogExperiment
from dyna_cpm.studies.log_problems import PROBLEMS
from dyna_cpm.studies.log_trials import Problem, attempt
from dyna_cpm.training.experiment import Request


def run_peer(python: str, problem: Problem, seed: int, folder: Path) -> dict[str, float]:
    log, spec = problem.log, problem.spec
    np.savez(
        folder / "log.npz",
        observations=to_env(log, spec),
        actions=env_actions(log.schema, spec)[log.action],
        rewards=log.reward,
        terminals=log.ended,
        timeouts=~log.acted,
        starts=log.starts,
        states=spec.num_states or 0,
        num_actions=spec.num_actions,
        discount=problem.discount,
        seed=seed,
    )
    command = [python, Path(__file__).with_name("logs_peer.py"), folder / "log.npz"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        result = json.loads(peer.stdout.readline())

        def policy(observations: np.ndarray) -> np.ndarray:
            print(json.dumps(observations.tolist()), file=peer.stdin, flush=True)
            return np.eye(spec.num_actions)[json.loads(peer.stdout.readline())]

        real = problem.real_value(policy)
    return {"real_value": real, "error": result["value"] - real, "seconds": result["seconds"]}


def measure(options: Namespace) -> Iterator[dict]:
    """Both sides are timed from a log in memory to a policy and its value, with compilation."""
    prepare_jax()
    jax.config.update("jax_enable_compilation_cache", False)
    for seed, name in product(range(options.seeds or 1), filter(options.wanted, PROBLEMS)):
        jax.clear_caches()
        problem, began = PROBLEMS[name](seed), time.perf_counter()
        result = attempt(problem, Request.read(None, LogExperiment), seed)
        ours = {"real_value": result.real_value, "error": result.error}
        ours["seconds"] = time.perf_counter() - began
        with tempfile.TemporaryDirectory() as folder:
            theirs = run_peer(options.torch_peers, problem, seed, Path(folder))
        yield {
            "name": f"improve on {name}, seed {seed}",
            "peer": "d3rlpy CQL and FQE",
            "ratio": theirs["seconds"] / ours["seconds"],
            "behavior_value": problem.behavior_value,
            "dyna_cpm": ours,
            "d3rlpy": theirs,
        }
    jax.config.update("jax_enable_compilation_cache", True)
