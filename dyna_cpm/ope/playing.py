"""A policy from a log, in an environment."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from dyna_cpm.core.errors import UserError
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Percept, PolicyOutput
from dyna_cpm.data.env_terms import check_fits, env_actions, from_env
from dyna_cpm.data.translation import placed
from dyna_cpm.ope.ensemble import Belief, Ensemble


@dataclass(frozen=True)
class EnsemblePolicy:
    """A policy for the host: `step` takes many episodes at once."""

    ensemble: Ensemble
    spec: EnvSpec

    def __post_init__(self):
        if self.ensemble.schema.assists:
            check_fits(self.ensemble.schema, self.spec)

    def init(self) -> Belief:
        return jax.tree.map(lambda x: x[0], self.ensemble.blank_belief(1))

    def step(self, memory: Belief, percept: Percept) -> tuple[PolicyOutput, Belief]:
        schema, spec = self.ensemble.schema, self.spec
        observations, first, previous = jax.tree.map(np.asarray, percept[:3])
        actions, allowed = env_actions(schema, spec), spec.allowed(observations)
        if allowed is None:
            allowed = np.ones((len(first), spec.num_actions), bool)
        if not allowed[:, actions].any(1).all():
            raise UserError("The environment allows only actions that the log never took.")
        previous = np.argmax(previous[:, None] == actions, axis=1)
        seen = from_env(schema, spec, observations)
        at = self.ensemble.situations(seen, allowed[:, actions], first, previous)
        intent, value, memory = self.ensemble.act(memory, *at)
        output = PolicyOutput._make((placed(intent, actions, spec.num_actions), value, 0.0))
        return output, jax.tree.map(np.asarray, memory)

    def table(self) -> Float[np.ndarray, "S A"]:
        """The probabilities in each state of a tabular MDP, as if an episode began there."""
        check_fits(self.ensemble.schema, self.spec)
        states = np.arange(self.spec.num_states or 0)
        percept = Percept._make((states, states >= 0, 0 * states, None))
        return np.asarray(self.step(self.ensemble.blank_belief(len(states)), percept)[0].intent)
