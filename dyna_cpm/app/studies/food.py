"""Appendix J.3: how often a model of the T-maze imagines food in the arm that it is led into."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float
from sklearn.cluster import kmeans_plusplus

from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.envs.builtin.maze_options import FOOD_COLOUR, LEFT, RIGHT
from dyna_cpm.rollout.imagining import Footage, Kind, imagine, real_frames

CONTEXT, SAMPLES, CLUSTERS = 3, 5, 7
MATCH = 0.35
"""The distance in RGB within which a cluster's centre is food. Walls are at least 0.55 away."""


class Dreams(NamedTuple):
    frames: Float[np.ndarray, "N samples steps *frame"]
    food_rate: Float[np.ndarray, "N"]
    """NaN for an episode in which the real agent never faced the food."""


def has_food(frames: Float[np.ndarray, "*any 3"]) -> bool:
    """Whether one of seven k-means clusters of the pixels has the food's colour."""
    pixels = np.clip(frames.reshape(-1, 3), 0, 1).astype(float)
    centres = kmeans_plusplus(pixels, CLUSTERS, random_state=0)[0]
    centres = scipy.cluster.vq.kmeans(pixels, centres, thresh=1e-3)[0]
    return bool(np.linalg.norm(centres - np.divide(FOOD_COLOUR, 255), axis=-1).min() < MATCH)


def dream(agent: AgentPolicy, footage: Footage, kind: Kind, seed: int) -> Dreams:
    frames = imagine(agent, footage, CONTEXT, kind, SAMPLES, seed)
    rates = [
        np.mean([has_food(rollout[steps]) for rollout in rollouts]) if steps.any() else np.nan
        for rollouts, steps in zip(frames, _facing_food(agent, footage)[:, CONTEXT:], strict=True)
    ]
    return Dreams(frames, np.array(rates))


def _facing_food(agent: AgentPolicy, footage: Footage) -> Bool[np.ndarray, "N T"]:
    """From the junction either arm's food can be seen, so only frames after the turn count."""
    turns = np.isin(footage.actions, [LEFT, RIGHT])
    sideways = (turns.cumsum(1) - turns) % 2 == 1
    distance = np.abs(real_frames(agent, footage) - np.divide(FOOD_COLOUR, 255)).max(-1)
    return footage.running & sideways & (distance < 0.1).any((-1, -2))
