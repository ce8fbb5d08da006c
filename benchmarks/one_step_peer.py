"""A policy from a one-step log, by EconML or by boosted regression. Runs in the peers' environment.

Usage: one_step_peer.py econml|boosting LOG.npz. Prints its seconds, and its actions on new rows.
"""

import json
import sys
import time

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


def main(peer: str, path: str) -> None:
    x, action, reward, new = (np.load(path)[name] for name in ("x", "action", "reward", "new"))
    began, regression = time.perf_counter(), HistGradientBoostingRegressor(random_state=0)
    if peer == "econml":
        from econml.policy import DRPolicyForest

        logger = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
        forest = DRPolicyForest(
            model_regression=regression,
            model_propensity=logger,
            min_propensity=0.01,
            random_state=0,
        )
        forest.fit(reward, action, X=x)
        seconds, actions = time.perf_counter() - began, forest.predict(new)
    else:
        from sklearn.base import clone

        models = [
            clone(regression).fit(x[action == a], reward[action == a]) for a in np.unique(action)
        ]
        seconds = time.perf_counter() - began
        actions = np.argmax([model.predict(new) for model in models], axis=0)
    print(json.dumps({"seconds": seconds, "actions": actions.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
