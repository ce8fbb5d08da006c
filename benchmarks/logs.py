"""`improve` beside d3rlpy's discrete CQL and FQE, on the logs of the study `logs`."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from dyna_cpm.offline.env_terms import env_actions, to_env
from dyna_cpm.settings import LogExperiment
from dyna_cpm.storage import new_folder, write_json
from dyna_cpm.studies.log_problems import PROBLEMS
from dyna_cpm.studies.log_trials import Problem, attempt
from dyna_cpm.studies.parallel import run_all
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


def compare(python: str, name: str, seed: int) -> dict:
    problem, began = PROBLEMS[name](seed), time.perf_counter()
    result = attempt(problem, Request.read(None, LogExperiment), seed)
    ours = {"real_value": result.real_value, "error": result.error}
    ours["seconds"] = time.perf_counter() - began
    with tempfile.TemporaryDirectory() as folder:
        theirs = run_peer(python, problem, seed, Path(folder))
    row = {"log": name, "seed": seed, "behavior_value": problem.behavior_value}
    row |= {"dyna_cpm": ours, "d3rlpy": theirs}
    print(json.dumps(row), flush=True)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="An interpreter that has d3rlpy.")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    jobs = [(name, seed) for seed in range(options.seeds) for name in PROBLEMS]
    rows = run_all(lambda job: compare(options.python, *job), jobs, "logs")
    out = new_folder(None, "bench-logs")
    write_json(out / "summary.json", {"rows": rows})
    print(f"Saved in {out}")
