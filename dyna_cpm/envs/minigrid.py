"""MiniGrid's observations as numbers: its mission is text, and its picture holds codes."""

import re
import zlib
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from dyna_cpm.core.spec import Part

WORD_BINS = 256
CELL_CODES = (11, 6, 4)
"""Objects, colours and states. A fully observed grid has the agent's direction as its state."""


def mission_part(path: tuple[str | int, ...]) -> Part:
    return Part(path, (WORD_BINS,), "bool", encoding="words")


def with_cell_codes(parts: list[Part], example: Any) -> list[Part]:
    """Beside a mission, an image holds codes, unless a wrapper has drawn it in colours."""
    if not any(part.encoding == "words" for part in parts):
        return parts

    def recoded(part: Part) -> Part:
        is_image = part.path == ("image",) and part.shape[2:] == (len(CELL_CODES),)
        if not is_image or (example["image"] >= CELL_CODES).any():
            return part
        return replace(part, shape=(*part.shape[:2], sum(CELL_CODES)), encoding="cells")

    return [recoded(part) for part in parts]


def encode(part: Part, value: Any) -> np.ndarray:
    """`value` may have leading axes."""
    if part.encoding == "words":
        return _words(value) if isinstance(value, str) else np.array([*map(_words, value)])
    codes = np.repeat(value, CELL_CODES, axis=-1)
    return (codes == np.concatenate([*map(np.arange, CELL_CODES)])).astype(part.dtype)


@lru_cache(4096)
def _words(text: str) -> np.ndarray:
    """Which runs of up to three words it holds, by the hashing trick."""
    words = re.findall(r"\w+", text.lower())
    runs = [" ".join(words[start : start + n]) for start in range(len(words)) for n in (1, 2, 3)]
    bins = [zlib.crc32(run.encode()) % WORD_BINS for run in runs]
    return np.isin(np.arange(WORD_BINS), bins)
