"""Any policy, as probabilities on the rows of a log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import dm_env
import jax
import numpy as np
from jaxtyping import Array

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.core import trees
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.types import Memory, Percept
from dyna_cpm.data.env_terms import action_labels, env_actions, to_env
from dyna_cpm.data.layout import normal
from dyna_cpm.data.log import Log
from dyna_cpm.data.schema import Label
from dyna_cpm.data.translation import from_log, placed, with_actions
from dyna_cpm.ope.arrays import Episodes, PerAction, PerRow, restrict
from dyna_cpm.ope.assist import assisting
from dyna_cpm.ope.engine import Evaluated, constant_policy
from dyna_cpm.ope.ensemble import Ensemble
from dyna_cpm.ope.estimators import Shares
from dyna_cpm.reporting.estimates import Estimate

BATCH = 4096


@dataclass(frozen=True)
class Candidate:
    """Policies of which one is drawn for each episode, on a log that has all their actions."""

    log: Log
    policies: list[Evaluated]
    shares: Shares
    promise: Estimate | None = None
    """The start value that its run reports, if not the policies' own prediction."""
    notes: list[str] = field(default_factory=list)


def from_ensemble(ensemble: Ensemble, log: Log) -> Candidate:
    if ensemble.schema.assists:
        log = assisting(log)
    seen = from_log(ensemble.schema, log)
    features = ensemble.description.logged_features
    shares, notes = ensemble.fingerprints.shares(log, features, len(ensemble)), []
    log, places = with_actions(log, ensemble.schema.actions)
    previous = np.argmax(np.roll(log.action, 1)[:, None] == places, axis=1)
    at, novelty = ensemble.situations(seen, log.available[:, places], log.first, previous)
    if not at.available.any(1).all():
        raise UserError("In some rows of this log none of the policy's actions is available.")

    def decide(index: int, episodes: Episodes) -> tuple[PerAction, PerRow]:
        rows = episodes[log.episode]
        policy, value = ensemble.along(index, at.take(rows), novelty[rows])
        return placed(policy, places, log.num_actions), value

    if known := int(np.sum(shares.min(0) == 0)):
        notes.append(
            f"The policy was fitted to {known:,} of these {len(log.starts):,} episodes. Each of "
            "those counts only for the part of the policy from which it was held out."
        )
    if not shares.any(1).all():
        raise UserError("The policy was fitted to these very episodes. Use a larger or newer log.")
    if novelty.any():
        notes.append(
            f"{np.count_nonzero(novelty):,} rows hold a category that the policy never saw, or a "
            "number far outside its log's range. There it does as its logger did."
        )
    policies = [Evaluated(partial(decide, index)) for index in range(len(ensemble))]
    return Candidate(log, policies, shares, ensemble.description.value, notes)


def from_constant(action: str, log: Log) -> Candidate:
    policy = constant_policy(log, log.schema.place_of(action))
    return Candidate(log, [policy], np.ones((1, len(log.starts))))


def from_agents(trained: AgentPolicy, log: Log) -> Candidate:
    spec, agents = trained.architecture.spec, trees.count(trained)
    previous = np.roll(env_actions(log.schema, spec)[log.action], 1)
    seen = to_env(log.schema, spec, log.observations, log.available)
    percepts = seen, log.first, previous, np.roll(log.reward, 1).astype(np.float32)
    log, places = with_actions(log, list(action_labels(spec)))

    def decide(index: int, episodes: Episodes) -> tuple[PerAction, PerRow]:
        memory, parts = trained.init(), []
        rows = np.flatnonzero(episodes[log.episode])
        for start in range(0, len(rows), BATCH):
            chosen = rows.take(start + np.arange(BATCH), mode="clip")
            batch = jax.tree.map(lambda x, chosen=chosen: x[chosen], percepts)
            memory, outputs = _replay(trained, index, memory, batch)
            parts.append(jax.device_get(outputs))
        policy, value = (np.concatenate(x)[: len(rows)] for x in zip(*parts, strict=True))
        return restrict(placed(policy, places, log.num_actions), log.available[rows]), value

    policies = [Evaluated(partial(decide, index)) for index in range(agents)]
    return Candidate(log, policies, np.ones((agents, len(log.starts))))


@jax.jit
def _replay(policies: AgentPolicy, index: Array, memory: Memory, batch: tuple) -> tuple:
    policy, percepts = jax.tree.map(lambda x: x[index], policies), Percept(*batch)
    states, memory = policy.agent.unroll(memory, percepts)
    logits = policy.agent.policy(states, policy.architecture.spec.allowed(percepts.observation))
    return memory, (policy.agent.intent(logits), policy.agent.value(states))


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
    if np.any(table * ~log.available * log.valid[:, None]):
        raise UserError(f"The policy {name} takes actions that are not available. Correct it.")

    def decide(episodes: Episodes) -> tuple[PerAction, PerRow]:
        rows = episodes[log.episode]
        return table[rows], np.zeros(rows.sum())

    return Candidate(log, [Evaluated(decide)], np.ones((1, len(log.starts))))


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
