"""The policy that `improve` saves: guarded agents, one of which is drawn for each episode.

Each was fitted without one fold of the log and valued on that fold, so the mean of those values
is the value of this very policy.
"""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Bool, Float, Int, UInt64
from pydantic import BaseModel

from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.interfaces import Percept
from dyna_cpm.logs.schema import Observations, Schema
from dyna_cpm.networks.agent import Agent, Architecture, Weights
from dyna_cpm.offline.cells import Cells
from dyna_cpm.offline.evidence import restrict
from dyna_cpm.offline.guard import Guard
from dyna_cpm.offline.learning import network_input
from dyna_cpm.storage import check_version, write_atomically, write_json
from dyna_cpm.training.checkpoint import load_agents
from dyna_cpm.training.run_folder import RunFolder, damaged

BATCH = 2**15


class Description(BaseModel):
    """The content of log.json."""

    terms: Schema
    exact: bool
    value: Estimate


class Tables(NamedTuple):
    """K agents, M cells, A actions, and the E episodes that they were fitted to."""

    behavior: Float[np.ndarray, "M A"]
    supported: Bool[np.ndarray, "M A"]
    trusted: Bool[np.ndarray, "K M"]
    q: Float[np.ndarray, "K M A"]
    fingerprints: UInt64[np.ndarray, "E"]
    folds: Int[np.ndarray, "E"]


class Situations(NamedTuple):
    """N observations in the policy's terms."""

    encoded: Float[np.ndarray, "N D"]
    cell: Int[np.ndarray, "N"]
    available: Bool[np.ndarray, "N A"]
    unknown: Bool[np.ndarray, "N"]
    """Holds a category that the log never showed."""


@dataclass(frozen=True, eq=False)
class Networks:
    architecture: Architecture
    weights: Weights
    exact: bool

    def outputs(
        self, index: int, encoded: np.ndarray, cell: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One agent's logits [N, A] and values [N]."""
        if self.exact:
            return self._by_cell[index][0][cell], self._by_cell[index][1][cell]
        return self._run(index, network_input(self.exact, encoded, cell))

    @cached_property
    def _by_cell(self) -> list[tuple[np.ndarray, np.ndarray]]:
        cells = np.arange(self.architecture.spec.num_states or 0, dtype=np.int32)
        return [self._run(index, cells) for index in range(len(self.weights.units.value_mean))]

    def _run(self, index: int, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = min(BATCH, 2 ** (len(inputs) - 1).bit_length())
        parts = []
        for start in range(0, len(inputs), size):
            batch = inputs.take(start + np.arange(size), axis=0, mode="clip")
            parts.append(jax.device_get(_outputs(self.architecture, self.weights, index, batch)))
        logits, values = (np.concatenate(x)[: len(inputs)] for x in zip(*parts, strict=True))
        return logits, values


@partial(jax.jit, static_argnums=0)
def _outputs(architecture: Architecture, weights: Weights, index: Array, inputs: Array) -> tuple:
    agent = Agent(architecture, jax.tree.map(lambda x: x[index], weights))
    nothing = jax.numpy.zeros(len(inputs), int)
    states, _ = agent.unroll((), Percept(inputs, nothing > 0, nothing))
    return agent.policy(states), agent.value(states)


@dataclass(frozen=True, eq=False)
class Ensemble:
    description: Description
    cells: Cells
    tables: Tables
    networks: Networks

    def __len__(self) -> int:
        return len(self.tables.trusted)

    @property
    def schema(self) -> Schema:
        return self.description.terms

    def situations(
        self, observations: Observations, available: Bool[np.ndarray, "N A"]
    ) -> Situations:
        """A negative code stands for a category that the log never showed."""
        encoded = self.schema.encode(observations, len(available))
        codes = encoded[:, : len(self.schema.category_counts)]
        unknown = (codes < 0).sum(1) > 0
        codes[unknown] = 0
        return Situations(encoded, self.cells.locate(encoded), available, unknown)

    def decide(
        self, index: int, at: Situations
    ) -> tuple[Float[np.ndarray, "N A"], Float[np.ndarray, "N"]]:
        """One agent's probabilities and fitted values. In the unknown it copies the logger."""
        tables = self.tables
        guard = Guard(tables.behavior, tables.supported, tables.trusted[index])
        policy = guard.apply(
            self.networks.outputs(index, at.encoded, at.cell)[0], at.cell, at.available
        )
        if at.unknown.any():
            policy[at.unknown] = restrict(tables.behavior.mean(0), at.available[at.unknown])
        return policy, np.einsum("na,na->n", policy, tables.q[index][at.cell])

    def save(self, run: RunFolder) -> None:
        """The networks are in the run's checkpoint already."""
        arrays = self.cells._asdict() | self.tables._asdict()
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        write_atomically(run.guard, safetensors.numpy.save(contiguous))
        write_json(run.log_description, self.description.model_dump())

    @classmethod
    def load(cls, run: RunFolder) -> "Ensemble":
        path = run.log_description
        try:
            content = json.loads(path.read_bytes())
            version, description = content["format_version"], Description.model_validate(content)
            path = run.guard
            arrays = safetensors.numpy.load_file(path)
            cells = Cells(*(arrays[name] for name in Cells._fields))
            tables = Tables(*(arrays[name] for name in Tables._fields))
        except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise damaged(path, error) from None
        check_version(run.log_description, version)
        agents = load_agents(run.checkpoint)
        networks = Networks(agents.architecture, agents.weights, description.exact)
        return cls(description, cells, tables, networks)
