"""Between a log's terms and an environment's, or another log's."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.errors import UserError
from dyna_cpm.logs.layout import normal
from dyna_cpm.logs.log import Log
from dyna_cpm.logs.schema import Feature, Label, Observations, Schema
from dyna_cpm.spec import EnvSpec

if TYPE_CHECKING:
    from dyna_cpm.offline.ensemble import Ensemble


def env_actions(schema: Schema, spec: EnvSpec) -> Int[np.ndarray, "A"]:
    for action in schema.actions:
        if action not in range(spec.num_actions):
            raise UserError(
                f"The log's action {action!r} is not one of the environment's, "
                f"0 to {spec.num_actions - 1}. Number the log's actions as it does."
            )
    return np.array(schema.actions, np.int32)


def only_feature(schema: Schema, spec: EnvSpec) -> Feature:
    """The one column that holds the environment's observation."""
    size = math.prod(spec.observation_shape)
    if len(schema.features) != 1 or math.prod(schema.features[0].shape) != size:
        names = ", ".join(feature.name for feature in schema.features) or "none"
        raise UserError(
            f"The environment has {spec.describe()}, so the log needs one observation column "
            f"that holds them. It has: {names}."
        )
    return schema.features[0]


def states_of(feature: Feature, spec: EnvSpec) -> Int[np.ndarray, "categories"]:
    """The state that each category names, as "s3" or as "3"."""
    states = []
    for category in feature.categories or []:
        digits = category.lower().removeprefix("s")
        if not digits.isdecimal() or int(digits) >= (spec.num_states or 0):
            raise UserError(
                f"'{category}' in {feature.name} names no state of an environment with "
                f"{spec.describe()}. Write state 3 as 3 or s3."
            )
        states.append(int(digits))
    return np.array(states, np.int32)


def from_env(schema: Schema, spec: EnvSpec, observations: np.ndarray) -> Observations:
    feature = only_feature(schema, spec)
    if feature.categories is None:
        return {feature.name: observations}
    states = states_of(feature, spec)
    codes = np.full(spec.num_states or 0, -1)
    codes[states] = np.arange(len(states))
    return {feature.name: codes[observations]}


def to_env(log: Log, spec: EnvSpec) -> np.ndarray:
    feature = only_feature(log.schema, spec)
    values = log.observations[feature.name]
    if feature.categories is not None:
        return states_of(feature, spec)[values]
    if spec.num_states is None:
        return values.reshape(-1, *spec.observation_shape)
    if not np.isin(values, np.arange(spec.num_states)).all():
        raise UserError(f"{feature.name} must hold state numbers from 0 to {spec.num_states - 1}.")
    return values.reshape(-1).astype(np.int32)


def from_log(schema: Schema, log: Log) -> Observations:
    """Another log's observations in `schema`'s terms, with -1 for a category that it lacks."""
    theirs, observations = {normal(f.name): f for f in log.schema.features}, {}
    for ours in schema.features:
        other = theirs.get(normal(ours.name))
        if other is None or (other.shape, other.categories is None) != (
            ours.shape,
            ours.categories is None,
        ):
            kind = f"numbers in shape {ours.shape}" if ours.categories is None else "categories"
            raise UserError(f"The policy needs the observation column '{ours.name}', with {kind}.")
        values = log.observations[other.name]
        if other.categories is not None:
            values = np.array([ours.codes.get(category, -1) for category in other.categories])[
                values
            ]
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


def tabulate(
    ensemble: "Ensemble", index: int, spec: EnvSpec, observations: np.ndarray
) -> Float[np.ndarray, "N A"]:
    """One agent's probabilities, with observations and actions in an environment's terms."""
    actions = env_actions(ensemble.schema, spec)
    everything = np.ones((len(observations), len(actions)), bool)
    at = ensemble.situations(from_env(ensemble.schema, spec, observations), everything)
    return placed(ensemble.decide(index, at)[0], actions, spec.num_actions)


def check_fits(schema: Schema, spec: EnvSpec) -> None:
    env_actions(schema, spec)
    states_of(only_feature(schema, spec), spec)
