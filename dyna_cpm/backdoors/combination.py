"""Several views at once (appendix C). One mixture covers all their layers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from dyna_cpm.backdoors.base import Backdoor, OwnWeights
from dyna_cpm.core.spec import Shape
from dyna_cpm.core.types import Moment, View


@dataclass(frozen=True)
class Combination(Backdoor):
    """The first part stands between the state and the action. The others add information."""

    parts: tuple[Backdoor, ...]

    @property
    def size(self) -> int:
        return math.prod(part.size for part in self.parts)

    def prior(self, moment: Moment) -> Float[Array, "size"]:
        return reduce(jnp.outer, (part.prior(moment) for part in self.parts)).ravel()

    def likelihood(self, z: View, epsilon: Float[Array, ""]) -> Float[Array, "A"]:
        first = self.parts[0]
        vector = None if z.vector is None else z.vector[: first.vector_size]
        return first.likelihood(View(z.choice // (self.size // first.size), vector), epsilon)

    @property
    def layer_size(self) -> int:
        return sum(part.layer_size for part in self.parts)

    def layer(
        self, moment: Moment, weights: OwnWeights, key: PRNGKeyArray
    ) -> tuple[Float[Array, "layer"], Float[Array, ""]]:
        layers, costs = [], jnp.zeros(())
        for number, part in enumerate(self.parts):
            own = {name: weights[f"{name}_{number}"] for name in part.weight_shapes}
            layer, cost = part.layer(moment, own, jax.random.fold_in(key, number))
            layers, costs = [*layers, layer], costs + cost
        return jnp.concatenate(layers), costs

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        shapes = (part.weight_shapes.items() for part in self.parts)
        return {f"{name}_{n}": shape for n, own in enumerate(shapes) for name, shape in own}

    @property
    def parameter_size(self) -> int:
        return sum(part.parameter_size for part in self.parts)

    def log_density(
        self, parameters: Float[Array, "P"], layer: Float[Array, "layer"]
    ) -> Float[Array, ""]:
        pairs = zip(
            self._each(parameters, "parameter_size"), self._each(layer, "layer_size"), strict=True
        )
        return jnp.array([part.log_density(own, x) for (part, own), (_, x) in pairs]).sum()

    def draw(self, parameters: Float[Array, "P"], key: PRNGKeyArray) -> Float[Array, "D"]:
        shares = enumerate(self._each(parameters, "parameter_size"))
        return jnp.concatenate(
            [p.draw(own, jax.random.fold_in(key, n)) for n, (p, own) in shares if p.vector_size]
        )

    @property
    def is_clustered(self) -> bool:
        return any(part.is_clustered for part in self.parts)

    def told(self, layer: Float[Array, "layer"]) -> Float[Array, "D"]:
        return jnp.concatenate([part.told(own) for part, own in self._each(layer, "layer_size")])

    @property
    def vector_size(self) -> int:
        return sum(part.vector_size for part in self.parts)

    def _each(self, joined: Array, size: str) -> Iterator[tuple[Backdoor, Array]]:
        edges = np.cumsum([getattr(part, size) for part in self.parts[:-1]])
        return zip(self.parts, jnp.split(joined, edges), strict=True)
