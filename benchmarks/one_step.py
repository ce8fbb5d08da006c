"""`improve` beside EconML's policy forest and boosted regression, on one-step logs."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from processes import answer

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies import one_step_problems
from dyna_cpm.app.studies.log_trials import Columns, Player, Problem, attempt
from dyna_cpm.core.settings import LogExperiment

CASES = {
    "many_features": one_step_problems.many_features,
    "good_logger": one_step_problems.good_logger,
}
PEERS = {"econml": "EconML's DRPolicyForest", "boosting": "Boosted regression"}


def run_peer(python: str, peer: str, problem: Problem) -> dict[str, float]:
    log, found = problem.log, {}

    def policy(fresh: Columns) -> np.ndarray:
        x, new = (
            np.column_stack([c[name] for name in log.observations])
            for c in (log.observations, fresh)
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.npz")
            np.savez(path, x=x, action=log.action, reward=log.reward, new=new)
            found.update(answer(python, "one_step_peer.py", peer, path))
        return np.eye(problem.actions)[found.pop("actions")]

    return {"real_value": problem.real_value(Player.of(policy))} | found


def measure(options: Namespace) -> Iterator[dict]:
    """The peers only learn a policy; our time also covers its value and interval."""
    for seed, name in product(range(options.seeds or 3), filter(options.wanted, CASES)):
        problem = CASES[name](seed)
        result = attempt(problem, Request.read(None, LogExperiment), seed)
        for peer, title in PEERS.items():
            theirs = run_peer(options.torch_peers, peer, problem)
            yield {
                "name": f"improve on {name}, seed {seed}",
                "peer": title,
                "ratio": theirs["seconds"] / result.seconds,
                "behavior_value": problem.behavior_value,
                "optimal_value": problem.optimal_value,
                "dyna_cpm": {"real_value": result.learned.real_value, "seconds": result.seconds},
                peer: theirs,
            }
