"""A backdoor of the user's own, tried on one step before anything is compiled."""

import jax
import jax.numpy as jnp

from dyna_cpm.backdoors.base import Backdoor
from dyna_cpm.core.errors import UserError, origin
from dyna_cpm.core.importing import import_named
from dyna_cpm.core.settings import NetworkSettings
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Decision, Moment, View


def users_class(name: str, spec: EnvSpec, network: NetworkSettings) -> type[Backdoor]:
    found = import_named(name, "backdoor")
    if not (isinstance(found, type) and issubclass(found, Backdoor)):
        raise UserError(f"The backdoor {name} must be a subclass of dyna_cpm.backdoors.Backdoor.")
    try:
        backdoor = found(spec, network)
        answers = jax.eval_shape(lambda: _answers(backdoor))
        sizes = {
            "prior": backdoor.size,
            "layer": backdoor.layer_size,
            "likelihood": spec.num_actions,
        }
    except Exception as error:
        raise UserError(f"The backdoor {name} raised {origin(error)}.") from error
    for method, size in sizes.items():
        if answers[method].shape != (size,):
            raise UserError(
                f"The backdoor {name}: {method} gives shape {answers[method].shape}, and must give "
                f"({size},)."
            )
    return found


def _answers(backdoor: Backdoor) -> dict[str, jax.Array]:
    spec, index, epsilon = backdoor.spec, jnp.zeros((), jnp.int32), jnp.ones(())
    arrays = tuple(jnp.zeros(shape) for shape in spec.shapes)
    observation = index if spec.num_states else arrays if spec.parts else arrays[0]
    decision = Decision._make(
        (None, jnp.ones(spec.num_actions), epsilon, spec.allowed(observation), None)
    )
    moment = Moment(
        decision, observation, jnp.zeros(spec.flat_size), jnp.zeros(backdoor.network.width)
    )
    weights = {name: jnp.zeros(shape) for name, shape in backdoor.weight_shapes.items()}
    return {
        "prior": jnp.asarray(backdoor.prior(moment)),
        "layer": jnp.asarray(backdoor.layer(moment, weights, jax.random.key(0))[0]),
        "likelihood": jnp.asarray(
            backdoor.likelihood(View(index, jnp.zeros(backdoor.vector_size)), epsilon)
        ),
    }
