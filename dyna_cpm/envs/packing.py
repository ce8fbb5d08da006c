"""Between a user's observation and what the agent sees: each grid, then one vector of the rest.

Functions take NumPy or JAX arrays, one for each part, with any leading axes.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dyna_cpm.core.spec import EnvSpec, Part, Shape
from dyna_cpm.envs import minigrid


class SpecError(ValueError):
    """An environment's output that its spec rules out. The message follows "it gave"."""


def packed_shapes(parts: Sequence[Part]) -> list[Shape]:
    grids = [_grid_shape(part) for part in parts if part.grid_axes]
    length = sum(part.size for part in parts if not part.grid_axes)
    return [*grids, (length,)] if length or not grids else grids


def take_apart(spec: EnvSpec, observation: Any, mask: Any = None) -> list[Any]:
    """The value of each part. A `mask` stands in for the last."""
    values = []
    for part in spec.parts[:-1] if spec.masked and mask is not None else spec.parts:
        value = observation
        try:
            for key in part.path:
                is_field = not isinstance(value, Mapping | np.ndarray) and hasattr(value, str(key))
                value = getattr(value, str(key)) if is_field else value[key]
            values.append(minigrid.encode(part, value) if part.encoding else value)
        except LookupError, TypeError, ValueError:
            raise SpecError(f"no {_label(part)}") from None
    values = values if len(values) == len(spec.parts) else [*values, mask]
    return [*values[:-1], _flat_mask(spec, values[-1])] if spec.masked else values


def _flat_mask(spec: EnvSpec, mask: Any) -> Any:
    """Where an action has several entries, its mask may have an axis for each."""
    counts = tuple(count for _, count in spec.action.values) if spec.action else ()
    if len(counts) < 2 or getattr(mask, "shape", ())[-len(counts) :] != counts:
        return mask
    return mask.reshape(*mask.shape[: -len(counts)], spec.num_actions)


def as_array(part: Part, value: Any, leading: Shape = ()) -> np.ndarray:
    """`value`, if it has the part's shape and its type can hold it."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise SpecError(f"a ragged {_label(part)}") from None
    check_shape(part, array.shape, leading)
    if array.dtype == part.dtype:
        return array
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(part.dtype)
        if cast.dtype.kind == "f" or (cast == array).all():
            return cast
    raise SpecError(f"{array.dtype} for the {_label(part)}, whose spec says {part.dtype}")


def check_shape(part: Part, shape: Shape, leading: Shape = ()) -> None:
    if shape != (*leading, *part.shape):
        raise SpecError(
            f"shape {shape[len(leading) :]} for the {_label(part)}, whose spec says {part.shape}"
        )


def pack(spec: EnvSpec, arrays: Sequence[Any], leading: Shape = (), xp: Any = np) -> tuple:
    grids, codes, numbers = [], [], [xp.zeros((*leading, 0), np.float32)]
    for part, array in zip(spec.parts, arrays, strict=True):
        if axes := part.grid_axes:
            order = *range(len(leading)), *(len(leading) + axis for axis in axes)
            dtype = np.float32 if array.dtype.itemsize > 4 else array.dtype
            grids.append(array.transpose(order).reshape(*leading, *_grid_shape(part)).astype(dtype))
        elif part.values:
            codes.append(array.reshape(*leading, -1) - _firsts(part))
        else:
            numbers.append(array.reshape(*leading, -1))
    vector = xp.concatenate([x.astype(np.float32) for x in codes + numbers], axis=-1)
    return (*grids, vector)[: len(spec.shapes)]


def unpack(spec: EnvSpec, packed: tuple) -> list[Any]:
    """The inverse of `pack`, but for the types."""
    arrays, grids, code, number = [], iter(packed), 0, len(spec.categories)
    leading = packed[0].shape[: packed[0].ndim - len(spec.observation_shape)]
    for part in spec.parts:
        if axes := part.grid_axes:
            turned = next(grids).reshape(*leading, *(part.shape[axis] for axis in axes))
            array = turned.transpose(*range(len(leading)), *(len(leading) + np.argsort(axes)))
        elif part.values:
            array, code = packed[-1][..., code : code + part.size] + _firsts(part), code + part.size
        else:
            array, number = packed[-1][..., number : number + part.size], number + part.size
        arrays.append(array.reshape((*leading, *part.shape)))
    return arrays


def faults(spec: EnvSpec, packed: tuple, deciding: Any, xp: Any = np) -> dict[str, Any]:
    """For each way to break the spec, the rows that do. `deciding`: a row needs an action."""
    found = {}
    for part, array in zip(spec.parts, unpack(spec, packed), strict=True):
        flat = array.reshape(*deciding.shape, -1)
        if part.values:
            code, counts = flat - _firsts(part), np.array([count for _, count in part.values])
            inside = (code >= 0) & (code < counts) & (code == xp.floor(code))
            found[f"a value outside the spec of the {_label(part)}"] = ~inside.all(-1)
        elif spec.masked and part is spec.parts[-1]:
            is_empty = deciding & ~(flat > 0).any(-1) & (not spec.has_traps)
            found["an action mask that allows no action"] = is_empty
        elif part.dtype.startswith("float"):
            found[f"a NaN or an infinity in the {_label(part)}"] = ~xp.isfinite(flat).all(-1)
    return found


def _label(part: Part) -> str:
    return f"observation '{part.name}'" if part.path else "observation"


def _firsts(part: Part) -> np.ndarray:
    return np.array([first for first, _ in part.values], np.int32)


def _grid_shape(part: Part) -> Shape:
    rows, columns, *channels = (part.shape[axis] for axis in part.grid_axes)
    return rows, columns, math.prod(channels)
