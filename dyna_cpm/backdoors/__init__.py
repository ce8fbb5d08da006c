"""Backdoors: the views of a real step that a partial model can be conditioned on."""

from dyna_cpm.backdoors.agent_state import AgentState
from dyna_cpm.backdoors.base import Backdoor
from dyna_cpm.backdoors.bottleneck import Bottleneck
from dyna_cpm.backdoors.clustered import Clustered, ClusteredObservations, ClusteredProbabilities
from dyna_cpm.backdoors.combination import Combination
from dyna_cpm.backdoors.empty import Empty
from dyna_cpm.backdoors.intended_action import IntendedAction
from dyna_cpm.backdoors.masked import ExecutedAction, IntentAndAlternative
from dyna_cpm.backdoors.observation import ObservedNumbers, ObservedState
from dyna_cpm.backdoors.probabilities import Probabilities
from dyna_cpm.backdoors.users import users_class
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Moment, View

__all__ = ["Backdoor", "Clustered", "Moment", "View", "make_backdoor"]

MAX_PAIRED_ACTIONS = 10
"""With more, the model's outputs for every pair would cost more than the rest of it."""
RECOMPUTED = (AgentState, Bottleneck)
"""Found with today's weights, which are not those that acted: not a backdoor on their own."""


def make_backdoor(kind: str, spec: EnvSpec, network: NetworkSettings) -> Backdoor:
    """`kind` joins names by +. The intended action is added wherever z needs it to be causal."""
    if kind == "none":
        return Empty(spec, network)
    paired = IntentAndAlternative if spec.num_actions <= MAX_PAIRED_ACTIONS else ExecutedAction
    intended = paired if spec.masked else IntendedAction
    built_in = {
        "intended-action": intended,
        "probabilities": Probabilities,
        "clustered-probabilities": ClusteredProbabilities,
        "clustered-observations": ClusteredObservations,
        "bottleneck": Bottleneck,
        "agent-state": AgentState,
        "observation": ObservedState if spec.num_states else ObservedNumbers,
    }
    classes = [built_in.get(name) or users_class(name, spec, network) for name in kind.split("+")]
    if spec.masked or intended in classes or any(x in RECOMPUTED for x in classes):
        classes = [intended, *classes]
    parts = tuple(x(spec, network) for x in dict.fromkeys(classes))
    return parts[0] if len(parts) == 1 else Combination(spec, network, parts)
