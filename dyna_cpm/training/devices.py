"""The device that JAX chose, and the cache of compiled programs."""

import jax
from platformdirs import user_cache_path


def use_compilation_cache() -> None:
    """Lets a later process reuse compiled programs, unless the user set up a cache already."""
    if jax.config.jax_compilation_cache_dir is None:  # pyright: ignore[reportAttributeAccessIssue]
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("dyna-cpm") / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def device_name() -> str:
    return jax.devices()[0].device_kind
