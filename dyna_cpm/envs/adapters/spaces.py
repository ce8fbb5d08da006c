"""From dm_env's specs, or Gymnasium's or gymnax's spaces, to an `EnvSpec`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.spec import MASK, EnvSpec, Part
from dyna_cpm.envs import minigrid
from dyna_cpm.envs.packing import packed_shapes

DEFAULT_TIME_LIMIT = 10_000
"""For an environment that states none."""
MASK_KEYS = (MASK, "legal_action_mask")
MAX_ACTIONS = 10_000
MAX_ENTRIES = 1_000_000
"""Of an observation, and of the values of its categories."""
MAX_IMPLIED_VALUES = 10_000
"""A lone whole number with bounds is a category, if it has no more values than this."""


def spec_of(
    observations: Any,
    actions: Any,
    time_limit: int | None,
    told_mask: bool = False,
    example: Any = None,
) -> EnvSpec:
    """`told_mask`: it gives an action mask beside its observations, of which `example` is one."""
    action = _action(actions)
    num_actions = math.prod(count for _, count in action.values)
    if not 1 <= num_actions <= MAX_ACTIONS:
        raise UserError(f"it has {num_actions:,} actions, and the limit is {MAX_ACTIONS:,}.")
    found = minigrid.with_cell_codes(list(_parts(observations, ())), example)
    parts = [part for part in found if part.name not in MASK_KEYS and part.size]
    masks = [part for part in found if part.name in MASK_KEYS]
    if masks and masks[0].shape not in [(num_actions,), tuple(n for _, n in action.values)]:
        raise UserError(
            f"its '{masks[0].name}' has shape {masks[0].shape}. Give it one entry for each of the "
            f"{num_actions} actions."
        )
    if masked := bool(masks or told_mask):
        parts.append(Part(masks[0].path if masks else (MASK,), (num_actions,), "bool"))
    categories = tuple(count for part in parts for _, count in part.values)
    if (entries := sum(part.size for part in parts) + sum(categories)) > MAX_ENTRIES:
        raise UserError(
            f"its observations have {entries:,} entries and category values, and the limit is "
            f"{MAX_ENTRIES:,}. Shrink them in a wrapper."
        )
    first, *more = packed_shapes(parts)
    is_index = action.shape == () and action.values[0][0] == 0
    return EnvSpec(
        num_actions,
        int(time_limit or DEFAULT_TIME_LIMIT),
        first,
        categories=categories,
        more_shapes=tuple(more),
        parts=tuple(parts),
        masked=masked,
        action=None if is_index else action,
    )


def _parts(space: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    # A space of the kind OneOf has members too, but its samples hold only one of them.
    members = space if type(space).__name__ == "OneOf" else getattr(space, "spaces", space)
    if isinstance(members, Mapping):
        for key in sorted(members, key=str):
            yield from _parts(members[key], (*path, key))
    elif isinstance(members, tuple | list):
        for position, member in enumerate(members):
            yield from _parts(member, (*path, position))
    elif type(space).__name__.endswith("MissionSpace"):
        yield minigrid.mission_part(path)
    elif _is_numeric(space):
        shape = tuple(map(int, space.shape))
        values = _stated_values(space) or (() if shape else _bounded_values(space))
        yield Part(path, shape, np.dtype(space.dtype).name, values)
    else:
        place = f" '{'_'.join(map(str, path))}'" if path else ""
        raise UserError(
            f"its observation{place} is {space!r}, not an array of numbers. Encode it, or leave it "
            "out, in a wrapper."
        )


def _action(space: Any) -> Part:
    if not _is_numeric(space):
        raise UserError(f"its actions are {space!r}. Number them from 0 in a wrapper.")
    if np.dtype(space.dtype).kind == "f":
        raise UserError(
            f"its action space, {space!r}, is continuous, and dyna-cpm needs discrete actions. "
            "Offer a list of them through a wrapper, such as Gymnasium's DiscretizeAction."
        )
    values = _stated_values(space) or _bounded_values(space)
    if not values:
        raise UserError(f"its actions, {space!r}, need bounds at most {MAX_ACTIONS:,} apart.")
    return Part((), tuple(map(int, space.shape)), np.dtype(space.dtype).name, values)


def _is_numeric(space: Any) -> bool:
    shape, dtype = getattr(space, "shape", None), getattr(space, "dtype", None)
    return shape is not None and dtype is not None and np.dtype(dtype).kind in "biuf"


def _stated_values(space: Any) -> tuple[tuple[int, int], ...]:
    """Of Discrete, MultiDiscrete and DiscreteArray. MultiBinary's `n` is its shape."""
    names = ["nvec", "num_values"] + ([] if space.shape else ["n"])
    counts = next((getattr(space, name) for name in names if hasattr(space, name)), None)
    return () if counts is None else _pairs(space, getattr(space, "start", 0), counts)


def _bounded_values(space: Any) -> tuple[tuple[int, int], ...]:
    is_binary = hasattr(space, "n") or np.dtype(space.dtype).kind == "b"
    low = np.asarray(getattr(space, "minimum", getattr(space, "low", 0)), float)
    high = getattr(space, "maximum", getattr(space, "high", 1 if is_binary else np.inf))
    counts = np.asarray(high, float) - low + 1
    is_whole = np.dtype(space.dtype).kind != "f" and (counts <= MAX_IMPLIED_VALUES).all()
    return _pairs(space, low, counts) if is_whole else ()


def _pairs(space: Any, firsts: Any, counts: Any) -> tuple[tuple[int, int], ...]:
    flat = (np.broadcast_to(x, space.shape).astype(int).ravel().tolist() for x in (firsts, counts))
    return tuple(zip(*flat, strict=True))
