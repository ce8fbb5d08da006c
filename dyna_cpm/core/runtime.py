"""Sets JAX up: its cache of compiled programs, its CPU devices and its compiler."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import jax
import joblib
import psutil
from platformdirs import user_cache_path

MAX_CPU_DEVICES = 64


def prepare_jax() -> None:
    """Changes only what the user has left unset."""
    config: Any = jax.config
    if config.jax_compilation_cache_dir is None:
        config.update("jax_compilation_cache_dir", str(user_cache_path("dyna-cpm") / "jax"))
        config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # One device's small operations keep about one core busy, so seeds get devices of their own.
    is_set = config.jax_num_cpu_devices > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not (is_set or jax.distributed.is_initialized()):
        devices = 2 * cores if (cores := joblib.cpu_count()) > 1 else 1
        with suppress(RuntimeError):  # JAX has started, and its devices are fixed.
            config.update("jax_num_cpu_devices", min(devices, MAX_CPU_DEVICES))


def quick_compiler_options() -> dict[str, Any]:
    """Halve the time that JAX 0.10 takes to compile for a CPU, and slow large arrays by a fifth."""
    if jax.default_backend() != "cpu" or jax.__version_info__ >= (0, 11):
        return {}
    return {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


def compiled(function: Callable[..., Any], static_argnums: int | tuple[int, ...] = ()) -> Any:
    """`jax.jit` with the quick options, chosen at the first call: choosing starts JAX."""

    @cache
    def jitted() -> Any:
        options = quick_compiler_options()
        return jax.jit(function, static_argnums=static_argnums, compiler_options=options)

    return wraps(function)(lambda *arguments: jitted()(*arguments))


def device_name() -> str:
    return jax.local_devices()[0].device_kind


def free_memory() -> float:
    """Bytes: an accelerator's own limit, or what the host has available."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] if statistics else psutil.virtual_memory().available
