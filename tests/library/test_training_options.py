"""Callbacks, the best checkpoint, warm starts, encoders, backdoors and batches."""

import pickle
import subprocess
import sys
from pathlib import Path

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import CASES, SMALL
from users_envs import Doors

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.backdoors import Backdoor
from dyna_cpm.library import Encoder

STORED = Path(__file__).parents[1] / "stored"
BEAR = {"env": "avoid-fuzzy-bear", "behavior": "default", "config": SMALL}


def chances(policy, states=range(3)):
    return np.array([policy.step(None, state)[0].probabilities for state in states])


def test_a_callback_sees_each_chunk_and_a_stopped_run_resumes_to_the_same_end(bear_run):
    seen = []

    def callback(progress):
        seen.append(progress)
        if len(seen) == 3:
            progress.stop()

    stopped = dyna_cpm.train(**BEAR, callback=callback, out="run")
    assert [x.metrics for x in seen] == RunFolder(Path("run")).read_metrics()
    assert stopped.env_steps == seen[-1].metrics["env_steps"][0] == 3600
    assert (chances(seen[-1].policy) == chances(dyna_cpm.load_policy("run"))).all()
    assert (chances(seen[0].policy) != chances(seen[-1].policy)).any()
    assert dyna_cpm.train(resume=True, out="run") == bear_run


def test_a_callback_that_raises_loses_no_training():
    with pytest.raises(ZeroDivisionError):
        dyna_cpm.train(**BEAR, callback=lambda x: 1 / (x.metrics["updates"] - 24), out="run")
    assert Header.read(RunFolder(Path("run")).checkpoint).updates == 24


def test_each_agent_keeps_its_own_best_checkpoint(bear_run):
    seen = []
    dyna_cpm.train(**BEAR, seeds=2, steps=5000, evaluate_every=500, callback=seen.append, out="run")
    evaluated = [x for x in seen if "evaluation_score" in x.metrics]
    scores = np.array([x.metrics["evaluation_score"] for x in evaluated])
    assert scores.shape == (10, 2)
    for agent, best in enumerate(scores.argmax(0)):
        kept = dyna_cpm.load_policy("run", index=agent, best=True).agent.weights.params
        then = evaluated[best].agents.weights.params
        assert all((x == then[k][n][agent]).all() for k in kept for n, x in kept[k].items())
    assert dyna_cpm.evaluate("run", best=True).score.mean > 0.3
    with pytest.raises(UserError, match="no best checkpoint"):
        dyna_cpm.load_policy(bear_run.folder, best=True)


def test_a_run_goes_on_from_another_runs_agent(bear_run):
    run = dyna_cpm.train("avoid-fuzzy-bear", init=bear_run, steps=1000, seeds=2)
    assert run.per_seed["real_value"] == pytest.approx([0.6, 0.6], abs=0.01)
    assert run.verdict == "calibrated"
    swept = dyna_cpm.train("avoid-fuzzy-bear", init=run, steps=200, sweep="loss.frame=1,2")
    first, second = (chances(dyna_cpm.load_policy(swept.folder, index=k)) for k in range(2))
    assert first == pytest.approx(second, abs=1e-7)
    with pytest.raises(UserError, match=r"--init .* was trained for 5 states"):
        dyna_cpm.train("four-rooms", init=bear_run.folder)
    with pytest.raises(UserError, match="another network"):
        dyna_cpm.train("avoid-fuzzy-bear", init=bear_run, config={"network": {"width": 8}})


@pytest.mark.slow
def test_a_policy_from_a_log_goes_on_learning_where_the_world_has_changed():
    logged = dyna_cpm.improve(CASES / "avoid-fuzzy-bear.csv", discount=1)
    begun = dyna_cpm.train(
        "avoid-fuzzy-bear", init=logged, preset="no-simulation", config=SMALL, steps=100
    )
    assert begun.real_value.mean == pytest.approx(0.6, abs=0.01)
    run = dyna_cpm.train("avoid-fuzzy-bear:teddy=0.9", init=logged.folder, config=SMALL)
    assert run.real_value.mean == pytest.approx(0.9, abs=0.03)


