"""The inputs and outputs of an exported policy. What lies between is traced from its own code."""

import json
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.exporting.graph import Graph, Value
from dyna_cpm.core.errors import UserError
from dyna_cpm.core.spec import MASK
from dyna_cpm.core.types import Percept
from dyna_cpm.data.cells import MISSING
from dyna_cpm.data.schema import BLANK, Feature
from dyna_cpm.envs.packing import pack
from dyna_cpm.ope.ensemble import Ensemble

OWN_NAMES = ("memory", "previous_action", "previous_reward", "probabilities", "next_memory")


def from_ensemble(ensemble: Ensemble) -> onnx.ModelProto:
    graph, schema, seen = Graph(), ensemble.schema, {}
    ensemble = ensemble.without_values()
    for feature in schema.features:
        name = _free(feature.name)
        if feature.categories is None:
            seen[feature.name] = graph.input(name, feature.shape, np.float64)
        else:
            seen[feature.name] = graph.coded_input(name, _spellings(feature))
    masks = [graph.input(_free(x), (), bool) if x else None for x in schema.available]
    if not (seen or any(masks)):
        raise UserError("This policy reads no observation, so there is nothing to export.")

    def situations(seen: dict[str, Any], masks: list[Any]) -> tuple:
        available: Any = jnp.array([[True if mask is None else mask for mask in masks]])
        first: Any = jnp.ones(1, bool)
        return ensemble.situations(
            {k: x[None] for k, x in seen.items()}, available, first, 0 * first
        )

    def act(at: tuple, belief: Any, first: Any, previous: Any) -> tuple[Any, Any]:
        now = at[0]._replace(first=first[None], previous_action=previous[None])
        (policy,), _, belief = ensemble.act(belief, now, at[1])
        return policy, belief

    # Each part has the precision that it has in `Policy`, so that ties fall the same way.
    with jax.enable_x64(True):
        at = graph.call(situations, seen, masks)
    with jax.enable_x64(not ensemble.has_memory):
        blank = ensemble.blank_belief(1)
        _add_step(graph, act, at, blank, is_sequential=not ensemble.description.one_step)
    return graph.model({"actions": json.dumps(schema.actions)})


def from_agent(agent: AgentPolicy) -> onnx.ModelProto:
    graph, architecture = Graph(), agent.architecture
    spec, inputs = architecture.spec, []
    for part in spec.parts:
        is_mask = spec.masked and part is spec.parts[-1]
        name = MASK if is_mask else _free(part.name or "observation")
        kind = bool if is_mask else np.int64 if part.values else np.float32
        inputs.append(graph.input(name, part.shape, kind))
    if not spec.parts:
        kind = np.float32 if spec.num_states is None else np.int64
        inputs.append(graph.input("observation", spec.observation_shape, kind))

    is_sequential = architecture.settings.memory
    reads_reward = is_sequential and architecture.settings.history
    seen = inputs, graph.optional_number("previous_reward") if reads_reward else None

    def act(seen: tuple, memory: Any, first: Any, previous: Any) -> tuple[Any, Any]:
        arrays, reward = seen
        observation = pack(spec, arrays, xp=jnp) if spec.parts else arrays[0]
        output, memory = agent.step(memory, Percept(observation, first, previous, reward))
        return output.intent, memory

    with jax.enable_x64(False):
        blank = architecture.blank_memory()
        _add_step(graph, act, seen, blank, is_sequential)
    return graph.model({"actions": json.dumps(spec.actions)})


def _add_step(
    graph: Graph, act: Callable[..., tuple[Any, Any]], seen: Any, blank: Any, is_sequential: bool
) -> None:
    """All memory travels as one vector. A previous action of -1 begins an episode."""
    if not is_sequential:
        start = jnp.array(True), jnp.array(0)
        graph.output("probabilities", graph.call(lambda seen: act(seen, blank, *start)[0], seen))
        return
    parts, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, blank))
    ends = np.cumsum([math.prod(part.shape) for part in parts])

    def step(seen: Any, memory: Any, previous: Any) -> tuple[Any, Any]:
        pieces = zip(jnp.split(memory, ends[:-1]), parts, strict=True)
        memory = tree.unflatten(x.reshape(part.shape).astype(part.dtype) for x, part in pieces)
        policy, memory = act(seen, memory, previous < 0, jnp.maximum(previous, 0))
        return policy, jnp.concatenate(
            [x.ravel().astype(np.float32) for x in jax.tree.leaves(memory)]
        )

    past: list[Value] = [
        graph.input("memory", (int(ends[-1]),), np.float32),
        graph.input("previous_action", (), np.int64),
    ]
    policy, memory = graph.call(step, seen, *past)
    graph.output("probabilities", policy)
    graph.output("next_memory", memory)


def _spellings(feature: Feature) -> dict[str, int]:
    """The categories, and what else `Feature.code_of` takes for one."""
    words = feature.categories or []
    others = [BLANK, "NA", "NaN", "None", *MISSING, *(word.removeprefix("s") for word in words)]
    others += [
        x for w in words for x in (w.lower(), w.upper(), w.title(), f"{w}.0", w.removesuffix(".0"))
    ]
    return {word: code for word in [*words, *others] if (code := feature.code_of(word)) >= 0}


def _free(name: str) -> str:
    return f"obs_{name}" if name in OWN_NAMES or name.startswith("/") else name
