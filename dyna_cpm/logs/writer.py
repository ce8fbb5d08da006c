"""Writes columns as a log."""

import io
from pathlib import Path

import numpy as np
import polars as pl

from dyna_cpm.logs.frames import frame_of
from dyna_cpm.logs.table import Mask
from dyna_cpm.storage import creating

SUFFIXES = (".csv", ".parquet", ".npz")
KEPT_AT_A_CUT = ("episode", "step", "obs_")


def write_log(path: Path, columns: dict[str, np.ndarray], acted: Mask) -> None:
    """A row that did not act keeps only its place and observation; NPZ has no blanks, so zeros."""
    content, suffix = io.BytesIO(), path.suffix.lower()
    if suffix == ".npz":
        arrays = {k: v if k.startswith(KEPT_AT_A_CUT) else v * acted for k, v in columns.items()}
        np.savez_compressed(content, allow_pickle=False, **arrays)
    else:
        decided = [name for name in columns if not name.startswith(KEPT_AT_A_CUT)]
        frame = frame_of(columns).with_columns(
            pl.when(pl.Series(acted)).then(pl.col(decided)).name.keep()
        )
        frame.write_csv(content) if suffix == ".csv" else frame.write_parquet(content)
    with creating(path) as partial:
        partial.write_bytes(content.getvalue())
