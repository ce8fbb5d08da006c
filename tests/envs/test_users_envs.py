import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from users_envs import Counter, Doors, Treadmill

from dyna_cpm import EnvError, NonFiniteError, UserError
from dyna_cpm.core.types import PolicyOutput
from dyna_cpm.envs.adapters.spaces import spec_of
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.packing import pack, take_apart, unpack
from dyna_cpm.envs.pools import PoolSettings
from dyna_cpm.rollout.episodes import record
from dyna_cpm.rollout.evaluation import play
from dyna_cpm.rollout.host import HostRollout
from dyna_cpm.rollout.policies import EpsilonGreedy, FixedIntent


def uniform(spec):
    return EpsilonGreedy(FixedIntent(jnp.full(spec.num_actions, 1 / spec.num_actions)), 0.5)


def rows_of(source, rows=200, seed=0, threads=True):
    env = find_env(source).build()
    with closing(env.open(PoolSettings(env.size or 4, (seed,), True, threads))) as pool:
        actors = HostRollout(pool)
        taken = [actors.take(uniform(env.spec), 2) for _ in range(rows // 2)]
    return jax.tree.map(lambda *x: np.concatenate(x), *taken)


def vector(mode):
    return partial(SyncVectorEnv, [Counter] * 4, autoreset_mode=mode)


COUNTERS = [Counter, Counter(), *map(vector, AutoresetMode)]


@pytest.mark.parametrize("source", COUNTERS)
def test_every_step_is_kept_and_none_joins_two_episodes(source):
    steps, _, last, score = rows_of(source)
    (now, length), valid = np.moveaxis(steps.percept.observation[0][..., :2], -1, 0), steps.valid
    goes_on = (valid & ~steps.terminated)[:-1]
    assert (now[1:] == now[:-1] + 1)[goes_on].all() and (length[1:] == length[:-1])[goes_on].all()
    assert (steps.percept.first == (now == 0))[valid].all()
    assert steps.percept.first[1:][valid[1:] & ~goes_on].all()
    assert (steps.reward == (now + 1) * valid).all()
    assert (steps.terminated == (valid & (now + 1 == length) & (length % 2 == 1))).all()
    at_cut = goes_on & ~valid[1:]
    assert at_cut.any() and (now == length)[1:][at_cut].all()
    assert (steps.decision.allowed == (np.arange(3) != now[..., None] % 3))[1:][goes_on].all()
    assert (score == length * (length + 1) / 2)[last].all()
    assert last.sum() == steps.terminated.sum() + at_cut.sum()
    assert valid.mean() > 0.7


def test_a_seed_repeats_and_copies_differ():
    first, again, other = (rows_of(Counter, 40, seed)[0].reward for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    assert len({column.tobytes() for column in first.T}) == 4


def test_slow_environments_step_side_by_side_with_the_same_results():
    class Slow(Counter):
        running = most = 0

        def step(self, action):
            Slow.running += 1
            Slow.most = max(Slow.most, Slow.running)
            time.sleep(0.005)
            Slow.running -= 1
            return super().step(action)

    alone = rows_of(Slow, 12, threads=False)[0].reward
    assert Slow.most == 1
    assert (rows_of(Slow, 12)[0].reward == alone).all()
    assert Slow.most > 1


@pytest.mark.parametrize("source", COUNTERS)
def test_collecting_keeps_whole_episodes_of_every_length(source):
    env = find_env(source).build()
    episode, steps = record(env, uniform(env.spec), 403, 0)
    lengths = np.bincount(episode, steps.valid)
    assert (lengths == steps.percept.observation[0][steps.percept.first, 1]).all()
    assert len(lengths) == 403 and lengths.mean() == pytest.approx(2.5, abs=0.2)


class Constant:
    """Values everything at 10, and acts at random."""

    def init(self):
        return ()

    def step(self, memory, percepts):
        count = len(percepts.first)
        return PolicyOutput(np.full((count, 3), 1 / 3), 10.0), ()


@pytest.mark.parametrize("source", COUNTERS)
def test_evaluation_tells_cuts_from_endings(source):
    env = find_env(source).build()
    played = play(env, Constant(), 0.5, 0, episodes=40)
    outcomes = zip(
        *(x.ravel() for x in (played.score, played.returns, played.beyond, played.truncated)),
        strict=True,
    )
    assert set(outcomes) == {(1, 1, 0, 0), (3, 2, 2.5, 1), (6, 2.75, 0, 0), (10, 3.25, 0.625, 1)}


@pytest.mark.parametrize(("works_for", "value"), [(np.inf, 10), (5, 4.0951)])
def test_a_value_runs_past_a_time_limit_where_the_environment_allows(works_for, value):
    class Endless(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return 0, {}

        def step(self, action):
            self.time += 1
            assert self.time <= works_for
            return 0, 1.0, False, False, {}

    instance = gymnasium.wrappers.TimeLimit(Endless(), 5)
    env = find_env(instance).build()
    played = play(env, Constant(), 0.9, 0, episodes=2)
    assert played.returns.ravel() == pytest.approx(value, abs=1e-3)
    assert (played.returns + played.beyond).ravel() == pytest.approx(10, abs=1e-3)
    assert (played.score == 5).all() and (played.truncated == (works_for == 5)).all()
    instance.reset()
    assert [instance.step(0)[3] for _ in range(5)][-1]


def spoiled(change):
    class Spoiled(Counter):
        def step(self, action):
            answer = super().step(action)
            return change(*answer) if self.time == 2 and self.length > 2 else answer

    return Spoiled


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda *_: 1 / 0, EnvError, r"raised ZeroDivisionError.*test_users_envs.py, line"),
        (lambda o, *rest: (o[:1], *rest), EnvError, r"shape \(1,\) .* spec says \(2,\)"),
        (lambda o, *rest: (o * np.nan, *rest), EnvError, "a NaN or an infinity"),
        (lambda o, *rest: (["a", "b"], *rest), EnvError, "spec says float64"),
        (lambda o, r, *rest: (o, None, *rest), EnvError, "the reward None"),
        (lambda o, r, *rest: (o, np.nan, *rest), NonFiniteError, "non-finite reward"),
        (lambda *x: (*x[:4], {"action_mask": [0, 0, 0]}), EnvError, "allows no action"),
        (lambda *x: (*x[:4], {}), EnvError, "no observation 'action_mask'"),
        (lambda *x: x[:4], EnvError, "4 values from step"),
    ],
)
def test_a_broken_step_is_named_with_its_place(change, error, message):
    with pytest.raises(error, match=rf"Spoiled .*{message}.* at step \d+ \(step 2 of an episode"):
        rows_of(spoiled(change))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gymnasium:Pendulum-v1", "continuous"),
        ("gymnasium:CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("bsuite:catch", "Did you mean 'catch/"),
        ("mini-pacman:ghosts=1", "Did you mean 'nghosts'"),
        ("mini-pacman:nghosts=many", "nghosts=many"),
        ("no_such_module:make", "No module named"),
        (lambda: None, "it is a NoneType"),
        (lambda: {}["key"], "raised KeyError"),
        (type("Talks", (Counter,), {"observation_space": spaces.Text(5)}), "not an array"),
        (type("Wide", (Treadmill,), {"seen": lambda *_: {"state": 0}}), "no observation 'action_"),
    ],
)
def test_an_environment_that_cannot_be_used_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        find_env(source)


