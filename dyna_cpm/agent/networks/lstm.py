"""An LSTM over a sequence, with every step's input weighed in one product before the scan."""

import haiku as hk
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def unroll_lstm(
    memory: hk.LSTMState, inputs: Float[Array, "T I"], first: Bool[Array, "T"]
) -> tuple[Float[Array, "T W"], hk.LSTMState]:
    """What `hk.LSTM` computes, from the same parameters. The memory is wiped on a first step."""
    size, width = inputs.shape[-1], len(memory.hidden)
    with hk.name_scope("lstm"), hk.name_scope("linear"):
        initializer = hk.initializers.TruncatedNormal((size + width) ** -0.5)
        weights = hk.get_parameter("w", (size + width, 4 * width), init=initializer)
        bias = hk.get_parameter("b", (4 * width,), init=jnp.zeros)
    from_input, from_hidden = jnp.split(weights, [size])

    def step(memory: hk.LSTMState, now: tuple[Array, Array]) -> tuple[hk.LSTMState, Array]:
        hidden, cell = (jnp.where(now[1], 0.0, x) for x in memory)
        write, candidate, keep, read = jnp.split(now[0] + hidden @ from_hidden, 4)
        cell = jax.nn.sigmoid(keep + 1) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return hk.LSTMState(hidden, cell), hidden

    memory, outputs = jax.lax.scan(step, memory, (inputs @ from_input + bias, first))
    return outputs, memory
