"""rejax's side of a race, on the very environments that this project trains on."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnax
import jax
import pgx
import rejax
from gymnax.environments import environment, spaces
from rejax.evaluate import evaluate

# CartPole: rejax's own tuned files. MinAtar: its Breakout benchmark for PPO; for PQN, the
# settings of PQN's authors, with the exploration schedule of a run of a million steps.
KEYS = ["num_envs", "num_steps", "num_minibatches", "num_epochs", "learning_rate", "max_grad_norm"]
SETTINGS = {
    ("ppo", "gymnax"): ([5, 100, 5, 5, 7.5e-4, 0.5], {}),
    ("ppo", "minatar"): ([32, 32, 4, 4, 2.57e-4, 1], {"gamma": 0.995}),
    ("pqn", "gymnax"): (
        [16, 128, 16, 5, 3e-4, 10],
        {"total_timesteps": 524_288, "exploration_fraction": 0.5},
    ),
    ("pqn", "minatar"): (
        [128, 32, 32, 2, 5e-4, 10],
        {"total_timesteps": 1_000_000, "td_lambda": 0.65},
    ),
}
WIDTHS = {"gymnax": 64, "minatar": 128}
CHUNK_STEPS = {"gymnax": 6_000, "minatar": 100_000}


class PgxGame(environment.Environment):
    default_params = environment.EnvParams(max_steps_in_episode=2500)

    def __init__(self, game: str):
        self._game = pgx.make(f"minatar-{game}")

    def reset_env(self, key: jax.Array, params: Any) -> tuple:
        state = self._game.init(key)
        return state.observation.astype(float), state

    def step_env(self, key: jax.Array, state: Any, action: jax.Array, params: Any) -> tuple:
        state = self._game.step(state, action, key)
        over = state.terminated | (state._step_count >= params.max_steps_in_episode)
        return state.observation.astype(float), state, state.rewards[0], over, {}

    def action_space(self, params: Any) -> spaces.Discrete:
        return spaces.Discrete(self._game.num_actions)

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(0, 1, self._game.observation_shape)


def theirs(
    side: str, name: str, seeds: int, episodes: int
) -> Iterator[tuple[int, Callable[[], float]]]:
    family, _, member = name.partition(":")
    env = gymnax.make(member)[0] if family == "gymnax" else PgxGame(member)
    (values, more), layers = SETTINGS[side, family], (WIDTHS[family],) * 2
    settings = dict(zip(KEYS, values, strict=True)) | more
    if side == "ppo":
        network = {"activation": "tanh", "hidden_layer_sizes": layers}
        agent = rejax.PPO.create(env=env, agent_kwargs=network, **settings)
    else:
        agent = rejax.PQN.create(env=env, **settings)
        agent = agent.replace(agent=agent.agent.clone(hidden_layer_sizes=layers))
    iterations = CHUNK_STEPS[family] // agent.iteration_size

    def train(state: Any) -> Any:
        return jax.lax.fori_loop(0, iterations, lambda _, x: agent.train_iteration(x), state)

    def score(state: Any) -> jax.Array:
        limit = agent.env_params.max_steps_in_episode
        return evaluate(agent.make_act(state), state.rng, env, agent.env_params, episodes, limit)[1]

    train, score = jax.jit(jax.vmap(train)), jax.jit(jax.vmap(score))
    states = jax.jit(jax.vmap(agent.init_state))(jax.random.split(jax.random.PRNGKey(0), seeds))
    # Python numbers in the first state would make the second call compile again.
    states = jax.tree.map(lambda x: x.astype(x.dtype), states)
    for chunk in itertools.count(1):
        states = jax.block_until_ready(train(states))
        yield chunk * iterations * agent.iteration_size, lambda x=states: score(x).mean()
