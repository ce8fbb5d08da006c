"""What every backdoor promises."""

import re
import shutil
from functools import cache
from pathlib import Path

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, random_weights

import dyna_cpm
from dyna_cpm.agent.networks.agent import Agent, Architecture
from dyna_cpm.backdoors import IntendedAction, Probabilities, make_backdoor
from dyna_cpm.backdoors.inference import action_chances, covers_actions, posterior
from dyna_cpm.core.settings import BACKDOORS, NetworkSettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Decision, Percept

NETWORK = NetworkSettings(width=6, model_width=4, components=3, memory=False)
TABLE, VECTOR = EnvSpec(3, 1, num_states=4), EnvSpec(3, 1, (2,), categories=(4,))
CASES = [
    *((kind, TABLE) for kind in ("none", *BACKDOORS)),
    ("observation", VECTOR),
    ("observation+intended-action", TABLE),
    ("probabilities+clustered-observations", VECTOR),
    ("intended-action", EnvSpec(3, 1, (3,), masked=True)),
    ("probabilities", EnvSpec(11, 1, (11,), masked=True)),
]


@cache
def look(kind, spec):
    """For each action that might have been taken: the z inferred, and pi(a|z) of every choice."""
    architecture = Architecture(spec, NETWORK, make_backdoor(kind, spec, NETWORK))
    agent, backdoor = Agent(architecture, random_weights(architecture)), architecture.backdoor

    def one(action, decision, observation, key):
        decisions = jax.tree.map(lambda x: x[None], decision._replace(action=action))
        percepts = Percept(observation[None], jnp.ones(1, bool), action[None])
        states, _ = agent.unroll((), percepts)
        view = jax.tree.map(lambda x: x[0], agent.real_views(percepts, decisions, states, key))
        h = agent.start(states[0], 0)
        inferred = agent.infer_z(h, view)
        indices = jnp.arange(backdoor.size) * backdoor.components
        each = jax.vmap(
            lambda i: action_chances(backdoor, inferred.z._replace(choice=i), decision.epsilon)
        )
        imagined = agent.imagine(h, inferred.z.choice, key)
        return (
            view.prior,
            posterior(backdoor, view.prior, decision._replace(action=action), view.layer),
            each(indices),
            inferred,
            imagined,
        )

    return backdoor, jax.jit(jax.vmap(one, (0, None, None, None)))


@pytest.mark.parametrize(("kind", "spec"), CASES)
@given(seed=st.integers(0, 1000), epsilon=st.floats(0.015625, 1, width=32))
def test_the_contract(kind, spec, seed, epsilon):
    (backdoor, run), rng, actions = look(kind, spec), np.random.default_rng(seed), spec.num_actions
    allowed = rng.permutation(actions) <= rng.integers(actions) if spec.masked else None
    intent = rng.dirichlet(np.ones(actions)) * (allowed if spec.masked else 1)
    decision = Decision(0, np.float32(intent / intent.sum()), np.float32(epsilon), allowed)
    observation = rng.integers(4, size=spec.observation_shape, dtype=np.int32)
    found = jax.device_get(run(np.arange(actions), decision, observation, jax.random.key(seed)))
    (priors, posteriors, likelihoods, inferred, imagined), taken = (
        found,
        np.array(decision.probabilities),
    )

    # z comes before the action: over the actions, its posterior averages to its prior.
    np.testing.assert_allclose(taken @ posteriors, priors[0], atol=1e-5)
    np.testing.assert_allclose(inferred.chances.sum(-1), 1, atol=1e-5)
    assert np.isfinite(inferred.layer_loss).all()
    assert (inferred.chances[np.arange(actions), inferred.z.choice][taken > 0] > 0).all()
    # It never claims more of an action than the policy gave, and all of it where it names it.
    explained = priors[0] @ likelihoods[0]
    if kind != "none":
        assert (explained <= taken + 1e-5).all()
    if not kind.startswith(("none", "clustered")) and kind != "observation":
        np.testing.assert_allclose(explained, taken, atol=1e-5)
    # The model can imagine what it is told.
    assert jax.tree.map(np.shape, imagined) == jax.tree.map(np.shape, inferred.z)
    assert (imagined.vector is None) == (backdoor.vector_size == 0)


def test_the_posterior_is_equation_30():
    decision = Decision(jnp.int32(1), jnp.array([0.8, 0.2]), jnp.float32(0.2))
    backdoor = IntendedAction(EnvSpec(2, 1), NETWORK)
    result = posterior(backdoor, decision.intent, decision, jnp.zeros(0))
    np.testing.assert_allclose(result, np.array([0.08, 0.18]) / 0.26, atol=1e-6)


def test_without_exploration_a_view_of_the_state_says_nothing_of_the_action():
    covered = [covers_actions(make_backdoor(x, TABLE, NETWORK), jnp.zeros(())) for x in BACKDOORS]
    assert [x for x, c in zip(BACKDOORS, covered, strict=True) if c] == [
        *("intended-action", "bottleneck", "agent-state")
    ]


def test_the_dirichlet_density_is_scipys():
    parameters, x = jnp.array([0.0, 1.0, -1.0]), jnp.array([0.3, 0.6, 0.1])
    expected = float(jax.scipy.stats.dirichlet.logpdf(x, 100 * jax.nn.softmax(parameters)))
    assert Probabilities(TABLE, NETWORK).log_density(parameters, x) == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize("kind", ["probabilities", "clustered-observations"])
def test_dyna_stays_home_and_knows_its_worth(kind):
    result = dyna_cpm.train(
        "avoid-fuzzy-bear:teddy=0.45", behavior="default", backdoor=kind, config=SMALL
    )
    assert [result.real_value.mean, result.predicted_value.mean] == pytest.approx(
        [0.6, 0.6], abs=0.02
    )


def test_the_backdoor_in_the_docs_works_and_is_imported_only_when_named():
    page = (Path(__file__).parents[2] / "docs" / "backdoors.md").read_text()
    Path("my_backdoors.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    name = "my_backdoors:IntentAndDoubt"
    run = dyna_cpm.train("avoid-fuzzy-bear", behavior="default", backdoor=name, config=SMALL).folder
    assert dyna_cpm.load_policy(run).act(dm_env.restart(0)) == 1
    for job in (
        lambda: dyna_cpm.load_policy(run, planner="mcts"),
        lambda: dyna_cpm.train(resume=True, out=run),
    ):
        with pytest.raises(dyna_cpm.UserError, match=f"Name it again: --backdoor {name}"):
            job()
    shutil.copytree(run, "disguised")
    config = Path("disguised/config.json")
    config.write_text(config.read_text().replace(name, "intended-action"))
    with pytest.raises(dyna_cpm.UserError, match="damaged"):
        dyna_cpm.load_policy("disguised", planner="mcts")
    decision, _ = dyna_cpm.load_policy(run, planner="expectimax", backdoor=name).step(
        None, dm_env.restart(0)
    )
    assert (decision.action, decision.value) == (1, pytest.approx(0.6, abs=0.02))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("size = 3", r"prior gives shape \(1,\), and must give \(3,\)"),
        ("prior = lambda self, moment: moment.decision.action + 1", "raised TypeError"),
    ],
)
def test_a_broken_backdoor_is_named(body, message):
    module = f"broken_{len(body)}"
    Path(f"{module}.py").write_text(
        f"from dyna_cpm.backdoors import Backdoor\nclass Mine(Backdoor):\n    {body}"
    )
    with pytest.raises(dyna_cpm.UserError, match=message):
        dyna_cpm.train("fuzzy-bear", backdoor=f"{module}:Mine")
