"""What the machine offers: its compiler's options, its devices and their free memory."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax
import psutil

CPU_LEVEL = 1
"""Of optimisation. It compiles in a fifth less time than XLA's own, and runs about as fast."""
CGROUPS = Path("/sys/fs/cgroup")
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""For versions 2 and 1: the limit, the use, and the part of that which is a cache."""


def quick_compiler_options() -> dict[str, Any]:
    return {"xla_backend_optimization_level": CPU_LEVEL} if jax.default_backend() == "cpu" else {}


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
    """Bytes: of an accelerator, or else of the host, within any container's or job's limit."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    return min([psutil.virtual_memory().available, *_room_in_cgroups(Path("/proc/self/cgroup"))])


def _room_in_cgroups(membership: Path) -> Iterator[int]:
    """A limit may be set on the process's own group, or on any above it."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents) if controller in CGROUP_FILES else ():
            limit, used, cached = CGROUP_FILES[controller]
            folder = CGROUPS / controller / group.relative_to("/")
            with suppress(OSError, ValueError):  # It is not mounted, or its limit is "max".
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield room + int(counts.get(cached, 0))
