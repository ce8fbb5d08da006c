"""One episode as a GIF: the environment's own pictures, or else what the agent saw."""

import io
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8
from matplotlib import colormaps
from PIL import Image

from dyna_cpm.core.protocols import Environment, Policy
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.storage import write_atomically
from dyna_cpm.envs.pools import HostEnv
from dyna_cpm.rollout.episodes import host_rollout

MAX_FRAMES = 1000
SIDE = 320
"""Pixels along the longer side, roughly."""
FRAME_MILLISECONDS = 80


def save_episode(path: Path, env: Environment | HostEnv, policy: Policy, seed: int) -> None:
    drawn, seen, most = [], [], min(env.spec.time_limit + 1, MAX_FRAMES)
    with host_rollout(env, 1, seed, threads=False, render=True) as actors:
        actors.begin(policy)
        while True:
            seen.append(jax.tree.leaves(actors.percept.observation)[0][0])
            if (picture := actors.pool.render()) is not None:
                drawn.append(_fitted(picture))
            if len(seen) == most or (len(seen) > 1 and actors.percept.first[0]):
                break
            actors.take(policy, 1)
    frames = drawn or [*map(_fitted, _pictures(env.spec, np.array(seen, float)))]
    save_gif(path, frames, FRAME_MILLISECONDS)


def save_gif(path: Path, frames: list[Image.Image], milliseconds: int) -> None:
    content, (first, *rest) = io.BytesIO(), frames
    first.save(content, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    write_atomically(path, content.getvalue())


def _pictures(spec: EnvSpec, seen: Float[np.ndarray, "T ..."]) -> UInt8[np.ndarray, "T H W 3"]:
    """A state or a vector is laid out in rows."""
    if spec.num_states is not None:
        seen = np.equal.outer(seen, np.arange(spec.num_states)).astype(float)
    low = min(seen.min(), 0)
    seen = (seen - low) / (seen.max() - low or 1)
    if seen.ndim == 2:
        is_flat = not spec.parts or len(spec.parts[0].shape) != 2
        columns = math.ceil(math.sqrt(seen.shape[1])) if is_flat else spec.parts[0].shape[1]
        padded = np.pad(seen, [(0, 0), (0, -seen.shape[1] % columns)])
        seen = padded.reshape(len(seen), -1, columns, 1)
    return in_colour(seen)


def in_colour(seen: Float[np.ndarray, "*frames channels"]) -> UInt8[np.ndarray, "*frames 3"]:
    """From numbers in [0, 1]. Unless there are three channels, each gets a colour."""
    channels = seen.shape[-1]
    palette = (
        colormaps["tab10"](np.arange(channels) % 10)[:, :3] if channels > 1 else np.ones((1, 3))
    )
    return (255 * np.clip(seen if channels == 3 else seen @ palette, 0, 1)).astype(np.uint8)


def _fitted(picture: Any) -> Image.Image:
    image = Image.fromarray(np.asarray(picture, np.uint8))
    if (zoom := SIDE // max(image.size)) >= 1:
        return image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image.thumbnail((SIDE, SIDE))
    return image
