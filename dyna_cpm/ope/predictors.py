"""Fitted functions from an encoded observation to one number for each action, held as arrays."""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.core.arrays import namespace, softmax
from dyna_cpm.ope.arrays import PerAction, PerRow

Encoded = Float[np.ndarray, "N D"]
BLOCK = 2**16
"""Rows times trees, or times units, that are computed at once."""
SWEPT_ROWS, SWEPT_NODES = 2000, 64
"""From this many rows, and up to this many nodes in a tree, a sweep is faster than a walk."""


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
        xp, categories = namespace(encoded), len(self.offsets)
        x = encoded[:, categories:] @ self.weights[0] + self.biases[0]
        for column, offset in enumerate(self.offsets):
            x += xp.take(self.embedding, encoded[:, column].astype(int) + offset, axis=0)
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            # Means as products, which are several times as fast. The scale can wait for the layer.
            average = np.full((len(weight), 1), 1 / len(weight), x.dtype)
            x -= x @ average
            x = (xp.maximum(x, 0) @ weight) / xp.sqrt((x * x) @ average + 1e-5) + bias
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
        is_shallow = len(self.feature) <= SWEPT_NODES * len(self.roots)
        if namespace(encoded) is np and len(encoded) >= SWEPT_ROWS and is_shallow:
            return self._sweep(np.asfortranarray(encoded))
        return _in_blocks(self._walk, encoded, len(self.roots) * self.values.shape[1])

    def _walk(self, encoded: Encoded) -> PerAction:
        """Every row goes down every tree, a level at a time."""
        xp = namespace(encoded)
        node = xp.tile(self.roots.astype(np.intp), (len(encoded), 1))
        flat = encoded.ravel()
        row = encoded.shape[1] * np.arange(len(encoded))[:, None]
        # Only steps forward are taken, so that a damaged file cannot make this loop.
        level = self.roots
        while len(level := np.unique(self.children[level][self.children[level] > level[:, None]])):
            entry = xp.take(flat, row + xp.take(self.feature, node), mode="clip")
            goes_right = entry > xp.take(self.threshold, node)
            node = xp.maximum(xp.take(self.children, 2 * node + goes_right), node)
        return xp.take(self.values, node, axis=0).sum(1)

    def _sweep(self, encoded: Encoded) -> PerAction:
        """For many rows: each node compares a whole column, and picks a leaf by sums of bytes."""
        total = np.zeros((len(encoded), self.values.shape[1]))
        ends = [*self.roots[1:].tolist(), len(self.feature)]
        for root, end in zip(self.roots.tolist(), ends, strict=True):
            leaf: list[Any] = list(
                np.arange(end - root).astype(np.min_scalar_type(end - root))[:, None]
            )
            for node in reversed(range(root, end)):
                if (children := self.children[node] - root)[0] > 0:
                    left, right = leaf[children[0]], leaf[children[1]]
                    goes_right = encoded[:, self.feature[node]] > float(self.threshold[node])
                    leaf[node - root] = left + goes_right.view(np.uint8) * (right - left)
            total += self.values[root:end].take(leaf[0].astype(np.intp), axis=0, mode="clip")
        return total


class Sum(NamedTuple):
    parts: list["Predictor"]
    weights: Float[np.ndarray, "parts"]

    def __call__(self, encoded: Encoded) -> PerAction:
        terms = zip(self.weights, self.parts, strict=True)
        return namespace(encoded).asarray(sum(weight * part(encoded) for weight, part in terms))


class ByAction(NamedTuple):
    """Each part gives one action's number."""

    parts: list["Predictor"]

    def __call__(self, encoded: Encoded) -> PerAction:
        return namespace(encoded).hstack([part(encoded) for part in self.parts])


class Softmax(NamedTuple):
    logits: "Predictor"

    def __call__(self, encoded: Encoded) -> PerAction:
        return softmax(self.logits(encoded))


class Logistic(NamedTuple):
    logits: "Predictor"

    def __call__(self, encoded: Encoded) -> PerAction:
        return (1 + namespace(encoded).tanh(self.logits(encoded) / 2)) / 2


class Segments(NamedTuple):
    """Keeps the categories' codes, and puts the code of their segment in place of the numbers."""

    weights: Float[np.ndarray, "1+2*C K"]
    """From `powers` to the log density of each segment's Gaussian."""

    @staticmethod
    def powers(numbers: Float[np.ndarray, "N C"]) -> Float[np.ndarray, "N 1+2*C"]:
        """1, the numbers with their tails restored, and the squares of those."""
        xp = namespace(numbers)
        plain = xp.sinh(numbers.astype(float))
        return xp.column_stack([np.ones(len(plain)), plain, plain**2])

    @property
    def numbers(self) -> int:
        return len(self.weights) // 2

    def __call__(self, encoded: Encoded) -> Encoded:
        segment = self._from_densities(encoded, lambda x: x.argmax(1))
        codes = encoded[:, : -self.numbers]
        return namespace(encoded).column_stack([codes, segment]).astype(np.float32)

    def doubt(self, encoded: Encoded) -> PerRow:
        """The chance that a row belongs to another segment than its likeliest."""
        return self._from_densities(encoded, lambda x: 1 - softmax(x).max(1))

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


def contrasts(predictor: Predictor) -> Predictor:
    """Without the trees that add the same to every action."""
    if not isinstance(predictor, Sum):
        return predictor
    kept = [not (isinstance(x, Forest) and x.values.shape[1] == 1) for x in predictor.parts]
    if not any(kept):
        return predictor
    return Sum([*map(contrasts, compress(predictor.parts, kept))], predictor.weights[kept])


def _in_blocks(function: Callable[[Encoded], PerAction], encoded: Encoded, width: int) -> PerAction:
    if len(encoded) <= 1:
        return function(encoded)
    blocks = np.array_split(encoded, 1 + len(encoded) * width // BLOCK)
    return np.concatenate([function(block) for block in blocks])
