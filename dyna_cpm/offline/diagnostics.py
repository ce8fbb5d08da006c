"""Predictions set against episodes that they were not fitted to."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from dyna_cpm.evaluation.calibration import Bin, by_decile, clustered_mean
from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.interfaces import Step
from dyna_cpm.learning.model import overshoot
from dyna_cpm.networks.agent import Agent, Architecture, Weights
from dyna_cpm.offline.candidates import Candidate
from dyna_cpm.offline.ensemble import Networks
from dyna_cpm.offline.evidence import Evidence
from dyna_cpm.offline.fitted import backward_sum, best_fit
from dyna_cpm.offline.learning import steps_of

WINDOW = 8192
"""The most rows of each fold on which the model is checked."""


class ModelChecks(NamedTuple):
    reward: list[Bin]
    end: list[Bin]
    error_by_depth: list[Estimate]
    """The simulated return minus the real one, along the logged actions."""


def value_deciles(evidence: Evidence, candidate: Candidate, discount: float) -> list[Bin]:
    """Predicted values against logged returns, corrected towards the policy as in Retrace."""
    log, parts = evidence.log, []
    for index, held_out in enumerate(candidate.held_out):
        policy, predicted = candidate.decide(index)
        fit = best_fit(evidence, policy, discount)
        correction = log.taken(policy) * evidence.weight
        errors = log.acted * (fit.target - fit.taken)
        traces = discount * log.goes_on * np.minimum(np.roll(correction, -1), 1)
        realised = fit.value + correction * backward_sum(errors, traces)
        rows = held_out[log.episode] & log.acted
        parts.append((predicted[rows], realised[rows], log.episode[rows]))
    return by_decile(*map(np.concatenate, zip(*parts, strict=True)))


def check_model(
    evidence: Evidence, networks: Networks, folds: Int[np.ndarray, "E"], depth: int, discount: float
) -> ModelChecks:
    log, steps, parts = evidence.log, steps_of(evidence, adjust=True), []
    for index in np.unique(folds).tolist():
        held_out = np.flatnonzero(folds[log.episode] == index)
        rows = held_out.take(np.arange(WINDOW + 1), mode="clip")
        window = jax.tree.map(lambda x, rows=rows: x[rows], steps)
        window = window._replace(acted=window.acted & (np.arange(WINDOW + 1) < len(held_out)))
        found = _compare(networks.architecture, depth, networks.weights, index, window, discount)
        parts.append(
            [
                *jax.device_get(found),
                log.episode[rows[:-1]],
                log.reward[rows[:-1]],
                log.ended[rows[:-1]],
            ]
        )
    reached, error, reward, end, episode, real_reward, ended = (
        np.concatenate(x, axis=-1) for x in zip(*parts, strict=True)
    )
    depths = [
        (e[inside], episode[inside])
        for e, inside in zip(error, reached, strict=True)
        if inside.any()
    ]
    first = reached[0]
    return ModelChecks(
        by_decile(reward[first], real_reward[first], episode[first]),
        by_decile(end[first], ended[first].astype(float), episode[first]),
        [clustered_mean(*found) for found in depths],
    )


@partial(jax.jit, static_argnums=(0, 1))
def _compare(
    architecture: Architecture,
    depth: int,
    weights: Weights,
    index: Array,
    window: Step,
    discount: Array,
) -> tuple:
    agent = Agent(architecture, weights.select(index))
    states, _ = agent.unroll((), window.percept)
    _, prediction, row, reached, *_ = overshoot(agent, window, states, depth, jax.random.key(0))
    weight, end = discount ** np.arange(depth)[:, None], jax.nn.sigmoid(prediction.end_logit)
    imagined = (1 - end) * (jax.nn.softmax(prediction.backdoor_logits) * prediction.anchor).sum(-1)
    real = ~window.ended[row] * agent.value(states)[jax.numpy.minimum(row + 1, WINDOW)]
    rewards = (weight * (prediction.reward - window.reward[row])).cumsum(0)
    error = rewards + weight * discount * (imagined - real)
    return reached, error, prediction.reward[0], end[0]
