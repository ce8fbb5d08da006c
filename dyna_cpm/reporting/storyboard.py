"""Imagined frames beside real ones: as a grid with a row for each rollout, and as a GIF."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.figure import Figure
from PIL import Image

from dyna_cpm.reporting.film import in_colour, save_gif

CELL_INCHES, LABEL_INCHES, GAP = 0.62, 1.9, 0.06
ZOOMED_SIDE, FRAME_MILLISECONDS = 96, 500

Rows = Mapping[str, Float[np.ndarray, "rollouts steps *frame"]]
"""By label. A frame that is not to be shown is NaN."""


def frame_grid(rows: Rows, context: int) -> Figure:
    steps, tall, wide = next(iter(rows.values())).shape[1:4]
    counts = [len(group) for group in rows.values()]
    height = CELL_INCHES * tall / wide * sum(counts) + 0.1 * len(rows) + 0.4
    figure = Figure((LABEL_INCHES + CELL_INCHES * steps, height), layout="constrained")
    panels = figure.subplots(len(rows), squeeze=False, height_ratios=counts)[:, 0]
    for axes, (label, group) in zip(panels, rows.items(), strict=True):
        extent = 0, steps, len(group), 0
        axes.imshow(_tiled(_pictures(group)), extent=extent, aspect="auto", interpolation="nearest")
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize="small")
    names = ["seen"] * context + [f"+{step + 1}" for step in range(steps - context)]
    panels[0].set_xticks(np.arange(steps) + 0.5, names, fontsize="small")
    panels[0].tick_params(labeltop=True, labelbottom=False, length=0)
    return figure


def save_film(path: Path, rows: Rows) -> None:
    """One picture for each step, with a row for each label."""
    widest, frames = max(len(group) for group in rows.values()), []
    padded = [np.concatenate([x, np.nan * x[[0] * (widest - len(x))]]) for x in rows.values()]
    for step in np.moveaxis(_pictures(np.stack(padded)), 2, 0):
        image, zoom = Image.fromarray(_tiled(step)), max(1, ZOOMED_SIDE // max(step.shape[2:4]))
        size = image.width * zoom, image.height * zoom
        frames.append(image.resize(size, Image.Resampling.NEAREST))
    save_gif(path, frames, FRAME_MILLISECONDS)


def _pictures(frames: Float[np.ndarray, "*frames channels"]) -> UInt8[np.ndarray, "*frames 3"]:
    return np.where(np.isnan(frames[..., :1]), np.uint8(255), in_colour(np.nan_to_num(frames)))


def _tiled(pictures: UInt8[np.ndarray, "down across H W 3"]) -> UInt8[np.ndarray, "rows columns 3"]:
    gaps = [(0, max(1, round(GAP * side))) for side in pictures.shape[2:4]]
    padded = np.pad(pictures, [(0, 0), (0, 0), *gaps, (0, 0)], constant_values=255)
    return np.concatenate(np.concatenate(padded, axis=1), axis=1)
