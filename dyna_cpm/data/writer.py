"""Writes columns as a log."""

import io
from pathlib import Path

import numpy as np
import polars as pl

from dyna_cpm.core.storage import creating
from dyna_cpm.data.frames import frame_of
from dyna_cpm.data.table import Mask

SUFFIXES = (".csv", ".parquet", ".npz")
KEPT_AT_A_CUT = ("episode", "step", "obs_")


def write_log(path: Path, columns: dict[str, np.ndarray], valid: Mask) -> None:
    """A row that did not act keeps only its place and observation; NPZ has no blanks, so zeros."""
    content, suffix = io.BytesIO(), path.suffix.lower()
    if suffix == ".npz":
        arrays = {k: v if k.startswith(KEPT_AT_A_CUT) else v * valid for k, v in columns.items()}
        np.savez_compressed(content, allow_pickle=False, **arrays)
    else:
        decided = [name for name in columns if not name.startswith(KEPT_AT_A_CUT)]
        frame = frame_of(columns).with_columns(
            pl.when(pl.Series(valid)).then(pl.col(decided)).name.keep()
        )
        frame.write_csv(content) if suffix == ".csv" else frame.write_parquet(content)
    with creating(path) as partial:
        partial.write_bytes(content.getvalue())
