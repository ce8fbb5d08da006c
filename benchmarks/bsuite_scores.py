"""Scores on bsuite beside its own recurrent actor-critic, after its 10,000 episodes for each."""

import copy
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from bsuite import bsuite, sweep
from bsuite.baselines import experiment
from bsuite.baselines.jax import actor_critic_rnn

import dyna_cpm

EPISODES, TEST_EPISODES = 10_000, 1000
LENGTHS = {
    "catch/0": 9,
    "catch_noise/8": 9,
    "bandit_noise/8": 1,
    "memory_len/9": 11,
    "umbrella_length/9": 10,
}
"""Steps in an episode. The noisy tasks' noise has a standard deviation of 1."""


def load(task: str, seed: int) -> Any:
    return bsuite.load(task.partition("/")[0], {**sweep.SETTINGS[task], "seed": seed})


def regret(task: str, act: Any) -> float:
    """For each new episode, by bsuite's own count, which leaves the noise out."""
    env = load(task, 10**6)
    for _ in range(TEST_EPISODES):
        step = env.reset()
        while not step.last():
            step = env.step(act(step))
    return env.bsuite_info()["total_regret"] / TEST_EPISODES


def theirs(task: str, seed: int) -> float:
    env = load(task, seed)
    agent = actor_critic_rnn.default_agent(env.observation_spec(), env.action_spec(), seed)
    experiment.run(agent, env, EPISODES)
    trained = copy.copy(agent._state)

    def act(step: Any) -> int:
        if step.first():
            agent._state = trained
        return agent.select_action(step)

    return regret(task, act)


def measure(options: Namespace) -> Iterator[dict]:
    seeds = options.seeds or 3
    for task in filter(options.wanted, LENGTHS):
        with tempfile.TemporaryDirectory() as out:
            run = dyna_cpm.train(
                f"bsuite:{task}", steps=EPISODES * LENGTHS[task], seeds=seeds, out=out
            )
            policies = [dyna_cpm.load_policy(out, index=k, seed=k) for k in range(seeds)]
            values = dyna_cpm.evaluate(out, episodes=EPISODES, out=f"{out}/test").per_seed
        yield {
            "name": f"bsuite:{task}",
            "env_steps": run.env_steps,
            "regret": [regret(task, policy.act) for policy in policies],
            "regret_of_bsuite": [theirs(task, seed) for seed in range(seeds)],
            **{key: np.round(values[key], 3).tolist() for key in ("real_value", "predicted_value")},
        }
