"""Your own training loop, and then the same training compiled whole and mapped over seeds."""

import jax
import jax.numpy as jnp

from dyna_cpm.library import AgentPolicy, build, fit, rollout

env, learner, source, updates = build("avoid-fuzzy-bear", behavior="default", steps=50_000)


def mean_score(policy: AgentPolicy) -> jax.Array:
    played = rollout(env, policy, 2000, jax.random.key(0))
    return played.score.sum() / played.last.sum()


for state, metrics in fit(learner, source, updates, seed=0, chunk=100):
    print(f"{metrics['env_steps']} steps: reward loss {metrics['loss/reward']:.3f}")
    policy = learner.policy(state.learner)
print(f"Score: {mean_score(policy):.2f}")


@jax.jit
@jax.vmap
def train_and_score(seed: jax.Array) -> jax.Array:
    ((state, _),) = fit(learner, source, updates, seed)
    return mean_score(learner.policy(state.learner))


scores = train_and_score(jnp.arange(2))
print(f"Two seeds: {scores}")
