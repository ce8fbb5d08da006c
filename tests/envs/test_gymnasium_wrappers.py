"""Gymnasium's own limits and wrappers, MiniGrid and pgx."""

from functools import partial
from pathlib import Path

import gymnasium
import jax
import minigrid.wrappers
import numpy as np
import pgx
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import uniform_scores
from users_envs import Counter

import dyna_cpm
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.packing import take_apart

TINY = {
    "network": {"width": 8, "model_width": 8, "channels": 2},
    "simulation": {"depth": 0},
    "replay": {"capacity": 500, "windows": 4, "window_length": 4},
}


def test_a_vector_environments_own_time_limit_counts():
    make = partial(gymnasium.make_vec, "MountainCar-v0", 2, max_episode_steps=600)
    assert set(uniform_scores(make, 2)) == {-600}
    assert find_env(gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=9)).spec.time_limit == 9


def test_a_subclass_of_time_limit_is_one():
    class Limit(wrappers.TimeLimit):
        pass

    assert find_env(Limit(gymnasium.make("MountainCar-v0").unwrapped, 30)).spec.time_limit == 30


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_infos_may_come_as_a_list(mode):
    plain = partial(SyncVectorEnv, [Counter] * 4, autoreset_mode=mode)
    listed = uniform_scores(lambda: wrappers.vector.DictInfoToList(plain()), 40)
    assert (listed == uniform_scores(plain, 40)).all()


def test_a_fickle_passenger_is_not_compiled_away(monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "Fickle-v0", gymnasium.make("Taxi-v4", fickle_passenger=True).spec
    )
    assert find_env("gymnasium:Taxi-v4").mdp and not find_env("gymnasium:Fickle-v0").mdp


class Constant(gymnasium.Env):
    """One step, which pays 3 or 7."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([self.np_random.normal(5)]), {}

    def step(self, action):
        return self.reset()[0], self.np_random.choice([3.0, 7.0]), True, False, {}


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Constant())),
        lambda: wrappers.vector.NormalizeReward(
            wrappers.vector.NormalizeObservation(SyncVectorEnv([Constant] * 16))
        ),
    ],
)
def test_normalising_wrappers_keep_what_they_learned(make):
    dyna_cpm.train(make, config=TINY, steps=1000, evaluate_every=500, out="run")
    dyna_cpm.train(make, steps=1100, resume=True, out="run")
    (((_, variance, count), (mean, _, _)),) = Header.read(RunFolder(Path("run")).checkpoint).moments
    assert mean == pytest.approx([5], abs=0.2) and count > 500
    scores = dyna_cpm.evaluate("run", env=make, episodes=2).score
    assert np.isclose(scores.mean, np.array([3, 5, 7]) / np.sqrt(variance)).any()
    assert Header.read(RunFolder(Path("run")).best).best[0][0] == pytest.approx(5, abs=1)
    dyna_cpm.collect(make, behavior="run", episodes=50, out="log.csv")
    rewards = sorted(set(dyna_cpm.data.reader.read_log("log.csv").reward))
    assert rewards == pytest.approx(np.array([3, 7]) / np.sqrt(variance), rel=1e-4)


def test_minigrid_has_its_codes_one_hot_and_its_mission_as_words():
    name = "MiniGrid-Fetch-5x5-N2-v0"
    spec, env = find_env(f"gymnasium:minigrid:{name}").spec, gymnasium.make(name)
    seen = [env.reset(seed=seed)[0] for seed in range(30)]
    _, images, missions = zip(*(take_apart(spec, x) for x in seen), strict=True)
    assert (images[0].sum(-1) == 3).all()
    assert (images[0][..., :11].argmax(-1) == seen[0]["image"][..., 0]).all()
    assert len({x.tobytes() for x in missions}) == len({x["mission"] for x in seen}) > 10
    drawn = find_env(minigrid.wrappers.RGBImgPartialObsWrapper(env)).spec
    assert drawn.observation_shape == (56, 56, 3)
    assert len(uniform_scores(partial(gymnasium.make_vec, name, 2), 2)) == 2

    run = dyna_cpm.train(f"gymnasium:minigrid:{name}", config=TINY, steps=200)
    assert dyna_cpm.load_policy(run.folder).act(seen[0]) in range(7)


def test_pgx_games_for_one_are_played_within_their_masks():
    run = dyna_cpm.train("pgx:2048", config=TINY, steps=200)
    assert run.random_score.mean == pytest.approx(1090, rel=0.15)
    state = pgx.make("2048").init(jax.random.key(0))
    assert state.legal_action_mask[dyna_cpm.load_policy(run.folder).act(state)]
    with pytest.raises(dyna_cpm.UserError, match="2 players"):
        find_env(pgx.make("tic_tac_toe"))