def test_local_classes_are_trained_and_found_again():
    def encoder(activation):
        class Mine(Encoder):
            def __call__(self, state):
                return activation(hk.Linear(8)(state))

        return Mine

    class Blind(Backdoor):
        pass

    run = dyna_cpm.train(**BEAR, encoder=encoder(jnp.tanh), backdoor=Blind, out="run")
    assert run.predicted_value.mean > run.real_value.mean + 0.2
    assert dyna_cpm.load_policy("run", planner="expectimax").act(0) == 0
    encoder(jax.nn.relu)
    for job in (dyna_cpm.load_policy, lambda out: dyna_cpm.train(resume=True, out=out)):
        with pytest.raises(UserError, match="does not compute what it did"):
            job("run")
    assert dyna_cpm.load_policy("run", encoder=encoder(jnp.tanh), deterministic=True).act(0) == 0

    Path("mine.py").write_text(
        "import haiku, jax\nfrom dyna_cpm.library import Encoder\n"
        "class Mine(Encoder):\n def __call__(self, x): return jax.numpy.tanh(haiku.Linear(8)(x))"
    )
    command = [sys.executable, "-m", "dyna_cpm", "evaluate", "run", "--episodes", "9"]
    assert "--encoder" in subprocess.run(command, capture_output=True, text=True).stderr
    assert subprocess.run([*command, "--encoder", "mine:Mine"]).returncode == 0


def test_an_encoder_is_the_one_that_was_named(bear_run):
    class Net(Encoder):
        pass

    with pytest.raises(UserError, match="Cannot load the encoder elsewhere:Net"):
        dyna_cpm.train(**BEAR, encoder="elsewhere:Net")
    with pytest.raises(UserError, match="was started with None"):
        dyna_cpm.train(resume=True, out=bear_run.folder, encoder=Net)


def test_export_names_what_it_cannot_write():
    class Convolves(Encoder):
        def __call__(self, state):
            return hk.Conv1D(2, 3)(state[:, None])

    dyna_cpm.train(**BEAR, encoder=Convolves, steps=100, out="run")
    with pytest.raises(UserError, match="conv_general_dilated"):
        dyna_cpm.export("run", out="policy.onnx")


def test_an_encoder_that_fails_is_named():
    class Broken(Encoder):
        def __call__(self, picture, vector):
            return picture

    with pytest.raises(UserError, match=r"encoder .*Broken raised TypeError"):
        dyna_cpm.train(**BEAR, encoder=Broken, out="run")
    assert not Path("run").exists()


def test_a_deterministic_policy_takes_its_likeliest_action():
    run = STORED / "v4" / "table"
    likeliest = chances(dyna_cpm.load_policy(run)).argmax(1)
    policy = dyna_cpm.load_policy(run, deterministic=True)
    assert (chances(policy) == np.eye(2)[likeliest]).all()
    assert {policy.act(0) for _ in range(20)} == {likeliest[0]}
    assert policy.decide(pd.DataFrame({"obs_state": ["s0"] * 9})).action.unique() == [likeliest[0]]
    sampled, greedy = (dyna_cpm.evaluate(run, deterministic=x).score for x in (False, True))
    assert greedy.low > sampled.high


def test_a_batch_decides_as_single_steps_do_when_jitted_and_pickled():
    policy = pickle.loads(pickle.dumps(dyna_cpm.load_policy(STORED / "v2" / "masked")))
    steps = [[Doors(3 * t + n).reset().observation for n in range(3)] for t in range(3)]
    for step in (policy.step_batch, jax.jit(policy.step_batch)):
        memory, singles = policy.initial_memory(3), [None] * 3
        for t, seen in enumerate(steps):
            listless = [x | {"action_mask": np.array(x["action_mask"])} for x in seen]
            batch, first = jax.tree.map(lambda *x: np.stack(x), *listless), 1 * (np.arange(3) == t)
            decision, memory = step(memory, batch, first, jax.random.key(t))
            for n in range(3):
                own, after = policy.step(None if first[n] else singles[n], seen[n])
                singles[n] = after._replace(action=int(memory.action[n]))
                assert own.probabilities == pytest.approx(
                    decision.probabilities[n].tolist(), abs=1e-5
                )
            assert set(decision.action.tolist()) <= {1, 2}
    with pytest.raises(UserError, match="Give it a key"):
        jax.jit(policy.step_batch)(memory, batch)


def test_a_policy_from_a_log_takes_a_batch_and_is_pickled():
    policy = pickle.loads(pickle.dumps(dyna_cpm.load_policy(STORED / "v1" / "log")))
    states = ["s0", "s1", "s0"]
    for batch in ({"obs_state": states}, pd.DataFrame({"obs_state": states}), states):
        decision, _ = policy.step_batch(policy.initial_memory(3), batch)
        assert decision.probabilities == pytest.approx(chances(policy, states))
