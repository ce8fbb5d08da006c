"""A policy with memory, on rows that come from the host."""

from typing import NamedTuple

import jax
import numpy as np

from dyna_cpm.core.arrays import namespace
from dyna_cpm.core.runtime import compiled
from dyna_cpm.core.types import Memory
from dyna_cpm.ope.arrays import PerAction, PerRow
from dyna_cpm.ope.members import Situations
from dyna_cpm.ope.neural.recurrent_policy import RecurrentPolicy, Seen

BATCH = 4096


class RecurrentMember(NamedTuple):
    network: RecurrentPolicy

    def blank_memory(self, episodes: int) -> Memory:
        return self.network.blank_memory(episodes)

    def step(self, memory: Memory, at: Situations) -> tuple[PerAction, PerRow, Memory]:
        """One decision in each of several episodes."""
        xp = namespace(at.first)
        decide = _decide if xp is np else _outputs
        output, memory = decide(self.network, memory, Seen._make(x[:, None] for x in at))
        return *_split(xp.asarray(output, float)[:, 0]), memory

    def along(self, at: Situations) -> tuple[PerAction, PerRow]:
        """The decisions of whole episodes, one after another."""
        memory, outputs, rows = self.blank_memory(1), [], len(at.first)
        for start in range(0, rows, BATCH):
            batch = at.take(np.minimum(start + np.arange(BATCH), rows - 1)[None])
            output, memory = _decide(self.network, memory, Seen._make(batch))
            outputs.append(np.asarray(output, float)[0])
        return _split(np.concatenate(outputs)[:rows])


def _outputs(network: RecurrentPolicy, memory: Memory, seen: Seen) -> tuple:
    """The probabilities and then the value, in one array: a transfer costs more than the sums."""
    logits, value, memory = network.unroll(memory, seen)
    return jax.numpy.concatenate([network.probabilities(logits), value[..., None]], -1), memory


_decide = compiled(_outputs)


def _split(output: np.ndarray) -> tuple[PerAction, PerRow]:
    return output[:, :-1] / output[:, :-1].sum(1, keepdims=True), output[:, -1]
