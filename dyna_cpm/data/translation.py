"""Between one log's terms and another's."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.layout import Layout, normal
from dyna_cpm.data.log import Log
from dyna_cpm.data.schema import Label, Observations, Schema


def from_log(schema: Schema, log: Log) -> Observations:
    """Another log's observations in `schema`'s terms, with -1 for a category that it lacks."""
    theirs, observations = {normal(f.name): f for f in log.schema.features}, {}
    for ours in schema.features:
        other = theirs[normal(Layout.needed_column(ours.name, list(theirs)))]
        if (other.shape, other.categories is None) != (
            ours.shape,
            ours.categories is None,
        ):
            kind = f"numbers in shape {ours.shape}" if ours.categories is None else "categories"
            raise UserError(f"The policy needs the observation column '{ours.name}', with {kind}.")
        values = log.observations[other.name]
        if other.categories is not None:
            values = np.array([ours.code_of(category) for category in other.categories])[values]
        observations[ours.name] = values
    return observations


def with_actions(log: Log, labels: list[Label]) -> tuple[Log, Int[np.ndarray, "labels"]]:
    """The log, with any of `labels` that it never took added, and where each label is in it."""
    known = [normal(action) for action in log.schema.actions]
    extra = [label for label in labels if normal(label) not in known]
    if labels and len(extra) == len(labels):
        raise UserError(
            f"The policy's actions, {labels[:10]}, are not among the log's, "
            f"{log.schema.actions[:10]}. Label them alike."
        )
    known += map(normal, extra)
    if extra:
        more = ((0, 0), (0, len(extra)))
        schema = {
            "actions": [*log.schema.actions, *extra],
            "available": [*log.schema.available, *[None] * len(extra)],
        }
        log = replace(
            log,
            schema=log.schema.model_copy(update=schema),
            available=np.pad(log.available, more, constant_values=True),
            probabilities=None if log.probabilities is None else np.pad(log.probabilities, more),
        )
    return log, np.array([known.index(normal(label)) for label in labels])


def placed(
    policy: Float[np.ndarray, "N labels"], places: Int[np.ndarray, "labels"], actions: int
) -> Float[np.ndarray, "N A"]:
    wide = np.zeros((len(policy), actions))
    wide[:, places] = policy
    return wide
