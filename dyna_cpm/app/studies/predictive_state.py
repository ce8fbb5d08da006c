"""Exact predictive state; and predictions from a policy that looks, counted and corrected."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dyna_cpm.app.config import Request
from dyna_cpm.core.sampling import choose
from dyna_cpm.envs.builtin.pomdp import POMDPS, Pomdp
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import BLUE, GREEN, ORANGE, band, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.tabular.predictive import exact_psr, sequences, system_dynamics_matrix
from dyna_cpm.tabular.predictive_learning import Stream

EPISODES, LENGTH, TEST_LENGTH = (300, 1000, 3000, 10_000, 30_000), 12, 3
POLICIES = {
    "float-reset": np.array([[0.7, 0.3], [0.2, 0.8]]),
    "tiger": np.array([[0.8, 0.1, 0.1], [0.3, 0.35, 0.35]]),
}
"""The chance of each action, by the last observation."""
ESTIMATORS = {"Counted": ORANGE, "Corrected": BLUE, "Learned PSR": GREEN}


@dataclass(frozen=True)
class System:
    linear_dimension: int
    largest_exact_error: float
    """Against belief filtering."""
    learned_dimension: Estimate
    counted_error: Estimate
    corrected_error: Estimate
    learned_error: Estimate
    """Each is the largest over the tests of up to three steps, from the start."""


@dataclass(frozen=True, kw_only=True)
class PredictiveStudy(Summary):
    seeds: int
    env_steps: int
    float_reset: System
    tiger: System


def run(request: Request, folder: Path) -> PredictiveStudy:
    settings, systems = request.over({"env": "", "seeds": 5}), []
    rng, (figure, axes) = np.random.default_rng(settings.seed), panels(2, shared=True)
    for panel, (name, make) in zip(axes, POMDPS.items(), strict=True):
        pomdp, curves = make(), []
        for episodes in EPISODES:
            streams = (record(pomdp, POLICIES[name], episodes, rng) for _ in range(settings.seeds))
            curves.append([*map(Estimate.of, np.transpose([_errors(pomdp, x) for x in streams]))])
        for column, (label, color) in enumerate(ESTIMATORS.items(), 1):
            steps, curve = [LENGTH * n for n in EPISODES], [row[column] for row in curves]
            band(panel, steps, curve, color=color, label=label, marker="o")
        panel.set(title=name, xscale="log")
        systems.append(System(len(exact_psr(pomdp).core), _exact_error(pomdp, rng), *curves[-1]))
    axes[0].set(ylabel="Largest error of a prediction", ylim=(0, None))
    axes[0].legend(frameon=False)
    summary = PredictiveStudy(
        folder=folder,
        seeds=settings.seeds,
        env_steps=LENGTH * EPISODES[-1],
        float_reset=systems[0],
        tiger=systems[1],
    )
    caption = "The policy looks at its last observation. More data does not mend the counts."
    publish(summary, "Predictive state", [Exhibit("predictive-state", figure, caption)])
    return summary


def record(
    pomdp: Pomdp, policy: Float[np.ndarray, "O A"], episodes: int, rng: np.random.Generator
) -> Stream:
    """Without the policy's probabilities."""
    (actions, observations, states, _), rows = pomdp.dynamics.shape, []
    state = rng.choice(states, episodes, p=pomdp.start)
    seen = rng.choice(observations, episodes, p=pomdp.first_observation)
    for step in range(LENGTH):
        action = choose(policy[seen], rng.random(episodes))
        outcomes = pomdp.dynamics[action, :, state].reshape(episodes, -1)
        seen, state = np.divmod(choose(outcomes, rng.random(episodes)), states)
        rows.append([np.full(episodes, step), action, seen])
    step, action, seen = np.transpose(rows, (1, 2, 0)).reshape(3, -1)
    return Stream(step == 0, action, seen, actions, observations)


def _errors(pomdp: Pomdp, stream: Stream) -> list[float]:
    """The learned dimension, then each estimator's error."""
    tests, model = sequences(stream.actions, stream.observations, TEST_LENGTH)[1:], stream.learn()
    estimates = [
        [stream.counted(x)[0], stream.predicted(x).mean[0], model.predict((), x)] for x in tests
    ]
    truth = system_dynamics_matrix(pomdp, [()], tests).T
    return [len(model.core), *np.abs(estimates - truth).max(0)]


def _exact_error(pomdp: Pomdp, rng: np.random.Generator) -> float:
    """Over every short test, after each step of random histories."""
    actions, observations = pomdp.dynamics.shape[:2]
    stream = record(pomdp, np.ones((observations, actions)), 10, rng)
    episodes = np.stack([stream.action, stream.observation], -1).reshape(-1, LENGTH, 2).tolist()
    histories = [tuple(map(tuple, steps[:n])) for steps in episodes for n in range(LENGTH + 1)]
    tests, model = sequences(actions, observations, TEST_LENGTH), exact_psr(pomdp)
    predicted = [[model.predict(history, test) for test in tests] for history in histories]
    return float(np.abs(predicted - system_dynamics_matrix(pomdp, histories, tests)).max())
