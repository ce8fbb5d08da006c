"""One side of a race. Usage: race_runner.py SIDE ENV SEEDS TARGET SECONDS.

A side yields its steps so far and a function that scores it. The clock stops while it is scored.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator

Progress = Iterator[tuple[int, Callable[[], float]]]
EPISODES = 128
"""In all, over the seeds."""


def ours(name: str, seeds: int) -> Progress:
    from dyna_cpm.app.config import Request
    from dyna_cpm.app.jax_setup import prepare_jax
    from dyna_cpm.app.runs.building import build_loop, build_source
    from dyna_cpm.envs.catalog import find_env
    from dyna_cpm.rollout.evaluation import play

    prepare_jax()
    entry = find_env(name)
    env, experiment = entry.build(), Request.read(None, seeds=seeds).resolve(entry)
    loop = build_loop(build_source(env, None, experiment), experiment)
    loop.compile()
    for state, record in loop.fit():
        agents = loop.policy(state)
        # Only the score counts, and at this discount play stops at the time limit.
        yield (
            int(record["env_steps"][0]),
            lambda a=agents: play(env, a, 0.5, 0, EPISODES // seeds).score.mean(),
        )


def race(progress: Progress, target: float, limit: float) -> dict:
    clock, result = float(os.environ["STARTED_AT"]), {}
    for steps, score in progress:
        paused = time.time()
        result.setdefault("first_chunk_seconds", paused - clock)
        result |= {"seconds": paused - clock, "steps": steps, "score": float(score())}
        clock += time.time() - paused
        if result["score"] >= target or result["seconds"] >= limit:
            break
    return result | {"reached": result["score"] >= target}


if __name__ == "__main__":
    side, name, seeds, target, limit = sys.argv[1:]
    if side == "dyna-cpm":
        progress = ours(name, int(seeds))
    else:
        from race_peer import theirs

        progress = theirs(side, name, int(seeds), EPISODES // int(seeds))
    print(json.dumps(race(progress, float(target), float(limit))))
