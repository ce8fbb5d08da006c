"""Environments as users write them."""

import dm_env
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Shows the step's number and pays it. An episode of 1 to 4 steps ends if odd, else is cut."""

    observation_space = spaces.Box(0, 9, (2,), np.float64)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.np_random.integers(1, 5)
        return self.seen()

    def step(self, action):
        assert action != self.time % 3 and self.time < self.length
        self.time += 1
        (observation, info), over = self.seen(), self.time == self.length
        return observation, self.time, over and self.time % 2, over and not self.time % 2, info

    def seen(self):
        mask = np.arange(3) != self.time % 3
        return np.array([self.time, self.length], float), {"action_mask": mask}


class Doors(dm_env.Environment):
    """Staying home pays 0.6. Outside, only the mask shows whether the door that pays 1 is open.

    It is open half of the time. The other door costs 0.2, so going out is worth 0.4.
    """

    fails_after = np.inf
    steps = 0

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def observation_spec(self):
        return {
            "place": specs.DiscreteArray(2),
            "senses": (specs.Array((2,), np.float64), specs.Array((3, 4, 2), np.uint8)),
            "awake": specs.Array((), bool),
            "action_mask": specs.Array((3,), bool),
        }

    def action_spec(self):
        return specs.BoundedArray((), int, 1, 3)

    def reset(self):
        self.place, self.mask = 0, [True, True, False]
        return dm_env.restart(self.seen())

    def step(self, action):
        Doors.steps += 1
        if Doors.steps > self.fails_after:
            raise RuntimeError("the hinge broke")
        assert self.mask[action - 1]
        if self.place == 0 and action == 2:
            self.place, self.mask = 1, [False, True, self.rng.random() < 0.5]
            return dm_env.transition(0.0, self.seen())
        return dm_env.termination({1: 0.6, 2: -0.2, 3: 1.0}[action], None)

    def seen(self):
        senses = 1e6 + self.rng.normal(size=2), np.full((3, 4, 2), 255, np.uint8)
        return {"place": self.place, "senses": senses, "awake": True, "action_mask": self.mask}


class Treadmill:
    """In JAX. One state, a reward of 1, and a cut after 5 steps."""

    def observation_spec(self):
        return {"state": specs.DiscreteArray(1), "action_mask": specs.Array((3,), bool)}

    def action_spec(self):
        return specs.DiscreteArray(3)

    def reset(self, key):
        return {"time": 0, "key": key}, self.seen(0)

    def step(self, state, action, key):
        time = state["time"] + 1
        state = {"time": time, "key": jax.random.split(state["key"])[0]}
        return state, self.seen(time), jnp.where(action == 0, 1, jnp.nan), False, time == 5

    def seen(self, time):
        return {"state": 0, "action_mask": jnp.array([1, 0, 0])}


class Screen(gymnasium.Env):
    """A dot moves one pixel to the left or to the right. Then it pays to name the way it went."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, rows=96, columns=48):
        self.observation_space = gymnasium.spaces.Box(0, 255, (rows, columns, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column, self.way = self.np_random.integers([20, 0], [28, 2])
        self.age = 0
        return self._picture(), {}

    def step(self, action):
        self.column += 2 * self.way - 1
        self.age += 1
        is_over = self.age == 2
        return self._picture(), float(is_over and action == self.way), is_over, False, {}

    def _picture(self):
        picture = np.full(self.observation_space.shape, 90, np.uint8)
        picture[30:34, self.column] = 236
        return picture


class Delay:
    """Shows a random bit at each step, and pays for naming the one of `lag` steps before."""

    time_limit = 40

    def __init__(self, lag):
        self.lag = lag

    def observation_spec(self):
        return specs.DiscreteArray(2)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self, key):
        bits = jax.random.bernoulli(key, shape=(self.time_limit + 1,)).astype(int)
        return (bits, 0), bits[0]

    def step(self, state, action, key):
        bits, time = state
        reward = (time >= self.lag) & (action == bits[time - self.lag])
        return (bits, time + 1), bits[time + 1], reward * 1.0, time + 1 == self.time_limit


class Levers(dm_env.Environment):
    """One of two levers pays, for four pulls. Only the reward tells which."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def observation_spec(self):
        return specs.Array((1,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self):
        self.good, self.pulls = self.rng.integers(2), 0
        return dm_env.restart(np.zeros(1, np.float32))

    def step(self, action):
        self.pulls += 1
        make = dm_env.termination if self.pulls == 4 else dm_env.transition
        return make(float(action == self.good), np.zeros(1, np.float32))


class Lock:
    """Only the right one of three keys, at each of its stages, leads on. Another starts it anew."""

    stages, time_limit = 12, 60

    def observation_spec(self):
        return specs.DiscreteArray(self.stages + 1)

    def action_spec(self):
        return specs.DiscreteArray(3)

    def reset(self, key):
        return 0, 0

    def step(self, stage, action, key):
        stage = jnp.where(action == stage**2 % 7 % 3, stage + 1, 0)
        return stage, stage, 1.0 * (stage == self.stages), stage == self.stages
