"""Appendix A: the effect of setting x, from a table of x, y and z as they were observed.

A table holds probabilities or counts.
"""

import numpy as np
from jaxtyping import ArrayLike, Float

from dyna_cpm.core.errors import UserError


def backdoor_adjustment(joint: Float[ArrayLike, "X Y Z"]) -> Float[np.ndarray, "X Y"]:
    """p(y|do(x)) = sum_z p(z) p(y|x, z), where z stands between the confounder and x."""
    joint = _checked(joint)
    weight = np.broadcast_to(joint.sum((0, 1)), joint[:, 0].shape)
    return np.einsum("xz,xyz->xy", weight, _outcomes(joint, weight > 0))


def policy_adjustment(
    joint: Float[ArrayLike, "X Y Z"], policy: Float[ArrayLike, "Z X"]
) -> Float[np.ndarray, "Y"]:
    """Equation 2: p(y) once x is drawn from `policy` given the backdoor z."""
    joint, policy = _checked(joint), np.asarray(policy, float)
    shape = joint.shape[2], joint.shape[0]
    if policy.shape != shape or (policy < 0).any() or not np.allclose(policy.sum(1), 1):
        raise UserError(f"policy[z][x] must have shape {shape}, and rows of probabilities.")
    weight = policy.T * joint.sum((0, 1))
    return np.einsum("xz,xyz->y", weight, _outcomes(joint, weight > 0))


def frontdoor_adjustment(joint: Float[ArrayLike, "X Y Z"]) -> Float[np.ndarray, "X Y"]:
    """Equation 19: sum_z p(z|x) sum_x' p(x') p(y|x', z), where x acts on y only through z."""
    joint = _checked(joint)
    pairs = joint.sum(1)
    outcomes = _outcomes(joint, np.broadcast_to(pairs.any(0), pairs.shape))
    return np.einsum("xz,w,wyz->xy", pairs / pairs.sum(1, keepdims=True), pairs.sum(1), outcomes)


def _checked(joint: Float[ArrayLike, "X Y Z"]) -> Float[np.ndarray, "X Y Z"]:
    joint = np.asarray(joint, float)
    if joint.ndim != 3 or not (np.isfinite(joint).all() and (joint >= 0).all() and joint.any()):
        raise UserError("joint[x][y][z] must hold probabilities or counts, on three axes.")
    return joint / joint.sum()


def _outcomes(joint: Float[np.ndarray, "X Y Z"], needed: np.ndarray) -> Float[np.ndarray, "X Y Z"]:
    """p(y|x, z)."""
    pairs = joint.sum(1)
    for x, z in np.argwhere(needed & (pairs == 0))[:1]:
        raise UserError(
            f"x = {x} was never seen with z = {z}, so its effect there is unknown. Explore more."
        )
    return joint / np.where(pairs > 0, pairs, 1)[:, None]
