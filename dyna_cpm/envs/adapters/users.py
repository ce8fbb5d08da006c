"""Recognises what a user's function makes, or the object that they passed."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dm_env
import numpy as np

from dyna_cpm.core.errors import EnvError, UserError, origin
from dyna_cpm.envs.adapters.singles import DmSingle, GymnasiumSingle
from dyna_cpm.envs.adapters.singles_pool import SinglesPool
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.envs.packing import SpecError, pack
from dyna_cpm.envs.pools import HostEnv, Pool, PoolSettings


def users_env(name: str, source: Any, for_rendering: Any = None) -> EnvEntry:
    """`source` is an environment or makes one. `for_rendering` makes one that draws itself."""
    is_instance = not isinstance(source, type) and (hasattr(source, "step") or not callable(source))
    make = (lambda _: source) if is_instance else _with_seed(source)
    try:
        return _recognise(
            name, make, _with_seed(for_rendering) if for_rendering else make, is_instance
        )
    except UserError as error:
        raise UserError(f"Cannot use the environment {name}: {error}") from None
    except SpecError as error:
        raise EnvError(f"The environment {name} gave {error}, before its first step.") from None
    except Exception as error:
        cause = origin(error)
        raise EnvError(f"The environment {name} raised {cause} before its first step.") from error


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Its annotations are not evaluated: they may name what only a type checker imports."""
    return list(inspect.signature(function, annotation_format=Format.STRING).parameters)


def _with_seed(function: Callable[..., Any]) -> Callable[[int], Any]:
    if "seed" in _parameters(function):
        return lambda seed: function(seed=seed)
    return lambda _: function()


def _recognise(
    name: str, make: Callable[[int], Any], make_rendering: Callable[[int], Any], is_instance: bool
) -> EnvEntry:
    env, gymnasium = make(0), sys.modules.get("gymnasium")
    if isinstance(entry := getattr(env, "built_in", None), EnvEntry):
        return entry if is_instance else replace(entry, name=name, file=None)
    is_gymnasium = gymnasium is not None and isinstance(env, gymnasium.Env)
    if gymnasium and isinstance(env, gymnasium.vector.VectorEnv):
        from dyna_cpm.envs.adapters.vector_pool import VectorPool, vector_spec

        spec, copies, pool_type, wrap = vector_spec(env), env.num_envs, VectorPool, lambda e, _: e
    elif not (is_gymnasium or isinstance(env, dm_env.Environment)) and (compiled := _compiled(env)):
        return EnvEntry(name, compiled.spec, lambda: compiled)
    else:
        if is_gymnasium:
            wrap = GymnasiumSingle
        elif all(hasattr(env, x) for x in ("reset", "step", "observation_spec", "action_spec")):
            wrap = DmSingle
        else:
            raise UserError(
                f"it is a {type(env).__name__}. Give a dm_env.Environment, or a Gymnasium, gymnax, "
                "pgx, Craftax, Jumanji or pure JAX environment."
            )
        # A function that returns the same object each time gives only one environment.
        is_instance = is_instance or _same_again(env, make)
        spec, copies, pool_type = wrap(env, 0).read_spec(), 1 if is_instance else None, SinglesPool
    if not is_instance and hasattr(env, "close"):
        env.close()

    def open_pool(settings: PoolSettings) -> Pool:
        maker = make_rendering if settings.render else make
        return pool_type(name, spec, settings, lambda s: wrap(maker(s), s), owned=not is_instance)

    example = pack(spec, [np.zeros(part.shape, part.dtype) for part in spec.parts])
    build = partial(HostEnv, spec, open_pool, copies, example)
    return EnvEntry(name, spec, build, copies=copies, is_instance=is_instance)


def _same_again(env: Any, make: Callable[[int], Any]) -> bool:
    other = make(1)
    is_same = getattr(other, "unwrapped", other) is getattr(env, "unwrapped", env)
    if not is_same and hasattr(other, "close"):
        other.close()
    return is_same


def _compiled(env: Any) -> Any:
    """`env` ready to compile, or None if it is not written in JAX."""
    env, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    step = getattr(env, "step", None)
    if hasattr(env, "default_params"):
        kind = "gymnax"
    elif hasattr(env, "num_players") and hasattr(env, "init"):
        kind = "pgx"
    elif (jumanji := sys.modules.get("jumanji")) and isinstance(env, jumanji.Environment):
        kind = "jumanji"
    elif callable(step) and len(_parameters(step)) >= 3:
        kind = "pure"
    else:
        return None
    from dyna_cpm.envs.adapters import jax_libraries, users_jax

    if kind == "gymnax":
        return jax_libraries.from_gymnax(env, env.default_params if params is None else params)
    adapters = {"pgx": jax_libraries.from_pgx, "jumanji": jax_libraries.from_jumanji}
    return adapters.get(kind, users_jax.from_pure_jax)(env)
