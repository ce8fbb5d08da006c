"""Output folders and files that are either whole or absent."""

import itertools
import json
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dyna_cpm.core.errors import UserError

FORMAT_VERSION = 8
"""Of config.json, summary.json, metrics.jsonl and checkpoints.

A version adds keys, whose defaults are what the earlier ones did without them. Version 4 also
stores the policy of `improve` in another way; `app.runs.migration` opens the earlier one.
Version 5 renames a few of a checkpoint's arrays; see `app.runs.checkpoint`.
"""
RUNS = Path("runs")
PARTIAL_SUFFIX = ".partial"
UNFINISHED = "unfinished"

PathLike = str | os.PathLike[str]


def is_vacant(folder: Path) -> bool:
    """True if nothing in `folder` would be lost. Locks and half-written files don't count."""
    if not folder.exists():
        return True
    return folder.is_dir() and all(
        entry.name == ".lock" or entry.suffix == PARTIAL_SUFFIX for entry in folder.iterdir()
    )


def check_vacant(
    out: PathLike | None, mend: str = "Choose another --out.", redoes: bool = False
) -> None:
    """A command that `redoes` its work takes over a folder that it left `unfinished`."""
    if out is None or (redoes and Path(out, UNFINISHED).expanduser().exists()):
        return
    if not is_vacant(Path(out).expanduser()):
        raise UserError(f"--out {out} already exists and is never overwritten. {mend}")


def new_folder(out: PathLike | None, label: str, redoes: bool = False) -> Path:
    """Creates `out`, or else a folder under runs/ named after the time and `label`."""
    check_vacant(out, redoes=redoes)
    if out is not None:
        Path(out).expanduser().mkdir(parents=True, exist_ok=True)
        return Path(out).expanduser()
    stem = time.strftime("%Y%m%d-%H%M%S-") + re.sub(r"\W+", "-", label).strip("-")[:60]
    RUNS.mkdir(exist_ok=True)
    for copy in itertools.count(1):
        folder = RUNS / (stem if copy == 1 else f"{stem}-{copy}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError


@contextmanager
def unfinished(folder: Path) -> Iterator[None]:
    """Marks a locked folder until all its files are written. Another may have finished there."""
    check_vacant(folder, redoes=True)
    (folder / UNFINISHED).touch()
    yield
    (folder / UNFINISHED).unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` once it is whole and on the disk."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    yield partial
    with partial.open("r+b") as file:
        os.fsync(file.fileno())
    partial.replace(path)


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Gives a file to write, which becomes `path` once it is whole, unless `path` then exists."""
    check_absent(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            raise _exists(path) from None
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_absent(path: Path) -> None:
    if path.exists():
        raise _exists(path)


def _exists(path: Path) -> UserError:
    return UserError(f"--out {path} already exists and is never overwritten. Choose another.")


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False)
    write_atomically(path, f"{text}\n".encode())


def check_version(path: Path, version: object) -> None:
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade dyna-cpm."
        )