ARRAYS = st.sampled_from(
    [
        spaces.Discrete(4, start=-1),
        spaces.MultiDiscrete([2, 3], start=[5, 0]),
        spaces.MultiBinary(3),
        spaces.Box(0, 1, (), bool),
        spaces.Box(-9, 9, (2, 3), np.int64),
        spaces.Box(0, 255, (3, 5, 5), np.uint8),
        spaces.Box(0, 255, (2, 4, 5, 3), np.uint8),
        spaces.Box(-1, 1, (12, 13), np.float64),
    ]
)
NESTED = st.recursive(
    ARRAYS,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
)


@given(NESTED)
def test_packing_loses_nothing(space):
    spec = spec_of(space, spaces.Discrete(2), None, told_mask=False)
    space.seed(0)
    arrays = [np.array([value]) for value in take_apart(spec, space.sample())]
    packed = pack(spec, arrays, (1,))
    assert tuple(x.shape[1:] for x in packed) == spec.shapes
    for before, after in zip(arrays, unpack(spec, packed), strict=True):
        np.testing.assert_allclose(before, after, rtol=1e-6)


def test_actions_reach_the_environment_in_its_own_terms():
    taken = set()

    class Pairs(Counter):
        action_space = spaces.MultiDiscrete([2, 3], start=[1, 0])

        def step(self, action):
            assert self.action_space.contains(action)
            taken.add(tuple(action))
            return np.zeros(2), 0, True, False, {}

        def seen(self):
            return np.zeros(2), {}

    rows_of(Pairs, 40)
    assert taken == {(a, b) for a in (1, 2) for b in range(3)}
    assert set(rows_of(Doors, 100)[0].reward.round(1).ravel()) == set(np.float32([0, 0.6, -0.2, 1]))


def test_copies_of_a_bsuite_task_pose_one_problem_with_their_own_luck():
    steps = rows_of("bsuite:bandit/3", 100).steps
    assert len(set(zip(steps.decision.action.ravel(), steps.reward.ravel(), strict=True))) == 11
    cues = rows_of("bsuite:memory_len/0", 40)[0].percept.observation[0][..., 2]
    assert len({column.tobytes() for column in cues.T}) == 4


@pytest.mark.parametrize("values", [5, 6])
def test_gymnax_keeps_the_last_observation_of_a_cut(values):
    class Params(SimpleNamespace):
        replace = staticmethod(SimpleNamespace)

    class State(tuple):
        time = property(lambda self: self[0])

    jax.tree_util.register_pytree_node(State, lambda s: (tuple(s), None), lambda _, x: State(x))

    class Clock:
        default_params = Params(max_steps_in_episode=2)

        def observation_space(self, params):
            return spaces.Box(0, 9, (1,))

        def action_space(self, params):
            return spaces.Discrete(3)

        def reset(self, key, params):
            return jnp.zeros(1), State([0])

        def step(self, key, state, action, params):
            now = state.time + 1
            truncated = now >= params.max_steps_in_episode
            restarted = jnp.where(truncated, 0, now)
            flags = (truncated,) if values == 5 else (False, truncated)
            info = {"final_observation": jnp.full(1, now, float)}
            return jnp.full(1, restarted, float), State([restarted]), 1.0, *flags, info

    env = find_env(Clock).build()
    _, steps = record(env, uniform(env.spec), 1, 0)
    assert steps.percept.observation[0].ravel().tolist() == [0, 1, 2]
    assert steps.valid.tolist() == [True, True, False] and not steps.terminated.any()


def test_a_function_may_be_annotated_with_a_name_that_is_never_imported():
    def make(seed: int) -> KnownToTheTypeChecker:
        return Doors(seed)

    assert find_env(make).spec == find_env(Doors).spec
