"""A linear model or a small network from one row's observation to a number for each action."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from dyna_cpm.agent.networks.layers import layer_norm_relu
from dyna_cpm.core.runtime import compiled
from dyna_cpm.ope.neural.fitting import CHUNK, Fitted, Schedule, fit

Likelihood = Literal["normal", "bernoulli", "categorical"]
BATCH = 256
VALIDATION_ROWS = 16_384
MAX_UPDATES = 2000
OWN_RATE = 0.5
"""What sets an action's reward apart from the others' is learned this much more slowly."""
SPARSITY = 0.03
"""Over the root of the number of rows: the weight of a group lasso on each input."""


class Examples(NamedTuple):
    encoded: Float[Array, "... D"]
    target: Float[Array, "... A"]
    weight: Float[Array, "... A"]
    """0 where a reward is not known, or where an action was not available."""


class Params(NamedTuple):
    embedding: Float[Array, "codes W"]
    weights: list[Float[Array, "I O"]]
    biases: list[Float[Array, "O"]]


@jax.tree_util.register_static
@dataclass(frozen=True)
class RowNetwork:
    categories: tuple[int, ...]
    hidden: tuple[int, ...]
    likelihood: Likelihood

    @property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *self.categories])[:-1].astype(np.int32)

    def init(self, data: Examples, rng: np.random.Generator) -> Params:
        """The last layer has one more output, which all actions share. It starts at the mean."""
        actions = data.target.shape[1]
        sizes = data.encoded.shape[1] - len(self.categories), *self.hidden, actions + 1
        weights = [rng.normal(0, (i + 1) ** -0.5, (i, o)) for i, o in itertools.pairwise(sizes)]
        weights[-1] *= 0
        biases = [rng.normal(0, 0.3, size) for size in self.hidden] + [np.zeros(actions + 1)]
        if self.likelihood == "bernoulli":
            mean = np.clip(np.average(data.target, weights=data.weight), 1e-6, 1 - 1e-6)
            biases[-1][-1] = np.log(mean / (1 - mean))
        embedding = rng.normal(0, 0.1 * bool(self.hidden), (sum(self.categories), sizes[1]))
        return jax.tree.map(np.float32, Params._make((embedding, weights, biases)))

    def outputs(self, params: Params, encoded: Float[Array, "N D"]) -> Float[Array, "N A"]:
        codes, numbers = jnp.split(encoded, [len(self.categories)], axis=1)
        x = numbers @ params.weights[0] + params.biases[0]
        if self.categories:
            x += params.embedding[codes.astype(jnp.int32) + self.offsets].sum(1)
        for weight, bias in zip(params.weights[1:], params.biases[1:], strict=True):
            x = layer_norm_relu(x) @ weight + bias
        return self.per_action(x)

    def per_action(self, x: Float[Array, "... A+1"]) -> Float[Array, "... A"]:
        return x[..., -1:] + (2.0 if self.likelihood == "categorical" else OWN_RATE) * x[..., :-1]

    def error(self, params: Params, data: Examples) -> Float[Array, ""]:
        outputs = self.outputs(params, data.encoded)
        if self.likelihood == "categorical":
            losses = -data.target * jax.nn.log_softmax(jnp.where(data.weight > 0, outputs, -1e9))
        elif self.likelihood == "bernoulli":
            losses = optax.sigmoid_binary_cross_entropy(outputs, data.target)
        else:
            losses = optax.l2_loss(outputs, data.target)
        return jnp.mean(jnp.sum(data.weight * losses, axis=-1))

    def fit(self, data: Examples, validation: Examples | int, seed: int) -> Fitted:
        """`validation` says when to stop, or is the number of updates."""
        rng, rows = np.random.default_rng(seed), len(data.encoded)
        params, rate = self.init(data, rng), 5e-3 if self.hidden else 2e-2

        def chunks() -> Iterator[Examples]:
            order = np.zeros(0, int)
            while True:
                while len(order) < CHUNK * BATCH:
                    order = np.append(order, rng.permutation(rows))
                index, order = np.split(order, [CHUNK * BATCH])
                yield Examples(*(x[index.reshape(CHUNK, BATCH)] for x in data))

        if isinstance(validation, int):
            validate, updates = None, validation
        else:
            kept = jax.device_put(_padded(validation))
            validate, updates = lambda params: float(_error(self, params, kept)), MAX_UPDATES
        schedule = Schedule(
            updates, int(np.clip(rows // BATCH, 25, 100)), rate, 0.1 * bool(self.hidden)
        )
        penalty = np.float32(SPARSITY / np.sqrt(rows))
        return fit(_loss, (self, penalty), params, (), chunks(), validate, schedule)


def _loss(network: tuple, params: Params, memory: tuple, batch: Examples) -> tuple[Array, tuple]:
    model, penalty = network
    inputs = jnp.concatenate([params.embedding, params.weights[0]])
    lasso = jnp.sum(jnp.sqrt(jnp.sum(inputs**2, axis=-1) + 1e-6))
    return model.error(params, batch) + penalty * lasso, memory


def _padded(data: Examples) -> Examples:
    """To a power of two, so that folds share a compiled program."""
    rows = min(len(data.encoded), VALIDATION_ROWS)
    padding = (0, 2 ** (rows - 1).bit_length() - rows), (0, 0)
    return Examples._make(np.pad(x[:rows], padding) for x in data)


_error = compiled(RowNetwork.error)
