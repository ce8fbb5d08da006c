"""A callback that logs each chunk, and stops the run once the agent plays well enough."""

import logging

import dyna_cpm
from dyna_cpm.library import Progress

logging.basicConfig(format="%(asctime)s %(message)s")
logger = logging.getLogger("bears")
logger.setLevel(logging.INFO)


def log_and_stop(progress: Progress) -> None:
    metrics = progress.metrics
    logger.info("%d steps: training score %s", metrics["env_steps"][0], metrics["training_score"])
    if metrics.get("evaluation_score", [0])[0] > 0.58:
        progress.stop()


run = dyna_cpm.train("avoid-fuzzy-bear", evaluate_every=20_000, callback=log_and_stop)
policy = dyna_cpm.load_policy(run.folder, best=True)
print(run.env_steps, run.score)
