"""For code that runs on NumPy's arrays, and is traced on JAX's when a policy is exported."""

from typing import Any


def namespace(array: Any) -> Any:
    return array.__array_namespace__()


def softmax(logits: Any) -> Any:
    shares = namespace(logits).exp(logits - logits.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def greedy(probabilities: Any) -> Any:
    """All on the likeliest, and of several on the first."""
    places = namespace(probabilities).arange(probabilities.shape[-1])
    return (places == probabilities.argmax(-1)[..., None]).astype(probabilities.dtype)
