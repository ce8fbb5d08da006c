"""Pytrees to and from safetensors files, which hold arrays and text and nothing that runs."""

from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import safetensors.numpy

from dyna_cpm.backdoors import make_backdoor
from dyna_cpm.networks.agent import Architecture, Weights
from dyna_cpm.storage import FORMAT_VERSION, replacing
from dyna_cpm.training.run_folder import Header, damaged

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


def load_agent(path: Path) -> tuple[Architecture, Weights]:
    """Only the agent of a checkpoint. Its weights lead with a seed axis."""
    header = Header.read(path)
    backdoor = make_backdoor(header.backdoor, header.spec)
    architecture = Architecture(header.spec, header.network, backdoor)
    shapes = jax.eval_shape(
        lambda: jax.vmap(architecture.init)(jax.random.split(jax.random.key(0), header.seeds))
    )
    weights = load(path, {"learner": {"weights": shapes}})["learner"]["weights"]
    return architecture, jax.device_put(weights)


def select(weights: Weights, seeds: int | slice) -> Weights:
    return jax.device_put(jax.tree.map(lambda x: np.asarray(x)[seeds], weights))


def copy_agent(source: Path, target: Path) -> None:
    save(target, Header.read(source), {"learner": {"weights": load_agent(source)[1]}})


def _name(key: Any) -> str:
    return jax.tree_util.keystr(key, simple=True, separator="/")
