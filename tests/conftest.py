import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from support import SMALL

import dyna_cpm

# Most of a test's time is compilation.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
jax.config.update("jax_num_cpu_devices", 2)
# A GPU would otherwise round its products to ten bits, and exact values would not be met.
jax.config.update("jax_default_matmul_precision", "highest")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Compiled programs are shared between tests and their subprocesses, and with nobody else."""
    with pytest.MonkeyPatch.context() as patch:
        cache = str(tmp_path_factory.getbasetemp().parent / "compiled")
        for name, value in [
            ("compilation_cache_dir", cache),
            ("persistent_cache_min_compile_time_secs", 0),
        ]:
            patch.setenv(f"JAX_{name.upper()}", str(value))
            jax.config.update(f"jax_{name}", value)
        yield


@pytest.fixture(autouse=True)
def few_memory_maps():
    """Compiled kernels each hold some, and Linux allows a process 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def unoptimised(monkeypatch):
    """For runs of few updates: these are four times as slow, and compile in 60% of the time."""
    monkeypatch.setattr("dyna_cpm.core.runtime.CPU_LEVEL", 0)


@pytest.fixture(scope="session")
def bear_run(tmp_path_factory):
    """The causal agent, trained on AvoidFuzzyBear from the default behavior's experience."""
    out = tmp_path_factory.mktemp("bear")
    return dyna_cpm.train("avoid-fuzzy-bear", behavior="default", config=SMALL, out=out)
