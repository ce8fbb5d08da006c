"""Any policy, as probabilities on the rows of a log."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dm_env
import jax
import numpy as np
from jaxtyping import Array, Bool

from dyna_cpm.errors import UserError
from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.interfaces import Memory, Percept
from dyna_cpm.logs.layout import normal
from dyna_cpm.logs.log import Log
from dyna_cpm.logs.schema import Label
from dyna_cpm.networks.agent import Agent, Architecture, Weights
from dyna_cpm.offline.ensemble import Ensemble
from dyna_cpm.offline.env_terms import action_labels, env_actions, to_env
from dyna_cpm.offline.estimators import Member
from dyna_cpm.offline.evidence import PerRow, restrict
from dyna_cpm.offline.fitted import RowPolicy
from dyna_cpm.offline.translation import from_log, placed, with_actions

SAME_LOG = 0.9
"""Two logs overlap if this share of either one's episodes is in the other, label and all."""
BATCH = 4096


@dataclass(frozen=True)
class Candidate:
    """Agents of which one is drawn for each episode, on a log that has all their actions."""

    log: Log
    decide: Callable[[int], tuple[RowPolicy, PerRow]]
    """An agent's probabilities and predicted values."""
    held_out: Bool[np.ndarray, "K E"]
    promise: Estimate | None = None
    """The start value that its run reports, if not the agents' own prediction."""
    notes: list[str] = field(default_factory=list)

    @property
    def members(self) -> list[Member]:
        return [
            Member(partial(lambda k: self.decide(k)[0], k), held)
            for k, held in enumerate(self.held_out)
        ]


def from_ensemble(ensemble: Ensemble, log: Log) -> Candidate:
    log, places = with_actions(log, ensemble.schema.actions)
    at = ensemble.situations(from_log(ensemble.schema, log), log.available[:, places])
    if not at.available.any(1).all():
        raise UserError("In some rows of this log none of the policy's actions is available.")

    def decide(index: int) -> tuple[RowPolicy, PerRow]:
        policy, value = ensemble.decide(index, at)
        return placed(policy, places, log.num_actions), value

    known, notes = ensemble.tables.fingerprints, []
    order = known.argsort()
    match = order[np.searchsorted(known, log.fingerprints, sorter=order) % len(known)]
    seen = known[match] == log.fingerprints
    held_out = np.ones((len(ensemble), len(seen)), bool)
    if seen.sum() >= SAME_LOG * min(len(known), len(seen)):
        held_out = ~seen | (ensemble.tables.folds[match] == np.arange(len(ensemble))[:, None])
        notes.append("The policy was fitted to this log; only episodes held out from that count.")
        if not held_out.any(1).all():
            raise UserError(
                "The policy was fitted to these very episodes. Use a larger or newer log."
            )
    if unknown := int(at.unknown.sum()):
        notes.append(
            f"{unknown:,} rows hold a category that the policy never saw. It is valued as if it "
            "acted there as its logger did on average."
        )
    return Candidate(log, decide, held_out, ensemble.description.value, notes)


def from_agents(architecture: Architecture, weights: Weights, log: Log) -> Candidate:
    spec, agents = architecture.spec, len(weights.units.value_mean)
    previous = np.roll(env_actions(log.schema, spec)[log.action], 1)
    percepts = (to_env(log, spec), log.first, previous)
    log, places = with_actions(log, list(action_labels(spec)))

    def decide(index: int) -> tuple[RowPolicy, PerRow]:
        memory, parts = architecture.blank_memory(), []
        for start in range(0, len(log), BATCH):
            rows = np.minimum(start + np.arange(BATCH), len(log) - 1)
            batch = jax.tree.map(lambda x, rows=rows: x[rows], percepts)
            memory, outputs = _replay(architecture, weights, index, memory, batch)
            parts.append(jax.device_get(outputs))
        policy, value = (np.concatenate(x)[: len(log)] for x in zip(*parts, strict=True))
        return restrict(placed(policy, places, log.num_actions), log.available), value

    return Candidate(log, decide, np.ones((agents, len(log.starts)), bool))


@partial(jax.jit, static_argnums=0)
def _replay(
    architecture: Architecture, weights: Weights, index: Array, memory: Memory, batch: tuple
) -> tuple:
    agent = Agent(architecture, jax.tree.map(lambda x: x[index], weights))
    states, memory = agent.unroll(memory, Percept(*batch))
    return memory, (jax.nn.softmax(agent.policy(states)), agent.value(states))


def from_users_policy(policy: Any, name: str, log: Log) -> Candidate:
    """`policy` is a function of the observation, or has `step` or `act` as a loaded policy does."""
    own_actions = list(getattr(policy, "actions", log.schema.actions))
    labels = {normal(label): (index, label) for index, label in enumerate(own_actions)}
    entries, memory = [], None
    for row in range(len(log)):
        seen = log.schema.decode(log.observations, row)
        masks = zip(log.schema.available, log.available[row].tolist(), strict=True)
        seen |= {column: allowed for column, allowed in masks if column}
        first = log.first[row]
        timestep = dm_env.restart(seen) if first else dm_env.transition(log.reward[row - 1], seen)
        try:
            if hasattr(policy, "step"):
                executed = None if first else log.schema.actions[log.action[row - 1]]
                decision, memory = policy.step(None if first else memory, timestep, executed)
                answer = decision.probabilities
            else:
                answer = policy.act(timestep) if hasattr(policy, "act") else policy(seen)
            chances = _chances(answer, own_actions)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(
                f"The policy {name} failed on {str(seen)[:200]} ({cause}). Correct it."
            ) from error
        for label, chance in chances.items():
            entries.append((row, labels.setdefault(normal(label), (len(labels), label))[0], chance))

    rows, columns, values = (np.array(x) for x in zip(*entries, strict=True))
    used = np.unique(columns)
    by_index = dict(labels.values())
    log, places = with_actions(log, [by_index[index] for index in used])
    table = np.zeros((len(log), log.num_actions))
    table[rows, places[np.searchsorted(used, columns)]] = values
    if np.any(table * ~log.available * log.acted[:, None]):
        raise UserError(f"The policy {name} takes actions that are not available. Correct it.")
    unknown_values = np.zeros(len(log))
    return Candidate(log, lambda _: (table, unknown_values), np.ones((1, len(log.starts)), bool))


def _chances(answer: Any, actions: list[Label]) -> dict[Label, float]:
    """From an action, a mapping of actions to probabilities, or one probability for each action."""
    if not isinstance(answer, Mapping):
        array = np.asarray(answer)
        if array.ndim == 0:
            if array.dtype.kind not in "biufU":
                raise ValueError(f"it returned {answer!r}, not an action or probabilities")
            label = array.item()
            return {label if isinstance(label, str) or label % 1 else int(label): 1.0}
        if array.shape != (len(actions),):
            raise ValueError(f"it must return one probability for each of {actions[:10]}")
        answer = dict(zip(actions, array.tolist(), strict=True))
    total = sum(answer.values())
    if not abs(total - 1) < 1e-3 or min(answer.values()) < 0:
        raise ValueError(f"its probabilities must be at least 0 and sum to 1, not to {total:g}")
    return {label: chance / total for label, chance in answer.items() if chance > 0}
