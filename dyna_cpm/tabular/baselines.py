"""The classic methods, each giving a policy for an MDP and the values that it believes."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.core.settings import Bonus
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.envs.tabular import TabularEnv
from dyna_cpm.tabular import solvers
from dyna_cpm.tabular.counts import BONUSES, ENDING, Counts
from dyna_cpm.tabular.lifetime import Record, lives
from dyna_cpm.tabular.optimism import Boss, InternalReward, Mbie, Outlook, Planning, RMax
from dyna_cpm.tabular.sampling_trees import sparse_sampling, uct
from dyna_cpm.tabular.temporal import DynaQ, QLearning, Table, Td

BONUS_WEIGHT, BOSS_SAMPLES, STRETCHES = 0.3, 10, 20
NEGLIGIBLE, MAX_DEPTH = 1e-3, 1000


class Answer(NamedTuple):
    """For each seed; an exact method gives one."""

    policies: Float[np.ndarray, "N S A"]
    values: Float[np.ndarray, "N S"]
    record: Record | None = None


@dataclass(frozen=True, eq=False)
class Task:
    mdp: Mdp
    discount: float
    behavior: Float[np.ndarray, "S A"]
    """The policy that is evaluated."""
    steps: int
    samples: int
    seeds: Int[np.ndarray, "N"]

    @cached_property
    def env(self) -> TabularEnv:
        return TabularEnv.from_mdp(self.mdp)

    @property
    def empty_model(self) -> Counts:
        return Counts.empty(*self.mdp.reward.shape)

    @property
    def q_learner(self) -> QLearning:
        return QLearning(Table.zeros(self.mdp.mean_reward.shape), self.discount)

    def live(self, agent: Any) -> tuple[Any, Record]:
        stretches = math.gcd(self.steps, STRETCHES)
        return jax.device_get(lives(self.env, agent, self.steps, self.seeds, stretches))


def _acting_on(values: Float[np.ndarray, "N S A"], record: Record | None = None) -> Answer:
    best = values == values.max(-1, keepdims=True)
    return Answer(best / best.sum(-1, keepdims=True), values.max(-1), record)


def _solved(task: Task, values: solvers.Values) -> Answer:
    """Ties share the choice: at discount 1, standing still may tie with making progress."""
    q = solvers.action_values(task.mdp, values, task.discount)
    best = q >= q.max(-1, keepdims=True) - 1e-8 * np.abs(values).max()
    return Answer((best / best.sum(-1, keepdims=True))[None], values[None])


def _policy_evaluation(task: Task) -> Answer:
    values = solvers.policy_values(task.mdp, task.behavior, task.discount)
    return Answer(task.behavior[None], values[None])


def _value_iteration(task: Task) -> Answer:
    return _solved(task, deque(solvers.value_iteration(task.mdp, task.discount), 1)[0])


def _td(task: Task) -> Answer:
    table = Table.zeros((task.mdp.num_states,))
    agents, record = task.live(Td(table, jax.numpy.asarray(task.behavior), task.discount))
    return Answer(task.behavior[None].repeat(len(task.seeds), 0), agents.table.values, record)


def _q_learning(task: Task) -> Answer:
    agents, record = task.live(task.q_learner)
    return _acting_on(agents.table.values, record)


def _dyna_q(task: Task) -> Answer:
    agents, record = task.live(DynaQ.of(task.q_learner, task.empty_model))
    return _acting_on(agents.learner.table.values, record)


def _searching(search: Callable, task: Task) -> Answer:
    discount = max(task.discount, 1e-9)
    fades = math.log(NEGLIGIBLE) / math.log(discount) if discount < 1 else task.mdp.spec.time_limit
    depth = min(math.ceil(fades), MAX_DEPTH)
    run = partial(search, task.env, task.discount, depth, task.samples)
    return _acting_on(np.array([run(jax.random.key(seed)) for seed in task.seeds]))


def _planning(outlook: Outlook, task: Task) -> Answer:
    """What is reported is the best in the counted model, with no optimism."""
    model = task.empty_model
    if not isinstance(outlook, InternalReward):
        # As in their papers, these are told how large a reward can be.
        model = model._replace(largest_reward=jax.numpy.abs(task.env.reward).max())
    agents, record = task.live(Planning.of(outlook, model, task.discount))
    model, policies, values = agents.model, [], []
    for outcomes, counts, reward in zip(model.outcomes, model.counts, model.reward, strict=True):
        visits = counts.sum(-1, keepdims=True, dtype=float)
        # An untried action is the last resort, where any has been tried.
        shunned = (visits == 0) & visits.any(1, keepdims=True)
        reward = np.where(shunned, -1e6 * (np.abs(reward).max() or 1), reward[..., None])
        chances = np.where(visits > 0, counts / np.maximum(visits, 1), 1 / counts.shape[-1])
        tables = chances, np.maximum(outcomes, 0), reward + 0 * chances, outcomes <= ENDING
        fitted = Mdp(*tables, start=task.mdp.start)
        policies.append(solvers.optimal_policy(fitted, task.discount))
        values.append(solvers.policy_values(fitted, policies[-1], task.discount))
    return Answer(np.array(policies), np.array(values), record)


def _with_bonus(bonus: Bonus, task: Task) -> Answer:
    return _planning(InternalReward(bonus, BONUS_WEIGHT), task)


def _boss(task: Task) -> Answer:
    return _planning(Boss.of(task.empty_model, BOSS_SAMPLES, jax.random.key(task.seeds[0])), task)


METHODS: dict[str, Callable[[Task], Answer]] = {
    "policy-evaluation": _policy_evaluation,
    "td": _td,
    "value-iteration": _value_iteration,
    "linear-program": lambda task: _solved(task, solvers.linear_program(task.mdp, task.discount)),
    "q-learning": _q_learning,
    "dyna-q": _dyna_q,
    "sparse-sampling": partial(_searching, sparse_sampling),
    "uct": partial(_searching, uct),
    "r-max": partial(_planning, RMax()),
    "mbie": partial(_planning, Mbie()),
    "boss": _boss,
    **{bonus: partial(_with_bonus, bonus) for bonus in BONUSES},
}


def start_values(
    task: Task, answer: Answer
) -> tuple[Float[np.ndarray, "N"], Float[np.ndarray, "N"]]:
    """The exact value of each policy, and the value that the method predicts."""
    evaluate = partial(solvers.policy_values, task.mdp, discount=task.discount)
    real = [solvers.start_value(task.mdp, evaluate(x.astype(float))) for x in answer.policies]
    return np.array(real), np.array([solvers.start_value(task.mdp, x) for x in answer.values])
