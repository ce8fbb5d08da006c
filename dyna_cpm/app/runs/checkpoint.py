"""Pytrees to and from safetensors files, which hold arrays and text and nothing that runs."""

from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import safetensors.numpy

from dyna_cpm.agent.networks.agent import Architecture
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.runs.run_folder import Header, damaged
from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.core.settings import names_class
from dyna_cpm.core.storage import FORMAT_VERSION, replacing

Tree = TypeVar("Tree")


def save(path: Path, header: Header, tree: Any) -> None:
    arrays = {
        _name(key): np.ascontiguousarray(leaf)
        for key, leaf in jax.tree.leaves_with_path(jax.device_get(tree))
    }
    metadata = {"format_version": str(FORMAT_VERSION), "header": header.model_dump_json()}
    try:
        with replacing(path) as partial:
            safetensors.numpy.save_file(arrays, partial, metadata)
    except safetensors.SafetensorError as error:
        raise OSError(0, str(error), str(path)) from None


def load(path: Path, template: Tree) -> Tree:
    """The arrays that `template` names, each checked against its shape and type there."""

    def read(key: Any, expected: Any) -> np.ndarray:
        array = file.get_tensor(_name(key))
        if (array.shape, array.dtype) != (expected.shape, expected.dtype):
            raise damaged(path, f"{_name(key)} does not match the run's settings")
        return array

    try:
        with safetensors.safe_open(path, "numpy") as file:
            return jax.tree.map_with_path(read, template)
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from None


def load_agents(path: Path, backdoor_kind: str | None = None) -> AgentPolicy:
    """Only the agents of a checkpoint, on a seed axis.

    A job that needs the model says which backdoor it expects. Otherwise one that is the user's code
    is left out with its model: what a file names is never imported.
    """
    header = Header.read(path)
    if backdoor_kind not in (None, header.backdoor):
        raise damaged(path, "its backdoor is not that of the run's settings")
    whole = backdoor_kind is not None or not names_class(header.backdoor)
    backdoor = make_backdoor(header.backdoor if whole else "none", header.spec, header.network)
    architecture = Architecture(header.spec, header.network, backdoor, header.frames)
    shapes = jax.eval_shape(
        lambda: jax.vmap(architecture.init)(jax.random.split(jax.random.key(0), header.seeds))
    )
    if not whole:
        params = {name: x for name, x in shapes.params.items() if name.startswith("actor_critic")}
        shapes = shapes._replace(params=params)
    weights = load(path, {"learner": {"weights": shapes}})["learner"]["weights"]
    return AgentPolicy(architecture, jax.device_put(weights))


def copy_agent(source: Path, target: Path) -> None:
    save(target, Header.read(source), {"learner": {"weights": load_agents(source).weights}})


def _name(key: Any) -> str:
    return jax.tree_util.keystr(key, simple=True, separator="/")
