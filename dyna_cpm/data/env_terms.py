"""Between a log's terms and an environment's.

An observation in one part takes all of the log's observation columns, in order. Otherwise the part
'speed' takes obs_speed, or obs_speed_0, obs_speed_1 and so on.
"""

import math
import re
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.spec import EnvSpec, Part
from dyna_cpm.data.layout import normal
from dyna_cpm.data.schema import Feature, Observations, Schema
from dyna_cpm.data.translation import placed
from dyna_cpm.envs.packing import pack, unpack

MAX_SEPARATE_COLUMNS = 256


def action_labels(spec: EnvSpec) -> list[int]:
    """An action with several entries is logged by its place in `spec.actions`."""
    return list(range(spec.num_actions)) if spec.action and spec.action.shape else spec.actions


def env_actions(schema: Schema, spec: EnvSpec) -> Int[np.ndarray, "A"]:
    labels = action_labels(spec)
    for action in schema.actions:
        if action not in labels:
            raise UserError(
                f"The log's action {action!r} is not one of the environment's, "
                f"{labels[0]} to {labels[-1]}. Number the log's actions as it does."
            )
    return np.array(schema.actions, np.int32) - labels[0]


def fits_a_table(spec: EnvSpec) -> bool:
    return all(_is_separate(part) for part in _parts(spec))


def observation_columns(spec: EnvSpec, observations: Any) -> dict[str, np.ndarray]:
    """As `collect` writes them. The value 3 of a category is the text "s3"."""
    columns = {}
    for part, array in zip(_parts(spec), _arrays(spec, observations), strict=True):
        array = array.astype(part.dtype or array.dtype)
        array = np.char.add("s", array.astype(int).astype(str)) if part.values else array
        entries = array.reshape(len(array), -1).T if _is_separate(part) else [array]
        columns |= dict(zip(_column_names(part), entries, strict=True))
    return columns


def from_env(schema: Schema, spec: EnvSpec, observations: Any) -> Observations:
    """With -1 for a category that the log lacks."""
    seen = {}
    for features, array in zip(_features(schema, spec), _arrays(spec, observations), strict=True):
        ends = np.cumsum([math.prod(feature.shape) for feature in features])
        pieces = np.split(array.reshape(len(array), -1), ends[:-1], axis=1)
        for feature, piece in zip(features, pieces, strict=True):
            if feature.categories is None:
                seen[feature.name] = piece.reshape(-1, *feature.shape)
            else:
                codes = {value: code for code, value in enumerate(_values_of(feature).tolist())}
                seen[feature.name] = np.array([codes.get(x, -1) for x in piece[:, 0].tolist()])
    return seen


def schema_of(spec: EnvSpec) -> Schema:
    """The columns that `collect` would write."""
    features = []
    for part in _parts(spec):
        for index, name in enumerate(_column_names(part)):
            if part.values:
                first, count = part.values[index]
                words = [f"s{value}" for value in range(first, first + count)]
                features.append(Feature(name=name, categories=words))
            else:
                features.append(Feature(name=name, shape=() if _is_separate(part) else part.shape))
    return Schema(
        actions=[*action_labels(spec)], features=features, available=[None] * spec.num_actions
    )


def to_env(
    schema: Schema, spec: EnvSpec, observations: Observations, available: Bool[np.ndarray, "N A"]
) -> Any:
    arrays, rows = [], len(available)
    for part, features in zip(_parts(spec), _features(schema, spec), strict=True):
        pieces = [observations[f.name] for f in features]
        pieces = [
            x if f.categories is None else _values_of(f)[x]
            for f, x in zip(features, pieces, strict=True)
        ]
        flat = np.concatenate([piece.reshape(rows, -1) for piece in pieces], axis=1)
        if np.isnan(flat).any():
            raise UserError("An agent from train takes no missing observations. Fill them in.")
        for column, (first, count) in zip(flat.T, part.values, strict=False):
            if not np.isin(column, np.arange(first, first + count)).all():
                raise UserError(
                    f"{features[0].name} must hold numbers from {first} to {first + count - 1}."
                )
        arrays.append(flat.reshape(-1, *part.shape))
    if not spec.parts:
        return arrays[0] if spec.num_states is None else arrays[0].astype(np.int32)
    if spec.masked:
        arrays.append(placed(available, env_actions(schema, spec), spec.num_actions))
    return pack(spec, arrays, (rows,))


def check_fits(schema: Schema, spec: EnvSpec) -> None:
    if schema.assists:
        raise UserError("A policy from --assist needs an incumbent, which no environment has.")
    env_actions(schema, spec)
    for part, features in zip(_parts(spec), _features(schema, spec), strict=True):
        for feature, (first, count) in zip(features, part.values, strict=False):
            values = _values_of(feature)
            if (outside := (values < first) | (values >= first + count)).any():
                raise _no_state(feature, (feature.categories or [])[outside.argmax()])


def _parts(spec: EnvSpec) -> tuple[Part, ...]:
    """Without the mask, which a log keeps in columns of its own."""
    states = () if spec.num_states is None else ((0, spec.num_states),)
    parts = spec.parts or (Part((), spec.observation_shape, "", states),)
    return parts[:-1] if spec.masked else parts


def _arrays(spec: EnvSpec, observations: Any) -> list[np.ndarray]:
    return unpack(spec, observations)[: len(_parts(spec))] if spec.parts else [observations]


def _column_names(part: Part) -> list[str]:
    if not _is_separate(part):
        return [f"obs_{part.name or 'grid'}"]
    if not part.shape:
        return [f"obs_{part.name or 'state'}"]
    return [f"obs_{part.name}".rstrip("_") + f"_{index}" for index in range(part.size)]


def _is_separate(part: Part) -> bool:
    return bool(part.values) or (len(part.shape) < 3 and part.size <= MAX_SEPARATE_COLUMNS)


def _features(schema: Schema, spec: EnvSpec) -> list[list[Feature]]:
    """The columns of each part."""
    parts, groups = _parts(spec), [schema.features]
    if len(parts) > 1:
        by_name = {normal(feature.name): feature for feature in schema.features}
        groups = [_named(by_name, normal(f"obs_{part.name}"), part.size) for part in parts]
    sizes = [sum(math.prod(feature.shape) for feature in group) for group in groups]
    if sizes != [part.size for part in parts] or sum(map(len, groups)) != len(schema.features):
        names = ", ".join(feature.name for feature in schema.features[:20]) or "none"
        raise UserError(
            f"The environment has {spec.describe()}, so the log needs observation columns that "
            f"hold them, named as collect does. It has: {names}."
        )
    return groups


def _named(by_name: dict[str, Feature], name: str, size: int) -> list[Feature]:
    names = [name] if name in by_name else [f"{name}_{index}" for index in range(size)]
    return [by_name[name] for name in names if name in by_name]


def _values_of(feature: Feature) -> Int[np.ndarray, "categories"]:
    """The number that each category names, as "s3" or as "3"."""
    for category in feature.categories or []:
        if not re.fullmatch(r"[sS]?-?\d{1,9}", category):
            raise _no_state(feature, category)
    return np.array([int(category.lstrip("sS")) for category in feature.categories or []], np.int32)


def _no_state(feature: Feature, category: str) -> UserError:
    return UserError(
        f"'{category}' in {feature.name} names no state of the environment. "
        "Write state 3 as 3 or s3."
    )
