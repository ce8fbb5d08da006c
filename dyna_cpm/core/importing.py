"""Imports what a user names on the command line as module:name."""

import importlib
import sys
from pathlib import Path
from typing import Any

from dyna_cpm.core.errors import UserError

NAME_IN_MODULE = r"[\w.]+:\w+"


def import_named(name: str, what: str) -> Any:
    """Looks in the working directory first, which stays on the path for the module's own use."""
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), attribute)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot load the {what} {name} ({cause}). Check its name.") from error
