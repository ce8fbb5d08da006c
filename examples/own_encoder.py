"""Your own encoder: the network from one observation to the agent's features."""

import haiku as hk
import jax

import dyna_cpm
from dyna_cpm.library import Encoder


class Residual(Encoder):
    def __call__(self, vector: jax.Array) -> jax.Array:
        x = hk.Linear(32)(vector)
        return x + hk.nets.MLP([32, 32])(x)


run = dyna_cpm.train("gymnasium:CartPole-v1", encoder=Residual, steps=15_000)
policy = dyna_cpm.load_policy(run.folder, deterministic=True)
print(run.score, policy.act([0.0, 0.0, 0.1, 1.0]))
