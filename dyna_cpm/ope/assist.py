"""A log as it is for a policy that is shown what the incumbent proposes."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.log import Log
from dyna_cpm.data.schema import PROPOSAL, Feature
from dyna_cpm.ope.arrays import distinct_rows
from dyna_cpm.ope.predictors import Perceptron


def assisting(log: Log) -> Log:
    """With the intended action as one more observation."""
    if log.intended is None:
        raise UserError(
            "A policy that assists needs the incumbent's proposals. Log them as "
            "'intended_action', or use --columns intended_action=NAME."
        )
    proposal, cuts = log.intended.copy(), np.flatnonzero(~log.valid)
    if len(cuts):
        # A cut's last row has no proposal. It borrows one from a random row that looks the same.
        state, rng = distinct_rows(log.encoded)[1], np.random.default_rng(0)
        decided = np.flatnonzero(log.valid)
        decided = decided[state[decided].argsort(kind="stable")]
        low, high = (np.searchsorted(state[decided], state[cuts], x) for x in ("left", "right"))
        drawn = decided.take(low + (rng.random(len(cuts)) * (high - low)).astype(int), mode="clip")
        proposal[cuts] = proposal[np.where(high > low, drawn, cuts - 1)]
    feature = Feature(name=PROPOSAL, categories=[*map(str, log.schema.actions)])
    schema = log.schema.model_copy(update={"features": [*log.schema.features, feature]})
    observations = log.observations | {PROPOSAL: proposal}
    return replace(log, schema=schema, observations=observations, intended=proposal)


def keeping(log: Log) -> Perceptron:
    """Probability 1 for the proposal, which is the last category of an assisting log."""
    counts, actions = log.schema.category_counts, log.num_actions
    embedding = np.eye(sum(counts), actions, actions - sum(counts))
    numbers = np.zeros((log.encoded.shape[1] - len(counts), actions))
    return Perceptron(embedding, np.cumsum([0, *counts[:-1]]), [numbers], [np.zeros(actions)])


def with_every_proposal(log: Log, encoded: Float[np.ndarray, "M D"]) -> Float[np.ndarray, "M+ D"]:
    """These distinct observations, then each of them with the proposals that it lacks."""
    every = encoded.repeat(log.num_actions, axis=0)
    every[:, len(log.schema.category_counts) - 1] = np.arange(len(every)) % log.num_actions
    every = np.concatenate([encoded, every])
    return every[np.sort(distinct_rows(every)[0])]
