"""d3rlpy's discrete CQL, then its FQE, on one log. Runs in the peers' own environment.

Usage: logs_peer.py LOG.npz. Prints FQE's start values, then answers each line of standard input,
a JSON list of observations, with the policy's actions.
"""

import contextlib
import json
import sys
import time

import numpy as np

STEPS = 10_000
# d3rlpy's defaults are for millions of Atari steps; with them, values would barely move here.
SETTINGS = {"learning_rate": 1e-3, "batch_size": 64, "target_update_interval": 20}
GRID = [
    {"learning_rate": 3e-4},
    {"target_update_interval": 100},
    {"learning_rate": 3e-4, "target_update_interval": 100, "batch_size": 256},
]
"""Changes to try for FQE. They are not timed."""


def main(path: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        import d3rlpy

        log = np.load(path)
        d3rlpy.seed(int(log["seed"]))
        observations, began = log["observations"], time.perf_counter()
        dataset = d3rlpy.dataset.MDPDataset(
            observations,
            log["actions"],
            log["rewards"],
            log["terminals"],
            log["timeouts"],
            action_space=d3rlpy.ActionSpace.DISCRETE,
            action_size=int(log["num_actions"]),
        )
        settings = SETTINGS | {
            "gamma": float(log["discount"]),
            "encoder_factory": d3rlpy.models.VectorEncoderFactory([128, 128]),
        }
        quietly = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        policy = d3rlpy.algos.DiscreteCQLConfig(**settings).create()
        policy.fit(dataset, STEPS, STEPS, **quietly)

        def value(changes: dict) -> float:
            critic = d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(**settings | changes))
            critic.fit(dataset, STEPS, STEPS, **quietly)
            starts = observations[log["starts"]]
            return float(critic.predict_value(starts, policy.predict(starts)).mean())

        values, seconds = {"plain": value({})}, time.perf_counter() - began
        values |= {json.dumps(changes): value(changes) for changes in GRID if log["tuned"]}
    print(json.dumps({"values": values, "seconds": seconds}), flush=True)
    for line in sys.stdin:
        actions = policy.predict(np.array(json.loads(line), np.float32))
        print(json.dumps(actions.tolist()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
