"""What the defaults for vectors and pictures learn, on problems with exact values."""

import json
import shutil

import dm_env
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from users_envs import Counter, Delay, Levers, Lock, Screen

import dyna_cpm
from dyna_cpm import library

SMALL = {"network": {"width": 32, "model_width": 16}, "simulation": {"depth": 1}}
FEW_UPDATES = SMALL | {"acting": {"environments": 16}}
BRISK = FEW_UPDATES | {"optimizer": {"learning_rate": 0.005}}


@pytest.mark.parametrize(
    ("env", "settings", "environments", "steps_per_update"),
    [
        (Lock(), {}, 16, 2),
        (Lock(), {"steps": 96_000}, 16, 2),
        (Lock(), {"steps": 48_000}, 8, 2),
        (Lock(), {"steps": 1000}, 4, 2),
        (Lock(), {"steps": 1000, "behavior": "uniform"}, 16, 2),
        (Counter(), {"steps": 48_000}, 1, 16),
        ("mini-pacman", {"steps": 1000}, 16, 2),
        ("fuzzy-bear", {"steps": 1000}, 50, 2),
    ],
)
def test_a_short_run_takes_fewer_steps_between_updates(
    env, settings, environments, steps_per_update
):
    acting = library.build(env, **settings).source.behavior.settings
    assert (acting.environments, acting.steps_per_update) == (environments, steps_per_update)


def test_it_recalls_a_step_from_before_the_window():
    run = dyna_cpm.train(Delay(20), steps=60_000, discount=0.9, config=BRISK)
    assert run.score.mean > 19.5  # Of 20; guessing gets 10.


def test_the_bonus_opens_a_lock_and_is_in_no_value():
    """Random keys open it once in half a million tries."""
    run = dyna_cpm.train(Lock(), steps=50_000, config=FEW_UPDATES)
    assert run.random_score.mean == 0 and run.score.mean == pytest.approx(1, abs=0.01)
    assert run.predicted_value.mean == pytest.approx(0.99 ** (Lock.stages - 1), abs=0.03)


@pytest.fixture(scope="module")
def levers(tmp_path_factory):
    # So large an entropy bonus that drawing an action must do worse than taking the likeliest.
    config = BRISK | {"loss": {"entropy_start": 1.5, "entropy_end": 1.5}}
    out = tmp_path_factory.mktemp("levers")
    return dyna_cpm.train(Levers, steps=30_000, discount=1.0, config=config, out=out)


def play(policy, tell, episodes=40):
    scores = []
    for seed in range(episodes):
        env, score = Levers(seed), 0.0
        timestep = env.reset()
        policy.reset()
        while not timestep.last():
            timestep = env.step(tell(policy, timestep))
            score += timestep.reward
        scores.append(score)
    return np.array(scores)


def test_the_likeliest_action_is_kept_where_it_does_better_and_its_value_is_predicted(levers):
    rows = [json.loads(x) for x in (levers.folder / "metrics.jsonl").read_text().splitlines()]
    assert rows[40]["training_score"][0] < 3.2
    assert any("likeliest" in note for note in levers.notes)
    assert levers.real_value.mean == pytest.approx(3.5, abs=0.05)
    assert levers.predicted_value.mean == pytest.approx(3.5, abs=0.1)
    decision, _ = dyna_cpm.load_policy(levers.folder).step(None, Levers(0).reset())
    assert sorted(decision.probabilities) == [0, 1]


def test_trying_both_ways_in_the_only_copy_leaves_no_broken_episode():
    env = Counter()  # It refuses a step after an episode's last.
    run = dyna_cpm.train(env, steps=3200, config=SMALL | {"replay": {"capacity": 4000}})
    stored = safetensors.numpy.load_file(run.folder / "checkpoints" / "latest.safetensors")
    time, valid, terminated = (
        stored[f"experience/replay/{name}"][0, :3200, 0]
        for name in ("percept/observation/0", "valid", "terminated")
    )
    assert (np.diff(time[:, 0])[(valid & ~terminated)[:-1]] == 1).all()


def test_a_saved_policy_hears_the_reward_however_it_is_told(levers):
    policy = dyna_cpm.load_policy(levers.folder)
    in_timestep = play(policy, lambda policy, t: policy.act(t))
    assert in_timestep.min() == 3
    beside = play(policy, lambda policy, t: policy.act(t.observation, reward=t.reward))
    assert (beside == in_timestep).all()
    untold = play(policy, lambda policy, t: policy.act(t.observation))
    assert untold.mean() < 3

    seen, memory = np.zeros((2, 1), np.float32), policy.initial_memory(2)
    first, memory = policy.step_batch(memory, seen)
    second, _ = policy.step_batch(memory, seen, reward=[1.0, 0.0])
    assert (second.action == first.action).tolist() == [True, False]
    with pytest.raises(dyna_cpm.UserError, match="one number for each episode"):
        policy.step_batch(memory, seen, reward=[1.0])


def test_an_exported_policy_takes_the_reward_or_does_without(levers):
    dyna_cpm.export(levers.folder, out="policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    policy = dyna_cpm.load_policy(levers.folder)
    size = next(x.shape[1] for x in session.get_inputs() if x.name == "memory")
    given = {"observation": np.zeros((2, 1), np.float32), "memory": np.zeros((2, size), np.float32)}
    chances, memory = session.run(None, given | {"previous_action": np.array([-1, -1])})
    given |= {"memory": memory, "previous_action": chances.argmax(1)}
    told, _ = session.run(None, given | {"previous_reward": np.float32([1, 0])})
    assert (told.argmax(1) == chances.argmax(1)).tolist() == [True, False]

    _, kept = policy.step(None, np.zeros(1))
    untold, _ = session.run(None, given)
    assert untold[1].tolist() == policy.step(kept, np.zeros(1))[0].probabilities.tolist()


def test_an_extended_run_draws_its_actions_again(levers):
    shutil.copytree(levers.folder, "longer")
    seen = []

    def look(progress):
        seen.append(progress.policy.step(None, np.zeros(1))[0].probabilities.max())
        progress.stop()

    dyna_cpm.train(Levers, resume=True, steps=60_000, out="longer", callback=look)
    assert seen[0] < 0.9


@pytest.mark.slow
def test_it_sees_one_pixel_of_motion_in_a_large_picture():
    batch = {"acting": {"environments": 8}, "replay": {"windows": 8, "window_length": 3}}
    config = SMALL | batch | {"optimizer": {"warmup": 20, "learning_rate": 0.003}}
    run = dyna_cpm.train(Screen, steps=6000, discount=1.0, config=config)
    assert run.score.mean > 0.95

    env, policy = Screen(), dyna_cpm.load_policy(run.folder, deterministic=True)
    dyna_cpm.export(run.folder, out="policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    for seed in range(4):
        given = {"memory": np.zeros((1, session.get_inputs()[-2].shape[1]), np.float32)}
        timestep, previous = dm_env.restart(env.reset(seed=seed)[0]), -1
        for _ in range(2):
            given |= {"observation": np.float32([timestep.observation])}
            chances, given["memory"] = session.run(None, given | {"previous_action": [previous]})
            previous = policy.act(timestep)
            timestep = dm_env.transition(0.0, env.step(previous)[0])
        assert previous == env.way == chances.argmax()
