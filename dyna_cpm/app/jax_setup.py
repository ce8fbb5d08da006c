"""JAX's global settings: what a command needs of them, for as long as it runs."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import wraps
from pathlib import Path
from typing import Any, cast

from dyna_cpm.envs import catalog
from dyna_cpm.envs.entry import EnvEntry

MAX_CPU_DEVICES = 64
MAX_CACHE_BYTES = 1_000_000_000

_lock, _running, _users_settings = threading.RLock(), [], {}


def command[Function: Callable[..., Any]](function: Function) -> Function:
    """When the last running command returns, the settings are the user's again."""

    @wraps(function)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        with _lock:
            _running.append(function)
        try:
            jax = sys.modules.get("jax")
            with jax.enable_x64(False) if jax else nullcontext():
                return function(*arguments, **keywords)
        finally:
            with _lock:
                _running.remove(function)
                if _users_settings and not _running:
                    _apply(_users_settings)
                    _users_settings.clear()

    return cast(Function, wrapped)


def prepare_jax() -> None:
    """Sets single precision and, unless the user has chosen them, a cache and the CPU's devices."""
    import jax
    import joblib
    from platformdirs import user_cache_path

    config: Any = jax.config
    # Another thread sees the global settings, whatever context this one is in.
    with _lock, ThreadPoolExecutor(1) as other:
        before = other.submit(lambda: dict(config.values)).result()
        changes: dict[str, Any] = {"jax_enable_x64": False} if before["jax_enable_x64"] else {}
        if config.jax_compilation_cache_dir is None and config.jax_enable_compilation_cache:
            tidy_cache(folder := user_cache_path("dyna-cpm") / "jax")
            changes["jax_compilation_cache_dir"] = str(folder)
            changes["jax_persistent_cache_min_compile_time_secs"] = 0
        _users_settings.update({name: before[name] for name in changes})
        _apply(changes)
    # One device's small operations keep about one core busy, so seeds get devices of their own.
    is_set = config.jax_num_cpu_devices > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if not (is_set or jax.distributed.is_initialized()):
        devices = 2 * cores if (cores := joblib.cpu_count()) > 1 else 1
        with suppress(RuntimeError):  # JAX has started, and its devices are fixed.
            config.update("jax_num_cpu_devices", min(devices, MAX_CPU_DEVICES))


def find_env(env: Any) -> EnvEntry:
    """To look at an environment in JAX starts JAX, which must be prepared before that."""
    if catalog.may_start_jax(env):
        prepare_jax()
    return catalog.find_env(env)


def tidy_cache(folder: Path) -> None:
    """Deletes the oldest entries past the size limit, and new ones that a kill left unfinished.

    JAX never replaces an entry, and its own size limit reads the whole folder at each write.
    """
    from jax._src.compilation_cache import decompress_executable

    stamp, total = folder / "checked", 0
    with suppress(OSError):  # Another process is tidying too, or the folder cannot be written.
        checked = stamp.stat().st_mtime if stamp.exists() else 0.0
        entries = [(path.stat(), path) for path in folder.glob("*-cache")]
        stamp.touch()
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (total := total + status.st_size) > MAX_CACHE_BYTES:
                path.unlink()
            elif status.st_mtime >= checked:
                try:
                    decompress_executable(path.read_bytes())
                except Exception:  # Its type depends on which compressor is installed.
                    path.unlink()


def _apply(settings: dict[str, Any]) -> None:
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    for name, value in settings.items():
        jax.config.update(name, value)
    if "jax_compilation_cache_dir" in settings:
        compilation_cache.reset_cache()
