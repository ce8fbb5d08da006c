"""d3rlpy's discrete CQL, then its FQE, on one log. Runs in the peers' own environment.

Usage: logs_peer.py LOG.npz. Prints FQE's start value, then answers each line of standard input,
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


def main(path: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        import d3rlpy

        log = np.load(path)
        d3rlpy.seed(int(log["seed"]))
        states, began = int(log["states"]), time.perf_counter()

        def features(observations: np.ndarray) -> np.ndarray:
            return (np.eye(states)[observations] if states else observations).astype(np.float32)

        observations = features(log["observations"])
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
            "observation_scaler": None
            if states
            else d3rlpy.preprocessing.StandardObservationScaler(),
        }
        quietly = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
        policy = d3rlpy.algos.DiscreteCQLConfig(**settings).create()
        policy.fit(dataset, STEPS, STEPS, **quietly)
        critic = d3rlpy.ope.DiscreteFQE(policy, d3rlpy.ope.FQEConfig(**settings))
        critic.fit(dataset, STEPS, STEPS, **quietly)
        starts = observations[log["starts"]]
        value = critic.predict_value(starts, policy.predict(starts)).mean()
    print(json.dumps({"value": float(value), "seconds": time.perf_counter() - began}), flush=True)
    for line in sys.stdin:
        print(json.dumps(policy.predict(features(np.array(json.loads(line)))).tolist()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
