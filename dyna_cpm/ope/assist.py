"""A log as it is for a policy that is shown what the incumbent proposes."""

from dataclasses import replace

import numpy as np

from dyna_cpm.errors import UserError
from dyna_cpm.logs.log import Log
from dyna_cpm.logs.schema import PROPOSAL, Feature
from dyna_cpm.ope.arrays import distinct_rows


def assisting(log: Log) -> Log:
    """With the intended action as one more observation."""
    if log.intended is None:
        raise UserError(
            "A policy that assists needs the incumbent's proposals. Log them as "
            "'intended_action', or use --columns intended_action=NAME."
        )
    proposal, cuts = log.intended.copy(), np.flatnonzero(~log.acted)
    if len(cuts):
        # A cut's last row has no proposal. It borrows one from a random row that looks the same.
        state, rng = distinct_rows(log.encoded)[1], np.random.default_rng(0)
        decided = np.flatnonzero(log.acted)
        decided = decided[state[decided].argsort(kind="stable")]
        low, high = (np.searchsorted(state[decided], state[cuts], x) for x in ("left", "right"))
        drawn = decided.take(low + (rng.random(len(cuts)) * (high - low)).astype(int), mode="clip")
        proposal[cuts] = proposal[np.where(high > low, drawn, cuts - 1)]
    feature = Feature(name=PROPOSAL, categories=[*map(str, log.schema.actions)])
    schema = log.schema.model_copy(update={"features": [*log.schema.features, feature]})
    observations = log.observations | {PROPOSAL: proposal}
    return replace(log, schema=schema, observations=observations, intended=proposal)
