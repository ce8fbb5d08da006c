"""Pytrees to and from safetensors files, which hold arrays and text and nothing that runs."""

import re
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from dyna_cpm.agent.networks.agent import Architecture
from dyna_cpm.agent.networks.encoders import Encoder
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.runs.run_folder import Header, damaged
from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.core import trees
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.importing import known_class
from dyna_cpm.core.storage import FORMAT_VERSION, PARTIAL_SUFFIX, replacing
from dyna_cpm.core.types import Percept

PROBE_TOLERANCE = 1e-3


RENAMED = {
    r"experience/replay/terminated$": "experience/replay/ended",
    r"experience/replay/valid$": "experience/replay/acted",
    r"experience/actors/memory/learner/": "experience/actors/memory/",
    r"experience/actors/memory/behavior/": "experience/actors/behavior_memory/",
}
"""Arrays' names, and what they were before format 5."""
ADDED = "/previous_reward", "/is_greedy"
"""Ends the names of arrays that are new in format 6. Zeros leave an earlier agent as it was."""


def save(path: Path, header: Header, tree: Any) -> None:
    arrays = {
        _name(key): np.ascontiguousarray(leaf)
        for key, leaf in jax.tree.leaves_with_path(jax.device_get(tree))
    }
    metadata = {"format_version": str(FORMAT_VERSION), "header": header.model_dump_json()}
    # safetensors writes a private file of its own beside its target, which a kill would leave.
    scratch = path.with_name(f"writing{PARTIAL_SUFFIX}")
    shutil.rmtree(scratch, ignore_errors=True)
    with replacing(path) as partial:
        scratch.mkdir()
        partial.touch()
        try:
            safetensors.numpy.save_file(arrays, written := scratch / path.name, metadata)
            shutil.copymode(partial, written)
            written.replace(partial)
        except safetensors.SafetensorError as error:
            raise OSError(0, str(error), str(path)) from None
        finally:
            shutil.rmtree(scratch)


def save_agents(path: Path, header: Header, agents: AgentPolicy) -> None:
    header = header.model_copy(update={"probe": probe(agents)})
    save(path, header, {"learner": {"weights": agents.weights}})


def keep_best(path: Path, header: Header, agents: AgentPolicy) -> None:
    """Each agent stays as it was in `path`, unless its score in `header` is higher."""
    if path.is_file():
        before = Header.read(path)
        is_better = np.array(header.best)[:, 0] > np.array(before.best)[:, 0]
        new = jax.device_get(agents.weights)
        old = load(path, {"learner": {"weights": new}})["learner"]["weights"]
        weights = jax.tree.map(lambda a, b: np.where(is_better, a.T, b.T).T, new, old)
        agents = AgentPolicy(agents.architecture, weights)
        for agent in np.flatnonzero(~is_better):
            header.best[agent] = before.best[agent]
            header.moments[agent : agent + 1] = before.moments[agent : agent + 1]
    header.env_steps = round(np.mean([steps for _, steps in header.best]))
    save_agents(path, header, agents)


def load[Tree](path: Path, template: Tree) -> Tree:
    """The arrays that `template` names, each checked against its shape and type there."""

    def read(key: Any, expected: Any) -> np.ndarray:
        name, version = _name(key), int(file.metadata()["format_version"])
        if version < 6 and name.endswith(ADDED):
            return np.zeros(expected.shape, expected.dtype)
        for new, old in RENAMED.items() if version < 5 else ():
            name = re.sub(new, old, name)
        array = file.get_tensor(name)
        if (array.shape, array.dtype) != (expected.shape, expected.dtype):
            raise damaged(path, f"{name} does not match the run's settings")
        return array

    try:
        with safetensors.safe_open(path, "numpy") as file:
            return jax.tree.map_with_path(read, template)
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from None


def load_agents(path: Path, backdoor_kind: str | None = None) -> AgentPolicy:
    """Only the agents of a checkpoint, on a seed axis.

    A job that needs the model says which backdoor it expects. Otherwise the model is left out:
    what a file names is never imported.
    """
    header = Header.read(path)
    if backdoor_kind not in (None, header.backdoor):
        raise damaged(path, "its backdoor is not that of the run's settings")
    backdoor = make_backdoor(backdoor_kind or "none", header.spec, header.network)
    encoder = find_encoder(header.encoder)
    architecture = Architecture(header.spec, header.network, backdoor, header.frames, encoder)
    with jax.enable_x64(False):
        keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), header.seeds))
        shapes = jax.eval_shape(jax.vmap(architecture.init), keys)
    if backdoor_kind is None:
        acting = [name for name, x in architecture.roles.items() if any(r.acts for r in x.values())]
        shapes = shapes._replace(params={name: shapes.params[name] for name in acting})
        shapes = shapes._replace(inputs=shapes.inputs._replace(peak=None))
    try:
        weights = load(path, {"learner": {"weights": shapes}})["learner"]["weights"]
    except UserError:
        if encoder is None:
            raise
        raise _another_encoder(path, header) from None
    agents = AgentPolicy(architecture, jax.device_put(weights))
    if not np.allclose(probe(agents), header.probe, atol=PROBE_TOLERANCE):
        raise _another_encoder(path, header)
    return agents


def find_encoder(name: str | None) -> type[Encoder] | None:
    """Among the classes that this program has defined or been given."""
    if name is None:
        return None
    found = known_class(name)
    if found is None:
        raise UserError(
            f"This run has an encoder of your own, and opening a run imports no code. Name it "
            f"again, as in --encoder {name}, or in Python import it first."
        )
    if not issubclass(found, Encoder):
        raise UserError(f"The encoder {name} must be a subclass of dyna_cpm.library.Encoder.")
    return found


def probe(agents: AgentPolicy) -> list[float]:
    """The first agent's s on a fixed input: a class of the same name may be another function."""
    if agents.architecture.encoder is None:
        return []
    rng, shapes = np.random.default_rng(0), agents.architecture.spec.shapes
    observation = tuple(rng.integers(2, size=shape, dtype=np.int32) for shape in shapes)
    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        return _first_state(trees.select(agents, 0), observation).tolist()


@jax.jit
def _first_state(policy: AgentPolicy, observation: tuple) -> jax.Array:
    percept = Percept(observation, jax.numpy.array(True), jax.numpy.array(0))
    return policy.agent.perceive(policy.init(), percept)[0]


def _another_encoder(path: Path, header: Header) -> UserError:
    return UserError(
        f"The encoder {header.encoder} does not compute what it did when {path} was written. Use "
        "the class that it was trained with."
    )


def _name(key: Any) -> str:
    return jax.tree_util.keystr(key, simple=True, separator="/")
