"""Fitted functions from an encoded observation to one number for each action, held as arrays."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from dyna_cpm.ope.arrays import PerAction, PerRow

Encoded = Float[np.ndarray, "N D"]
BLOCK = 2**16
"""Rows times trees, or times units, that are computed at once."""


class Perceptron(NamedTuple):
    """Layers with layer normalisation and a rectifier between them. With one, it is linear."""

    embedding: Float[np.ndarray, "codes W"]
    """Added to the first layer, for each category's code."""
    offsets: Int[np.ndarray, "categories"]
    weights: list[Float[np.ndarray, "I O"]]
    biases: list[Float[np.ndarray, "O"]]

    def __call__(self, encoded: Encoded) -> PerAction:
        return _in_blocks(self._block, encoded, max(w.shape[1] for w in self.weights))

    def _block(self, encoded: Encoded) -> PerAction:
        codes, numbers = np.split(encoded, [len(self.offsets)], axis=1)
        x = numbers @ self.weights[0] + self.biases[0]
        x += self.embedding[codes.astype(int) + self.offsets].sum(1)
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
            x = np.maximum(normal, 0) @ weight + bias
        return x


class Forest(NamedTuple):
    """The sum of binary trees with a vector at each leaf. A child comes after its parent."""

    roots: Int[np.ndarray, "trees"]
    feature: Int[np.ndarray, "nodes"]
    threshold: Float[np.ndarray, "nodes"]
    children: Int[np.ndarray, "nodes 2"]
    """-1 at a leaf."""
    values: Float[np.ndarray, "nodes A"]

    def __call__(self, encoded: Encoded) -> PerAction:
        return _in_blocks(self._block, encoded, len(self.roots) * self.values.shape[1])

    def _block(self, encoded: Encoded) -> PerAction:
        node = np.tile(self.roots.astype(np.intp), (len(encoded), 1))
        row = encoded.shape[1] * np.arange(len(encoded))[:, None]
        is_moving = self.children.max() > 0
        while is_moving:
            entry = encoded.take(row + self.feature.take(node), mode="clip")
            child = self.children.take(2 * node + (entry > self.threshold.take(node)))
            # Only steps forward are taken, so that a damaged file cannot make this loop.
            is_moving, node = np.any(child > node), np.maximum(child, node)
        return self.values.take(node, axis=0).sum(1)


class Sum(NamedTuple):
    parts: list["Predictor"]
    weights: Float[np.ndarray, "parts"]

    def __call__(self, encoded: Encoded) -> PerAction:
        terms = zip(self.weights, self.parts, strict=True)
        return np.asarray(sum(weight * part(encoded) for weight, part in terms))


class ByAction(NamedTuple):
    """Each part gives one action's number."""

    parts: list["Predictor"]

    def __call__(self, encoded: Encoded) -> PerAction:
        return np.hstack([part(encoded) for part in self.parts])


class Softmax(NamedTuple):
    logits: "Predictor"

    def __call__(self, encoded: Encoded) -> PerAction:
        return scipy.special.softmax(self.logits(encoded), axis=1)


class Logistic(NamedTuple):
    logits: "Predictor"

    def __call__(self, encoded: Encoded) -> PerAction:
        return scipy.special.expit(self.logits(encoded))


class Segments(NamedTuple):
    """Keeps the categories' codes, and puts the code of their segment in place of the numbers."""

    weights: Float[np.ndarray, "1+2*C K"]
    """From `powers` to the log density of each segment's Gaussian."""

    @staticmethod
    def powers(numbers: Float[np.ndarray, "N C"]) -> Float[np.ndarray, "N 1+2*C"]:
        """1, the numbers with their tails restored, and the squares of those."""
        plain = np.sinh(numbers.astype(float))
        return np.column_stack([np.ones(len(plain)), plain, plain**2])

    @property
    def numbers(self) -> int:
        return len(self.weights) // 2

    def __call__(self, encoded: Encoded) -> Encoded:
        segment = self._from_densities(encoded, lambda x: x.argmax(1))
        return np.column_stack([encoded[:, : -self.numbers], segment]).astype(np.float32)

    def doubt(self, encoded: Encoded) -> PerRow:
        """The chance that a row belongs to another segment than its likeliest."""
        return self._from_densities(encoded, lambda x: 1 - scipy.special.softmax(x, 1).max(1))

    def _from_densities(self, encoded: Encoded, function: Callable[[Encoded], PerRow]) -> PerRow:
        def block(encoded: Encoded) -> PerRow:
            return function(self.powers(encoded[:, -self.numbers :]) @ self.weights)

        return _in_blocks(block, encoded, max(self.weights.shape))


class Chain(NamedTuple):
    first: "Predictor"
    then: "Predictor"

    def __call__(self, encoded: Encoded) -> PerAction:
        return self.then(self.first(encoded))


Predictor = Perceptron | Forest | Sum | ByAction | Softmax | Logistic | Segments | Chain


def constant(values: Float[np.ndarray, "A"]) -> Forest:
    leaf = np.zeros(1, np.int32)
    return Forest(leaf, leaf, np.zeros(1), np.full((1, 2), -1, np.int32), np.array([values], float))


def _in_blocks(function: Callable[[Encoded], PerAction], encoded: Encoded, width: int) -> PerAction:
    blocks = np.array_split(np.ascontiguousarray(encoded), 1 + len(encoded) * width // BLOCK)
    return np.concatenate([function(block) for block in blocks])
