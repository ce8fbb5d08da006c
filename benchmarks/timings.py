"""This project's own costs: each command cold and warm, and the rates of its inner parts."""

import json
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from processes import timed

import dyna_cpm
from dyna_cpm.app.config import Request
from dyna_cpm.app.jax_setup import prepare_jax
from dyna_cpm.app.runs import checkpoint
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.app.runs.run_folder import Header, RunFolder
from dyna_cpm.core import trees
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.reporting.figures import learning_curves
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.search.simulate import simulate

COMMANDS = {
    "--help": "--help",
    "a refusal": "train no-such-environment",
    "analyze": "analyze avoid-fuzzy-bear --out {out}",
    "train": "train avoid-fuzzy-bear --steps 1000 --out {out}",
    "train on a grid": "train minatar:breakout --steps 1000 --out {out}",
    "evaluate": "evaluate {folder}/train-cold --out {out}",
    "calibrate": "calibrate {folder}/train-cold --out {out}",
    "collect": "collect avoid-fuzzy-bear --episodes 5000 --out {out}.csv",
    "improve": "improve {folder}/collect-cold.csv --discount 1 --out {out}",
    "study off-policy": "study off-policy --out {out}",
}
BRIEF = {"steps": 5000}


def seconds_for(job: Callable[[], object], repeats: int = 5) -> float:
    """The quickest of several calls, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        jax.block_until_ready(job())
        times.append(time.perf_counter() - began)
    return min(times[1:])


def commands(options: Namespace) -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as folder:
        for name, line in COMMANDS.items():
            row, label = {"name": name}, name.replace(" ", "-")
            for start in ("cold", "warm"):
                words = [
                    x.format(folder=folder, out=f"{folder}/{label}-{start}") for x in line.split()
                ]
                command = [sys.executable, "-m", "dyna_cpm", *words]
                row[f"{start}_seconds"] = timed(command, f"{folder}/cache-{label}")[0]
            yield row


def compilation(options: Namespace) -> Iterator[dict]:
    for changes in [
        {},
        {"simulation": {"depth": 12}},
        {"replay": {"window_length": 64}},
        {"seeds": 16},
    ]:
        program = (
            "import time; from timings import loop_for; "
            f"loop = loop_for('avoid-fuzzy-bear', {changes | {'network': {'memory': True}}}); "
            "began = time.time(); loop.compile(); print(time.time() - began)"
        )
        path = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); "
        seconds = float(timed([sys.executable, "-c", path + program])[1])
        yield {"name": f"compiling with {json.dumps(changes)}", "seconds": seconds}


def loop_for(name: str, changes: dict) -> object:
    prepare_jax()
    entry = find_env(name)
    experiment = Request.read(changes).resolve(entry)
    return build_loop(build_source(entry.build(), None, experiment), experiment)


def rates(options: Namespace) -> Iterator[dict]:
    square = jnp.ones((1024, 1024))
    peak = 2 * 1024**3 / seconds_for(partial(jax.jit(jnp.dot), square, square))
    yield {"name": "matrix product", "gflops": peak / 1e9}
    for name in ("minatar:breakout", "mini-pacman"):
        loop = loop_for(name, {})
        states = [loop.init()]

        def hundred_updates(loop: object = loop, states: list = states) -> None:
            states[0] = loop.run(states[0], 0, 100)[0]

        seconds = seconds_for(hundred_updates, 3) / 100
        flops = _matrix_flops(loop.trace().jaxpr.jaxpr)
        yield {"name": f"update on {name}", "ms": 1e3 * seconds, "share": flops / seconds / peak}

    agent = trees.select(loop.policy(states[0]), 0).agent
    roots, draws = jnp.ones((1024, 128)), jax.random.uniform(jax.random.key(0), (1024, 16, 2))
    key = jax.random.key(0)
    one = partial(simulate, agent, partial(agent.inner_policy, epsilon=jnp.ones(())))
    rewards = jax.jit(jax.vmap(lambda s, x: one(s, jnp.int32(0), x, key).prediction.reward))
    yield {
        "name": "simulated steps",
        "per_second": 1024 * 16 / seconds_for(partial(rewards, roots, draws)),
    }

    maze, keys = find_env("t-maze").build(), jax.random.split(key, 256)
    walk = partial(
        jax.jit(jax.vmap(maze.step)), jax.vmap(maze.reset)(keys)[0], jnp.arange(256) % 3, keys
    )
    yield {"name": "T-maze frames", "per_second": 256 / seconds_for(walk)}

    env, keys = find_env("mini-pacman").build(), jax.random.split(jax.random.key(0), (100, 256))

    def step(level: object, key: jax.Array) -> tuple:
        level, outcome = env.step(level, jax.random.randint(key, (), 0, 5), key)
        pairs = env.reset(key), (level, outcome.observation)
        return jax.tree.map(lambda new, old: jnp.where(outcome.terminated, new, old), *pairs)

    frames = jax.jit(
        lambda keys: jax.lax.scan(jax.vmap(step), jax.vmap(env.reset)(keys[0])[0], keys)
    )
    yield {
        "name": "MiniPacman steps with frames",
        "per_second": keys.size / seconds_for(partial(frames, keys)),
    }


def _matrix_flops(jaxpr: object) -> float:
    """In one pass through each loop of unknown length."""
    total = 0.0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            shape = equation.invars[0].aval.shape
            total += 2 * equation.outvars[0].aval.size * np.prod([shape[k] for k in contracted])
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            total += equation.params.get("length", 1) * _matrix_flops(inner)
    return float(total)


def saved_runs(options: Namespace) -> Iterator[dict]:
    for name in ("avoid-fuzzy-bear", "mini-pacman"):
        with tempfile.TemporaryDirectory() as out:
            summary, run = dyna_cpm.train(name, config=BRIEF, out=out), RunFolder(Path(out))
            policy, first = dyna_cpm.load_policy(out), dyna_cpm.make_env(name).reset()
            state = checkpoint.load(
                run.checkpoint, loop_for(name, BRIEF).state_shapes()._replace(updates=None)
            )

            def report(summary: object = summary, run: RunFolder = run) -> None:
                figure = learning_curves(run.read_metrics(), [""], True)
                publish(summary, "", [Exhibit("learning", figure, "")])

            save = partial(checkpoint.save, run.checkpoint, Header.read(run.checkpoint), state)
            yield {
                "name": f"a saved run of {name}",
                "act_microseconds": 1e4
                * seconds_for(lambda p=policy, t=first: [p.act(t) for _ in range(100)]),
                "report_seconds": seconds_for(report, 1),
                "checkpoint_seconds": seconds_for(save, 2),
                "checkpoint_megabytes": run.checkpoint.stat().st_size / 1e6,
            }


def measure(options: Namespace) -> Iterator[dict]:
    prepare_jax()
    for part in (commands, compilation, rates, saved_runs):
        if options.wanted(part.__name__):
            yield from part(options)
